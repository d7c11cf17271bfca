package bus

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// completion is a claim whose work has succeeded, with the reply that it will keep.
type completion struct {
	claim claim
	reply []byte
}

var errRolledBack = errors.New("the enclosing transaction rolled back")

// commit makes a successful run's writes, sends and claims take effect. If it
// fails, rollback follows. None of it heeds the caller's cancellation: the work is done.
func (r *run) commit() error {
	r.ending.Lock()
	defer r.ending.Unlock()
	tx := r.end(committing)
	outcome := failed
	defer func() { r.end(outcome) }()
	err := r.takeEffect(tx)
	if err == nil {
		outcome = succeeded
	}
	return err
}

func (r *run) takeEffect(tx durability.Tx) error {
	if r.parent != nil {
		return r.joinParent(tx)
	}
	if tx == nil && len(r.parcels) == 0 && len(r.nested) == 0 && r.delivery == nil {
		return nil // each guard completes its own claim, in a batch
	}

	seal := durability.Seal{Entries: storedEntries(r.parcels)}
	if r.delivery != nil && r.delivery.worker.durable {
		seal.Delivery = &r.delivery.Receipt
	}
	guarded := r.claim != nil || r.edge != nil || len(r.nested) > 0
	sealsClaims := guarded && r.bus.sharesStore
	mustAgree := 0
	for _, present := range [...]bool{len(seal.Entries) > 0, seal.Delivery != nil, sealsClaims} {
		if present {
			mustAgree++
		}
	}

	ctx := context.WithoutCancel(r.Context)
	var err error
	switch {
	// Wherever its claim is, a guarded call's sends must outwait a short outage: a failure would free the key.
	case tx != nil || mustAgree > 1 || (guarded && len(seal.Entries) > 0):
		err = r.commitSealed(ctx, tx, seal)
	case len(seal.Entries) > 0:
		err = r.bus.enqueue(ctx, seal.Entries)
	}
	if err != nil {
		return err
	}
	for _, c := range r.nested {
		c.claim.Complete(c.reply) // nothing, if it was sealed
	}
	r.bus.dispatched(r.parcels)
	return nil
}

// joinParent leaves everything to the transaction that this run joined.
func (r *run) joinParent(tx durability.Tx) error {
	if err := r.endSavepoint(tx, true); err != nil {
		return err
	}
	completions := r.nested
	if r.claim != nil {
		completions = append(completions, completion{r.claim, r.storedReply})
		r.claim.Adopt(r.root(), r.storedReply)
	}
	return r.parent.hold(r.parcels, completions)
}

// commitSealed commits the handler's transaction, or one of the bus's own if tx is nil.
func (r *run) commitSealed(ctx context.Context, tx durability.Tx, seal durability.Seal) error {
	sealed, err := r.addClaims(&seal)
	if err == nil {
		r.mu.Lock()
		err = r.broken
		r.mu.Unlock()
	}
	switch {
	case err != nil && tx != nil:
		_ = r.bus.withStoreTimeout(ctx, tx.Rollback)
	case err != nil:
	case tx != nil:
		err = r.bus.commitTx(ctx, tx, seal)
	default:
		err = r.bus.commitAlone(ctx, seal)
	}
	switch {
	case errors.Is(err, durability.ErrFenced):
		return refusal.Running(message.Aborted, dedup.ErrClaimLost)
	case errors.Is(err, durability.ErrUnavailable):
		return refusal.Unavailable(err)
	case err != nil:
		return fmt.Errorf("commit: %w", err)
	}
	for _, c := range sealed {
		c.Sealed()
	}
	if seal.Delivery != nil {
		r.delivery.settled = true
	}
	return nil
}

