package work

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// commitSeal adds the call's claims to seal, and commits it in the handler's transaction, or alone if whole is nil.
func (r *run) commitSeal(ctx context.Context, whole *part, seal durability.Seal, done *effects) error {
	sealed, err := r.addClaims(&seal, done.claims)
	if err == nil && done.tally > 0 {
		err = r.checkTally(ctx, whole.transaction, done.tally)
	}
	switch {
	case err == nil && done.waitForCommit():
		err = r.commitDeferred(ctx, whole, seal, done)
	case whole != nil:
		err = r.runner.endTransaction(ctx, whole.transaction, seal, err)
	case err == nil:
		err = r.runner.commitAlone(ctx, seal)
	}
	switch {
	case errors.Is(err, durability.ErrFenced):
		return refusal.Running(message.Aborted, dedup.ErrClaimLost)
	case errors.Is(err, durability.ErrUnavailable):
		return r.runner.unavailable(r, err)
	case err != nil:
		return fmt.Errorf("commit: %w", err)
	}
	for _, c := range sealed {
		c.Sealed()
	}
	if seal.Delivery != nil {
		r.call.Delivery.settled = true
	}
	return nil
}

// addClaims puts the call's claims in the seal, and returns those that it put there.
func (r *run) addClaims(seal *durability.Seal, nested []completion) (sealed []claim, err error) {
	add := func(changes *[]dedup.Change, c claim, reply func() []byte) {
		if c == nil {
			return
		}
		if !r.runner.ClaimsInStore {
			// The commit cannot check a claim in another store. What this process knows must do.
			if c.Lost() {
				err = durability.ErrFenced
			}
			return
		}
		change, running := c.Completion(reply())
		if running {
			*changes, sealed = append(*changes, change), append(sealed, c)
		}
	}
	add(&seal.Claims, r.edgeClaim, func() []byte { return r.replyToStore(r.call.Edge.Encode) })
	add(&seal.Claims, r.claim, func() []byte { return r.storedReply })
	for _, m := range r.members {
		add(&seal.Claims, m.run.claim, func() []byte { return m.run.storedReply })
	}
	for _, c := range nested {
		// A store may free a nested claim for a moment in order to seal it, which
		// AtMostOnce cannot risk. Nobody takes such a claim over, so it can complete afterwards.
		if !c.claim.AtMostOnce() {
			add(&seal.NestedClaims, c.claim, func() []byte { return c.reply })
		}
	}
	return sealed, err
}

// endTransaction commits, unless there is an objection or the transaction is broken.
func (runner *Runner) endTransaction(ctx context.Context, t *transaction, seal durability.Seal, objection error) error {
	tx, broken := t.end()
	if objection == nil {
		objection = broken
	}
	if objection != nil {
		_ = runner.withStoreTimeout(ctx, tx.Rollback)
		return objection
	}
	return runner.timedCommit(ctx, seal, tx.Commit)
}

// A commit gets the store's timeout, and more for a large seal.
const (
	commitTimePerItem = time.Millisecond
	commitTimePerByte = 250 * time.Nanosecond
)

func (runner *Runner) timedCommit(ctx context.Context, seal durability.Seal, commit func(context.Context, durability.Seal) error) error {
	items := len(seal.Entries) + len(seal.Claims) + len(seal.NestedClaims) + len(seal.MoreDeliveries)
	limit := runner.Durability.StoreTimeout + time.Duration(items)*commitTimePerItem
	for _, entry := range seal.Entries {
		limit += time.Duration(len(entry.Envelope)) * commitTimePerByte
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	start := runner.Observer.Now()
	err := commit(ctx, seal)
	runner.Observer.Store(ctx, "commit", items, start, err)
	return err
}

// commitAlone commits the seal of a handler that has no transaction. Its effect
// has happened, so giving up would mean a second run: this tries for a whole lease.
func (runner *Runner) commitAlone(ctx context.Context, seal durability.Seal) error {
	fenced := seal.Delivery != nil || len(seal.Claims) > 0 || len(seal.NestedClaims) > 0
	giveUp := time.Now().Add(runner.Durability.Lease)
	var unknown error // from a commit that may have gone through
	for failures := 1; ; failures++ {
		sent, err := runner.tryCommitAlone(ctx, seal)
		switch {
		case errors.Is(err, durability.ErrFenced) && unknown != nil:
			return unknown // most likely fenced by its own earlier try
		case !errors.Is(err, durability.ErrUnavailable):
			return err
		case sent && !fenced:
			return err // nothing would stop a second try from storing its sends twice
		case sent:
			unknown = err
		}
		if time.Now().After(giveUp) {
			return err
		}
		patient := pause.For(runner.Patience, retry.Backoff(10*time.Millisecond, 250*time.Millisecond, failures))
		if !patient {
			return err
		}
	}
}

// tryCommitAlone also reports whether the commit may have reached the store.
func (runner *Runner) tryCommitAlone(ctx context.Context, seal durability.Seal) (sent bool, err error) {
	if runner.sealer != nil {
		err = runner.timedCommit(ctx, seal, runner.sealer.CommitSeal)
		return !errors.Is(err, durability.ErrNotCommitted), err
	}
	var tx durability.Tx
	err = runner.withStoreTimeout(ctx, func(ctx context.Context) (err error) {
		tx, err = runner.Store.Begin(ctx, sql.LevelReadCommitted)
		return err
	})
	if err != nil {
		return false, fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	err = runner.timedCommit(ctx, seal, tx.Commit)
	return !errors.Is(err, durability.ErrNotCommitted), err
}
