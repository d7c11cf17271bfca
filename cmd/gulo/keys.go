package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// maxClaims is how many of a key's claims are read to find those that match.
const maxClaims = 10_000

type keysCommand struct {
	Find    keysFind    `cmd:"" help:"Say whether the request with this key ran, and what a retry gets."`
	Release keysRelease `cmd:"" help:"Delete a claim, so that the next retry runs."`
	Resolve keysResolve `cmd:"" help:"Mark an unknown outcome as done, so that retries are refused as duplicates."`
}

type claimFilter struct {
	Key       string   `arg:"" help:"The key that the client sent."`
	Operation name     `placeholder:"NAME" help:"Only claims of this operation."`
	Caller    name     `placeholder:"ID" help:"Only claims of this caller."`
	Tenant    name     `placeholder:"ID" help:"Only claims of this tenant."`
	ID        dedup.ID `placeholder:"HEX" help:"Only the claim with this id."`
}

// find reads at least that many of the key's claims, and returns those that match.
func (f claimFilter) find(ctx context.Context, a *admin.Admin, atLeast int) ([]admin.Claim, error) {
	claims, err := a.FindKey(ctx, f.Key, max(atLeast, maxClaims))
	if err != nil {
		return nil, err
	}
	all := len(claims)
	claims = slices.DeleteFunc(claims, func(c admin.Claim) bool {
		return !f.Operation.admits(c.Operation) || !f.Caller.admits(c.Caller) || !f.Tenant.admits(c.Tenant) || (f.ID != dedup.ID{} && f.ID != c.ID)
	})
	switch {
	case all == 0:
		return nil, fmt.Errorf("the key was %w: its request never came, or failed and freed the key, or its window has ended", admin.ErrNotFound)
	case len(claims) == 0:
		return nil, fmt.Errorf("the key has %s, but one that matches was %w", display.Plural(all, "claim"), admin.ErrNotFound)
	}
	return claims, nil
}

type keysFind struct {
	claimFilter
	Limit positive `default:"20" help:"Show at most this many claims, newest first."`
}

func (c keysFind) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	limit := int(min(c.Limit, math.MaxInt32-1))
	claims, err := c.find(ctx, a, limit+1)
	for _, spelling := range text.Spellings(c.Key) { // a change, in contrast, takes only the key as it was typed
		if errors.Is(err, admin.ErrNotFound) {
			c.Key = spelling
			claims, err = c.find(ctx, a, limit+1)
		}
	}
	if err != nil {
		return err
	}
	if len(claims) > limit {
		claims = claims[:limit]
		defer term.note("There are more: raise --limit.")
	}
	return term.print(each(claims, claimJSONOf), func(p *page) { describeClaims(p, claims) })
}

type claimChoice struct {
	claimFilter
	All bool `help:"Change every claim that matches, where several do."`
}

type keysRelease struct{ claimChoice }

func (c keysRelease) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	return c.change(ctx, a, term, claimChange{
		question: "Release %s? Unless it meets another claim of the key, the next retry will run, even if the first run had its effect or is still going.",
		done:     "released", result: "Released %s. The next retry will run, unless it meets another claim of the key.",
		applies: func(admin.Claim) bool { return true }, apply: (*admin.Admin).ReleaseClaims,
	})
}

type keysResolve struct{ claimChoice }

func (c keysResolve) Run(ctx context.Context, a *admin.Admin, term *terminal) error {
	return c.change(ctx, a, term, claimChange{
		question: "Mark %s as done? Retries will be refused for one window.",
		done:     "resolved", result: "Marked %s as done. Retries will be refused.",
		applies: admin.Claim.Resolvable, apply: (*admin.Admin).ResolveClaims,
	})
}

// claimChange is what tells releasing from resolving. Its sentences take a count of claims.
type claimChange struct {
	question, done, result string
	applies                func(admin.Claim) bool
	apply                  func(*admin.Admin, context.Context, ...admin.Claim) (int, error)
}

func (c claimChoice) change(ctx context.Context, a *admin.Admin, term *terminal, change claimChange) error {
	claims, err := c.find(ctx, a, 0)
	if err != nil {
		return err
	}
	newest := claims[0].State
	claims = slices.DeleteFunc(claims, func(claim admin.Claim) bool { return !change.applies(claim) })
	switch {
	case len(claims) == 0:
		return fmt.Errorf("the claim's state is %s, and only an unknown or lapsed one can be %s", newest, change.done)
	case len(claims) > 1 && !c.All:
		return usage("%d claims match: choose with --operation, --caller, --tenant or --id, or pass --all", len(claims))
	}
	count := display.Plural(len(claims), "claim")
	if err := term.confirm(ctx, func(p *page) {
		describeClaims(p, claims)
		p.line("")
		p.line(change.question, count)
	}); err != nil {
		return err
	}
	changed, err := change.apply(a, ctx, claims...)
	if err != nil {
		return fmt.Errorf("stopped after %s: %w", display.Plural(changed, "claim"), err)
	}
	return term.print(map[string]int{change.done: len(claims)}, func(p *page) { p.line(change.result, count) })
}

func describeClaims(p *page, claims []admin.Claim) {
	for i, c := range claims {
		if i > 0 {
			p.line("")
		}
		ends, failure := "Window ends", ""
		if c.State == dedup.StateRunning || c.State == dedup.StateLapsed {
			ends = "Lease ends"
		}
		if c.Failure != nil {
			failure = c.Failure.Code.String() + ": " + c.Failure.Text
		}
		caller := c.Caller
		if caller == "" {
			caller = "(anonymous)"
		}
		p.table(slices.DeleteFunc([][]string{
			{"Operation", c.Operation},
			{"State", c.State.String() + ". " + c.Explain()},
			{"Payload", c.ExplainPayload()},
			{"Error", failure},
			{"Key", c.Key},
			{"Caller", caller},
			{"Tenant", c.Tenant},
			{"Claimed", moment(c.ClaimedAt)},
			{"Settled", moment(c.SettledAt)},
			{ends, moment(c.ExpiresAt)},
			{"Id", c.ID.String()},
		}, func(row []string) bool { return row[1] == "" }))
	}
}

type claimJSON struct {
	ID        dedup.ID       `json:"id"`
	Key       string         `json:"key"`
	Operation string         `json:"operation"`
	Caller    string         `json:"caller"`
	Tenant    string         `json:"tenant"`
	State     string         `json:"state"`
	Failure   *message.Error `json:"failure,omitempty"`
	Bound     bool           `json:"bound_to_payload,omitempty"`
	ClaimedAt time.Time      `json:"claimed_at"`
	SettledAt time.Time      `json:"settled_at,omitzero"`
	ExpiresAt time.Time      `json:"expires_at"`
}

func claimJSONOf(c admin.Claim) claimJSON {
	return claimJSON{
		ID: c.ID, Key: c.Key, Operation: c.Operation, Caller: c.Caller, Tenant: c.Tenant, State: c.State.String(), Failure: c.Failure,
		Bound: c.BoundToPayload, ClaimedAt: c.ClaimedAt.UTC(), SettledAt: c.SettledAt.UTC(), ExpiresAt: c.ExpiresAt.UTC(),
	}
}