// addClaims puts the call's claims in the seal, and returns those that it put there.
func (r *run) addClaims(seal *durability.Seal) (sealed []claim, err error) {
	add := func(changes *[]dedup.Change, c claim, reply func() []byte) {
		if c == nil {
			return
		}
		if !r.bus.sharesStore {
			// The commit cannot check a claim in another store. What this process knows must do.
			if c.Lost() {
				err = durability.ErrFenced
			}
		} else if change, running := c.Completion(reply()); running {
			*changes, sealed = append(*changes, change), append(sealed, c)
		}
	}
	add(&seal.Claims, r.edge, func() []byte { return r.encodeReply(r.seal.Encode) })
	add(&seal.Claims, r.claim, func() []byte { return r.storedReply })
	for _, c := range r.nested {
		// A store may free a nested claim for a moment in order to seal it, which
		// AtMostOnce cannot risk. Nobody takes such a claim over, so it can complete afterwards.
		if !c.claim.AtMostOnce() {
			add(&seal.NestedClaims, c.claim, func() []byte { return c.reply })
		}
	}
	return sealed, err
}

func (b *Bus) commitTx(ctx context.Context, tx durability.Tx, seal durability.Seal) error {
	items := len(seal.Entries) + len(seal.Claims) + len(seal.NestedClaims)
	ctx, cancel := context.WithTimeout(ctx, b.options.Durability.StoreTimeout+time.Duration(items)*time.Millisecond)
	defer cancel()
	start := b.observer.Now()
	err := tx.Commit(ctx, seal)
	b.observer.Store(ctx, "commit", items, start, err)
	return err
}

// commitAlone commits the seal of a handler that has no transaction. Its effect
// has happened, so giving up would mean a second run: this tries for a whole lease.
func (b *Bus) commitAlone(ctx context.Context, seal durability.Seal) error {
	fenced := seal.Delivery != nil || len(seal.Claims) > 0 || len(seal.NestedClaims) > 0
	giveUp := time.Now().Add(b.options.Durability.Lease)
	var unknown error // from a commit that may have gone through
	for failures := 1; ; failures++ {
		var tx durability.Tx
		err := b.withStoreTimeout(ctx, func(ctx context.Context) (err error) {
			tx, err = b.store.Begin(ctx, sql.LevelReadCommitted)
			return err
		})
		if err != nil {
			err = fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
		} else if err = b.commitTx(ctx, tx, seal); errors.Is(err, durability.ErrFenced) && unknown != nil {
			return unknown // most likely fenced by its own earlier try
		} else if errors.Is(err, durability.ErrUnavailable) && fenced {
			unknown = err
		} else {
			return err
		}
		if time.Now().After(giveUp) || !pause.For(b.handling, retry.Backoff(10*time.Millisecond, 250*time.Millisecond, failures)) {
			return err
		}
	}
}

// rollback undoes a run that failed with cause, and returns the error for its caller.
func (r *run) rollback(cause error) error {
	tx := r.end(failed)
	if r.parent != nil {
		_ = r.endSavepoint(tx, false) // its failure breaks the whole transaction
	} else if tx != nil {
		err := r.bus.withStoreTimeout(context.WithoutCancel(r.Context), tx.Rollback)
		// The handler met a driver's error because the store went away, which is no fault of the
		// message. But a driver also closes the connection of a statement whose context ends.
		interrupted := r.Err() != nil || errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled)
		if errors.Is(err, durability.ErrUnavailable) && !interrupted && !isCoded(cause) && errmark.Of(cause) != errmark.HadEffect {
			cause = refusal.Unavailable(cause)
		}
	}
	for _, c := range r.nested {
		_ = c.claim.Fail(errRolledBack)
	}
	return cause
}

func (r *run) endSavepoint(tx durability.Tx, keep bool) error {
	if tx == nil {
		return nil
	}
	defer func() { <-r.parent.turn }()
	if r.parent.currentState() != running || r.OpenTx() == nil {
		return r.parent.endedError()
	}
	err := r.bus.withStoreTimeout(context.WithoutCancel(r.Context), func(ctx context.Context) error { return tx.EndSavepoint(ctx, keep) })
	if err != nil {
		r.breakTransaction(fmt.Errorf("nested handler %s broke the transaction: %w", r.handler.operation, err))
	}
	return err
}

func (r *run) breakTransaction(why error) {
	root := r.root()
	root.mu.Lock()
	defer root.mu.Unlock()
	root.broken = why
}

func (b *Bus) withStoreTimeout(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, b.options.Durability.StoreTimeout)
	defer cancel()
	return call(ctx)
}
