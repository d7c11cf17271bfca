// Package admin answers an operator's questions about a store, and puts things
// right: it finds and frees keys, shows queues, schedules, sagas and instances,
// replays dead letters, and erases a customer's data. The gulo command and the console are thin layers over it.
//
// It works on the stores alone, so it needs no running bus, and sees the work of
// every instance. It checks nobody's rights: whoever can call it can do all of this.
// Name that person with message.WithCaller, and [Admin.Audit] will say who changed what.
package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// Options names the stores, as in bus.Options. At least one must be set.
type Options struct {
	// Store keeps queues, dead letters and, unless ClaimStore is set, claims.
	// Without it, the methods for messages fail with [ErrNoEnvelopes].
	Store durability.Store
	// ClaimStore keeps claims apart from Store, in Redis for example.
	ClaimStore dedup.Store
}

var (
	// ErrNoEnvelopes means that no store has queues or dead letters.
	ErrNoEnvelopes = errors.New("there are no queues or dead letters here")
	// ErrNoClaims means that the store has no claims table, as while deduplication is off.
	ErrNoClaims = errors.New("there are no keys here")
	// ErrNotFound means that the claim, message, dead letter, queue, saga, instance or handler is not there, or no longer.
	ErrNotFound = errors.New("not found")
)

// Admin operates a service's stores. It is safe for concurrent use, never closes
// a store, and changes a schema only in [Admin.Migrate].
type Admin struct {
	store  durability.Store
	claims dedup.Store
	// inspection is nil unless store has the ability.
	inspection inspect.Store
}

// New returns an Admin without touching the stores. It fails only if options names none.
func New(options Options) (*Admin, error) {
	a := &Admin{store: options.Store, claims: options.ClaimStore, inspection: inspect.StoreOf(options.Store)}
	if a.claims == nil {
		if a.store == nil {
			return nil, errors.New("admin: there is no store: set Options.Store, Options.ClaimStore or both")
		}
		a.claims = a.store
	}
	return a, nil
}

// needEnvelopes explains why the envelopes' tables cannot be used, if they cannot.
func (a *Admin) needEnvelopes(ctx context.Context) error {
	if a.store == nil {
		return fmt.Errorf("%w: this store keeps only keys", ErrNoEnvelopes)
	}
	return needPart(ctx, a.store, durability.Envelopes,
		fmt.Errorf("%w: the database lacks Gulo's tables; check its name and schema, or run gulo migrate up", ErrNoEnvelopes))
}

// needClaims explains why the claims' tables cannot be used, if they cannot.
func (a *Admin) needClaims(ctx context.Context) error {
	return needPart(ctx, a.claims, durability.Claims,
		fmt.Errorf("%w: the database has no claims table, so deduplication is off or its keys are in another store", ErrNoClaims))
}

func checkLimit(limit int) error {
	if limit <= 0 {
		return fmt.Errorf("the limit is %d, and must be positive", limit)
	}
	return nil
}
