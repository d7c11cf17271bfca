package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

const maxClaims = 100

type keysPage struct {
	Key    string
	Claims []admin.Claim
	More   bool
}

type claimQuestion struct {
	Verb  string
	Claim admin.Claim
	// Others are the same caller's claims of the key, which a retry may meet too.
	Others []admin.Claim
}

func (c *console) keys(r *http.Request, query url.Values) (view, error) {
	page := keysPage{Key: strings.TrimSpace(query.Get("key"))}
	spellings := text.Spellings(page.Key)
	if page.Key != "" && len(spellings) == 0 {
		spellings = []string{page.Key} // FindKey says what is wrong with it
	}
	for i := 0; i < len(spellings) && len(page.Claims) == 0; i++ {
		claims, err := c.Admin.FindKey(r.Context(), spellings[i], maxClaims+1)
		if err != nil {
			return view{}, err
		}
		page.Claims, page.More = claims[:min(len(claims), maxClaims)], len(claims) > maxClaims
	}
	return view{Template: "keys", Tab: "none", Heading: "Keys", Search: page.Key, Data: page}, nil
}

type claimAction func(*admin.Admin, context.Context, ...admin.Claim) (int, error)

// claimRoute asks on a GET, and applies the change on a POST.
func (c *console) claimRoute(verb, done string, action claimAction) route {
	return route{
		show: func(r *http.Request, query url.Values) (view, error) {
			question, err := c.claimIn(r.Context(), query)
			question.Verb = verb
			return view{Template: "claim_question", Tab: "none", Heading: "Keys", Data: question}, err
		},
		change: func(r *http.Request, query url.Values) (string, error) {
			claim, lookup := c.claimAsShown(r.Context(), query) // a second click finds none, and gets the first one's result
			err := c.once(r, func() error {
				if lookup != nil {
					return lookup
				}
				_, err := action(c.Admin, r.Context(), claim)
				return err
			}, done+" a claim", "operation", claim.Operation, "claim", claim.ID, "state", claim.State.String())
			return "keys?" + url.Values{"key": {query.Get("key")}, "done": {done}}.Encode(), err
		},
	}
}

// claimAsShown finds the claim that a page showed, and fails if it has changed since.
func (c *console) claimAsShown(ctx context.Context, query url.Values) (admin.Claim, error) {
	question, err := c.claimIn(ctx, query)
	claim := question.Claim
	switch {
	case err != nil:
	case query.Has("claimed") && query.Get("claimed") != strconv.FormatInt(claim.ClaimedAt.UnixMicro(), 10):
		err = fmt.Errorf("%w, and is now a retry's: look it up again", admin.ErrClaimChanged)
	case claim.State.String() != query.Get("state"):
		err = fmt.Errorf("%w, and is now %s: look it up again", admin.ErrClaimChanged, claim.State)
	}
	return claim, err
}

func (c *console) claimIn(ctx context.Context, query url.Values) (claimQuestion, error) {
	var id dedup.ID
	if err := id.UnmarshalText([]byte(query.Get("id"))); err != nil {
		return claimQuestion{}, message.Errorf(message.InvalidArgument, "%w", err)
	}
	claims, err := c.Admin.FindKey(ctx, query.Get("key"), 2*maxClaims)
	if err != nil {
		return claimQuestion{}, err
	}
	i := slices.IndexFunc(claims, func(claim admin.Claim) bool { return claim.ID == id })
	if i < 0 {
		return claimQuestion{}, fmt.Errorf("the claim was %w", admin.ErrNotFound)
	}
	asked := claims[i]
	return claimQuestion{Claim: asked, Others: slices.DeleteFunc(claims, func(other admin.Claim) bool {
		return other.ID == id || other.Tenant != asked.Tenant || other.Caller != asked.Caller
	})}, nil
}
