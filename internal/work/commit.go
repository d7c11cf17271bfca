package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/errmark"
)

// longestUsualWait is what opening a new connection may take.
const longestUsualWait = 100 * time.Millisecond

var errRolledBack = errors.New("the enclosing transaction rolled back")

// commit makes a successful run's writes and effects real. If it fails, rollback
// follows. None of it heeds the caller's cancellation: the work is done.
func (r *run) commit() (err error) {
	own := r.leaveRunning(committing)
	outcome := failed
	defer func() { r.moveTo(outcome) }()
	if r.parent != nil {
		err = r.joinParent(own)
	} else {
		err = r.commitRoot(own)
	}
	if err == nil {
		outcome = succeeded
		r.warnOfUnusedTransaction(own)
	}
	return err
}

// joinParent leaves everything to the transaction that this run joined.
func (r *run) joinParent(own *part) error {
	if own != nil {
		// The turn is given up last, so that the parent cannot commit these writes without these effects.
		defer r.giveUpPart()
		err := r.endSavepoint(own, true)
		if err != nil {
			return err
		}
	}
	return r.parent.record(func(e *effects) {
		if r.effects != nil {
			e.join(r.effects)
		}
		if r.tallied {
			e.tally++
		}
		if r.claim != nil {
			r.claim.Adopt(r.root(), r.storedReply)
			e.claims = append(e.claims, completion{r.claim, r.storedReply})
		}
	})
}

// giveUpPart lets another nested run have a savepoint. If the parent has ended meanwhile, the transaction must not commit.
func (r *run) giveUpPart() {
	r.mu.Lock()
	own := r.part
	r.part = nil
	r.mu.Unlock()
	outer, state := r.parent.currentPart()
	if state != running {
		own.transaction.breakFor(r.parent.endedError())
	}
	if outer != nil {
		<-outer.turn
	}
}

func (r *run) commitRoot(whole *part) error {
	if whole == nil && r.effects == nil && r.call.Delivery == nil {
		return nil // each guard completes its own claim, in a batch
	}
	done := r.effects
	if done == nil {
		done = &effects{}
	}
	seal := durability.Seal{Entries: StoredEntries(done.liveSends())}
	if delivery := r.call.Delivery; delivery != nil && len(delivery.Receipts) > 0 {
		seal.Delivery, seal.MoreDeliveries = &delivery.Receipts[0], delivery.Receipts[1:]
	}

	guarded := r.claim != nil || r.edgeClaim != nil || len(done.claims) > 0 || slices.ContainsFunc(r.members, (*member).guarded)
	sends, settles := len(seal.Entries) > 0, seal.Delivery != nil
	ctx := context.WithoutCancel(r)
	var err error
	switch {
	// Wherever its claim is, a guarded call's sends must outwait a short outage: a failure would free the key.
	case whole != nil, done.waitForCommit(), sends && (settles || guarded), settles && guarded && r.runner.ClaimsInStore:
		err = r.commitSeal(ctx, whole, seal, done)
	case sends:
		err = r.runner.Enqueue(ctx, seal.Entries)
	}
	if err != nil {
		return err
	}
	done.release(r.runner.Queues)
	return nil
}

// rollback undoes a run that failed with cause, and returns the error for its caller.
func (r *run) rollback(cause error) error {
	own := r.leaveRunning(failed)
	defer r.effects.drop()
	if own == nil {
		return cause
	}
	if r.parent != nil {
		defer r.giveUpPart()
		_ = r.endSavepoint(own, false)
		return cause
	}
	tx, _ := own.transaction.end()
	if tx == nil {
		return cause // its commit failed
	}
	err := r.runner.withStoreTimeout(context.WithoutCancel(r.Context), tx.Rollback)
	if r.failedForOutage(cause, err) {
		return r.runner.unavailable(r, cause)
	}
	if r.lostTimeToOthers(cause, own.transaction) {
		return r.runner.unavailable(r, fmt.Errorf("it waited %s for its transaction, and then ran out of time: %w", own.transaction.waitedFor, cause))
	}
	return cause
}

// lostTimeToOthers reports whether a queued message timed out after a good part of its time had gone to the wait for a connection.
func (r *run) lostTimeToOthers(cause error, t *transaction) bool {
	timedOut := errors.Is(r.Err(), context.DeadlineExceeded) && errors.Is(cause, context.DeadlineExceeded)
	return r.call.Delivery != nil && timedOut && t.waitedFor > max(r.timeLimit()/10, longestUsualWait) && errmark.Of(cause) != errmark.HadEffect
}

// failedForOutage reports whether the handler's error came from a store that
// could serve nobody, which is no fault of the message.
func (r *run) failedForOutage(cause, rollbackErr error) bool {
	if isCoded(cause) || errmark.Of(cause) == errmark.HadEffect {
		return false
	}
	if r.runner.outages != nil && r.runner.outages.IsOutage(cause) {
		return true
	}
	// A driver also closes the connection of a statement whose context ends.
	interrupted := r.Err() != nil || errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled)
	return errors.Is(rollbackErr, durability.ErrUnavailable) && !interrupted
}

// warnOfUnusedTransaction catches a handler that writes through a pool of its own, and so can be doubled by a crash.
func (r *run) warnOfUnusedTransaction(own *part) {
	h := r.handler
	if !h.Transactional || h.usageSeen.Load() || h.usageSeen.Swap(true) {
		return
	}
	if own == nil && r.effects == nil {
		r.runner.Observer.Log.WarnContext(r, "a Transactional handler succeeded without using its transaction or sending anything: "+
			"writes through another connection do not commit with its claim, so use postgres.Tx, postgres.SQLTx, postgres.Defer or sqlite.Tx", "operation", h.Operation)
	}
}
