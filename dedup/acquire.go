package dedup

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// ownerLockPatience is how long a repeat waits for a lock that the key's owner may hold.
const ownerLockPatience = 250 * time.Millisecond

var (
	errStopped    = errors.New("deduplication is not running")
	errOverloaded = errors.New("too many calls are waiting for the store")
	errLocked     = errors.New("the store stayed locked")
	errSlowClaim  = errors.New("the claim's answer came after its lease had ended")
)

// acquire makes c the owner of its key, or returns the record of the claim that is.
//
// A process asks about one key at a time, and never about one that it holds, so
// it cannot take over its own work however late its renewals are.
func (e *Engine) acquire(c *claim) (*Record, error) {
	for waited := false; ; waited = true {
		other, decided, err := e.register(c)
		if err != nil {
			return nil, refusal.Unavailable(err)
		}
		if other == nil {
			return e.ask(c)
		}
		var outOfPatience <-chan time.Time
		if e.inTransaction(c) { // the other call may be waiting for the lock that this one holds
			outOfPatience = time.After(ownerLockPatience)
		}
		select {
		case <-decided:
		case <-outOfPatience:
			return &Record{State: StateRunning}, nil
		case <-c.Done():
			return nil, c.Err()
		}
		switch {
		case other.err != nil:
			// Another caller's cancellation is no answer to this one.
			if errors.Is(other.err, ErrStoreUnavailable) {
				return nil, other.err
			}
		case other.record == nil:
			if e.holds(other) {
				return other.recordFor(c), nil
			}
		case waited || other.record.State != StateRunning:
			// "Running" may be stale if it was read before this call began. On a second turn it was not.
			return other.record, nil
		}
	}
}

// register returns the claim that this process already has for c's key, if any,
// and a channel that closes once the store has answered that claim.
func (e *Engine) register(c *claim) (other *claim, decided <-chan struct{}, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if other = e.claims[c.id]; other != nil {
		return other, other.decision(), nil
	}
	if !e.open {
		return nil, nil, errStopped
	}
	e.claims[c.id] = c
	return nil, nil, nil
}

func (e *Engine) holds(c *claim) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.claims[c.id] == c
}

// ask puts a registered claim to the store, and publishes the answer to calls that wait on it.
func (e *Engine) ask(c *claim) (*Record, error) {
	defer c.decide()
	if c.record, c.err = e.claimInStore(c); c.record != nil || c.err != nil {
		e.forget(c)
	}
	return c.record, c.err
}

func (e *Engine) claimInStore(c *claim) (*Record, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	if e.writes.Waiting() >= e.options.MaxWaitingCalls {
		return nil, refusal.Unavailable(errOverloaded)
	}
	c.provisional = e.inTransaction(c)
	answer, asked, err := e.write(c.Context, c.change(ActionClaim))
	if _, coded := errors.AsType[*message.Error](err); coded {
		return nil, err
	}
	switch {
	case err != nil && c.Err() != nil:
		return nil, c.Err()
	case err != nil:
		return nil, refusal.Unavailable(err)
	case answer.Verdict != Applied:
		return new(answer.Record), nil
	}

	// The claim is granted. If the work cannot start after all, nothing has happened.
	if err = c.Err(); err == nil && time.Since(asked) >= e.options.Lease {
		err = refusal.Unavailable(errSlowClaim)
	}
	if err != nil {
		e.settle(c, c.change(ActionRelease))
		return nil, err
	}
	c.Context, c.cancel = context.WithCancelCause(c.Context)
	e.leases.Hold(c, asked)
	return nil, nil
}

// write applies a change, trying again while the store is busy. asked is when the last try began.
func (e *Engine) write(ctx context.Context, change Change) (answer Answer, asked time.Time, err error) {
	began := time.Now()
	for delay := time.Millisecond; ; delay = min(2*delay, 50*time.Millisecond) {
		asked = time.Now()
		if answer, err = e.writeOnce(ctx, change); err == nil {
			err = answer.Err
		}
		if err != nil || answer.Verdict != Busy {
			return answer, asked, err
		}
		switch waited := time.Since(began); {
		case change.Action != ActionSettle && answer.Record.State == StateRunning && waited >= ownerLockPatience:
			return answer, asked, nil
		case waited >= e.options.StoreTimeout:
			return answer, asked, errLocked
		case !pause.For(ctx, delay):
			return answer, asked, ctx.Err()
		}
	}
}

// inTransaction reports whether a write made in ctx would be part of a handler's transaction.
func (e *Engine) inTransaction(ctx context.Context) bool {
	return e.singleWriter != nil && e.singleWriter.InTransaction(ctx)
}

func (e *Engine) writeOnce(ctx context.Context, change Change) (Answer, error) {
	if !e.inTransaction(ctx) {
		return e.writes.Do(ctx, change)
	}
	// A batch would wait for the lock that this very call holds.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.options.StoreTimeout)
	defer cancel()
	answers, err := e.store.WriteClaims(ctx, []Change{change})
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
