package dedup

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/lease"
	"github.com/gulobus/gulo/internal/pause"
)

// ownerLockPatience is how long a repeat waits for a lock that the key's owner may hold.
const ownerLockPatience = 250 * time.Millisecond

var errLocked = errors.New("the store stayed locked")

// batcher groups the changes of concurrent calls into one write.
type batcher = batch.Batcher[Change, Answer]

func (e *Engine) newBatcher(write func(context.Context, []Change) ([]Answer, error)) *batcher {
	return batch.New(batch.Config[Change, Answer]{
		Write:   write,
		Crowd:   e.unsettled,
		Lanes:   2,
		Timeout: e.options.StoreTimeout,
		Bytes:   e.weigh,
		Unknown: e.releaseUnheard,
	})
}

// weigh returns the bytes that a change adds to a batch. Any claim may be a repeat, which reads a reply back.
func (e *Engine) weigh(change Change) int {
	if change.Action != ActionClaim {
		return len(change.Reply)
	}
	label := &change.Label
	return len(label.Tenant) + len(label.Caller) + len(label.Operation) + len(label.Key) + int(e.recentReplyBytes.Load())
}

// noteReplySizes keeps the size of the largest recent reply, which fades with each batch.
func (e *Engine) noteReplySizes(changes []Change, answers []Answer) {
	recent := int(e.recentReplyBytes.Load())
	largest := recent - recent/16
	for i := range answers {
		largest = max(largest, len(changes[i].Reply), len(answers[i].Record.Reply))
	}
	if largest != recent {
		e.recentReplyBytes.Store(int64(largest))
	}
}

// write applies a change, trying again while the store is busy. asked is when the last try began.
func (e *Engine) write(ctx context.Context, via *batcher, change Change) (answer Answer, asked time.Time, err error) {
	began := time.Now()
	for delay := time.Millisecond; ; delay = min(2*delay, 50*time.Millisecond) {
		asked = time.Now()
		answer, err = e.writeOnce(ctx, via, change)
		if err == nil {
			err = answer.Err
		}
		if err != nil || answer.Verdict != Busy {
			return answer, asked, err
		}
		waited := time.Since(began)
		if change.Action != ActionSettle && answer.Record.State == StateRunning && waited >= ownerLockPatience {
			return answer, asked, nil
		}
		if waited >= e.options.StoreTimeout {
			return answer, asked, errLocked
		}
		if !pause.For(ctx, delay) {
			return answer, asked, ctx.Err()
		}
	}
}

func (e *Engine) writeOnce(ctx context.Context, via *batcher, change Change) (Answer, error) {
	if !e.inTransaction(ctx) {
		return via.Do(ctx, change)
	}
	// A batch would wait for the lock that this very call holds.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.options.StoreTimeout)
	defer cancel()
	answers, err := e.writeBatch(ctx, []Change{change})
	if err != nil {
		e.releaseUnheard(change)
		return Answer{}, err
	}
	return answers[0], nil
}

// releaseUnheard frees a key that may have been claimed for a call that will not run.
func (e *Engine) releaseUnheard(change Change) {
	if change.Action == ActionClaim {
		e.backlog.add(lateChange{change: Change{Action: ActionRelease, ID: change.ID, Token: change.Token}, recheck: firstRecheck})
	}
}

// writeBatch returns one answer for each change, or an error.
func (e *Engine) writeBatch(ctx context.Context, changes []Change) ([]Answer, error) {
	start := e.observer.Now()
	answers, err := e.askStore(ctx, changes)
	e.observer.Store(ctx, "claims", len(changes), start, err)
	if err != nil {
		return nil, err
	}
	e.noteReplySizes(changes, answers)
	e.readMarkers(ctx, changes, answers)
	return answers, nil
}

func (e *Engine) askStore(ctx context.Context, changes []Change) (answers []Answer, err error) {
	defer e.recoverStore(&err)
	answers, err = e.writerFor(changes)(ctx, changes)
	if err == nil && len(answers) != len(changes) {
		err = fmt.Errorf("the store gave %d answers to %d changes", len(answers), len(changes))
	}
	return answers, err
}

// inTransaction reports whether a write made in ctx would be part of a handler's transaction.
func (e *Engine) inTransaction(ctx context.Context) bool {
	if e.singleWriter == nil {
		return false
	}
	var logged error
	defer e.recoverStore(&logged)
	return e.singleWriter.InTransaction(ctx)
}

// recoverStore, when deferred, makes a store's panic an outage like any other.
// The store is called on goroutines of the engine's own, where a panic would end the process.
func (e *Engine) recoverStore(err *error) {
	if value := recover(); value != nil {
		e.observer.Log.Error("the claim store panicked", "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
		*err = fmt.Errorf("the store panicked: %v", value)
	}
}

func (e *Engine) renew(ctx context.Context, claims []*claim) []lease.Renewal {
	changes := make([]Change, len(claims))
	for i, c := range claims {
		changes[i] = c.change(ActionRenew)
	}
	answers, err := e.writeBatch(ctx, changes)
	if err != nil {
		e.observer.Log.Warn("claims could not be renewed", "claims", len(claims), "error", err)
		return nil
	}
	e.renewMarkers(ctx, claims, changes, answers)

	renewals, failed := make([]lease.Renewal, len(answers)), 0
	for i, answer := range answers {
		switch {
		case answer.Err != nil:
			failed, err = failed+1, answer.Err
		case answer.Verdict == Applied:
			renewals[i] = lease.Kept
			claims[i].renewals.Add(1)
		case answer.Verdict == Refused:
			renewals[i] = lease.Lost
		}
	}
	if failed > 0 {
		e.observer.Log.Warn("claims could not be renewed", "claims", failed, "error", err)
	}
	return renewals
}
