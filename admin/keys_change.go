package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/display"
)

// checkedClaims is how many of a key's claims are read to find those that a person has seen.
const checkedClaims = 10_000

// ErrClaimChanged means that a claim is no longer as it was shown, as when a retry has taken its key.
var ErrClaimChanged = errors.New("the claim has changed since you saw it")

// ReleaseClaim deletes a claim in any state, so that the next retry runs, even
// if the first run had its effect or is still going. After asking a person, use [Admin.ReleaseClaims].
func (a *Admin) ReleaseClaim(ctx context.Context, id dedup.ID) error {
	return a.forceByID(ctx, id, dedup.ActionRelease)
}

// ResolveClaim marks a [Claim.Resolvable] claim as done, so that retries are
// refused for one window. For a claim in any other state it fails with [ErrNotFound].
func (a *Admin) ResolveClaim(ctx context.Context, id dedup.ID) error {
	return a.forceByID(ctx, id, dedup.ActionSettle)
}

// ReleaseClaims releases claims that [Admin.FindKey] returned, and returns how many. It first reads them again,
// and if one has moved on, it changes none and fails with [ErrClaimChanged]. The audit gets their key, which an ID does not reveal.
func (a *Admin) ReleaseClaims(ctx context.Context, seen ...Claim) (int, error) {
	return a.forceSeen(ctx, dedup.ActionRelease, seen)
}

// ResolveClaims is [Admin.ResolveClaim] with the check of [Admin.ReleaseClaims].
func (a *Admin) ResolveClaims(ctx context.Context, seen ...Claim) (int, error) {
	return a.forceSeen(ctx, dedup.ActionSettle, seen)
}

func (a *Admin) forceSeen(ctx context.Context, action dedup.Action, seen []Claim) (int, error) {
	err := a.checkUnchanged(ctx, seen)
	if len(seen) == 0 || err != nil {
		return 0, err
	}
	subject := fmt.Sprintf("key %q, %s, of %s", seen[0].Key, seen[0].State, seen[0].Operation)
	if len(seen) > 1 {
		subject += " and " + display.Plural(len(seen)-1, "other claim")
	}
	return a.audited(ctx, verbOf(action), subject, func() (int, error) {
		for i, claim := range seen {
			err := a.force(ctx, claim.ID, action)
			if err != nil {
				return i, err
			}
		}
		return len(seen), nil
	})
}

func (a *Admin) checkUnchanged(ctx context.Context, seen []Claim) error {
	present, read := map[dedup.ID]Claim{}, map[string]bool{}
	for _, claim := range seen {
		if !read[claim.Key] {
			claims, err := a.FindKey(ctx, claim.Key, max(len(seen), checkedClaims))
			if err != nil {
				return err
			}
			for _, found := range claims {
				present[found.ID] = found
			}
			read[claim.Key] = true
		}
		switch now, found := present[claim.ID]; {
		case !found:
			return fmt.Errorf("%w, and is gone", ErrClaimChanged)
		case !now.ClaimedAt.Equal(claim.ClaimedAt):
			return fmt.Errorf("%w, and is now a retry's: look it up again", ErrClaimChanged)
		case now.State != claim.State:
			return fmt.Errorf("%w, and is now %s: look it up again", ErrClaimChanged, now.State)
		}
	}
	return nil
}

func verbOf(action dedup.Action) string {
	if action == dedup.ActionSettle {
		return "resolve"
	}
	return "release"
}

func (a *Admin) forceByID(ctx context.Context, id dedup.ID, action dedup.Action) error {
	if err := a.needClaims(ctx); err != nil {
		return err
	}
	return a.auditedOne(ctx, verbOf(action), "claim "+id.String(), func() error { return a.force(ctx, id, action) })
}

func (a *Admin) force(ctx context.Context, id dedup.ID, action dedup.Action) error {
	changed, err := a.claims.ForceClaim(ctx, id, action)
	switch {
	case err != nil:
		return fmt.Errorf("change the claim: %w", err)
	case changed:
		return nil
	case action == dedup.ActionSettle:
		return fmt.Errorf("an unknown or lapsed claim with this id was %w", ErrNotFound)
	}
	return fmt.Errorf("the claim was %w", ErrNotFound)
}
