package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/internal/sweep"
)

// Swept counts the rows that a sweep deleted from each part.
type Swept struct {
	Claims    int `json:"claims"`
	Envelopes int `json:"envelopes"`
}

// Sweep deletes what running instances would delete on their timer: claims that
// no longer answer for their keys, old inbox keys and old activity. It never
// takes a message or a dead letter, and passes over a part that the stores lack.
// progress, if set, is given the running total.
func (a *Admin) Sweep(ctx context.Context, progress func(done int)) (swept Swept, err error) {
	noClaims, noEnvelopes := a.needClaims(ctx), a.needEnvelopes(ctx)
	if noClaims != nil && !errors.Is(noClaims, ErrNoClaims) {
		return swept, noClaims
	}
	if noEnvelopes != nil && (noClaims != nil || !errors.Is(noEnvelopes, ErrNoEnvelopes)) {
		return swept, noEnvelopes
	}
	report := func(done int) {
		if progress != nil {
			progress(swept.Claims + done)
		}
	}
	if noClaims == nil {
		swept.Claims, err = sweep.All(ctx, a.claims.SweepClaims, report)
		if err != nil {
			return swept, fmt.Errorf("sweep claims: %w", err)
		}
	}
	if noEnvelopes == nil {
		swept.Envelopes, err = sweep.All(ctx, a.store.SweepEnvelopes, report)
		if err != nil {
			return swept, fmt.Errorf("sweep envelopes: %w", err)
		}
	}
	return swept, nil
}
