package dedup

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

var (
	errStopped    = errors.New("deduplication is not running")
	errOverloaded = errors.New("too many calls are waiting for the store")
	errBacklogged = errors.New("too many finished calls are waiting for the store to take their replies")
	errSlowClaim  = errors.New("the claim's answer came after its lease had ended")
)

// acquire makes c the owner of its key, or returns the record of the claim that is.
//
// A process asks about one key at a time, and never about one that it holds, so
// it cannot take over its own work however late its renewals are.
func (e *Engine) acquire(c *claim) (*Record, error) {
	for waited := false; ; waited = true {
		other, answered, err := e.register(c)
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
		case <-answered:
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
			if e.stillHas(other) {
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
func (e *Engine) register(c *claim) (other *claim, answered <-chan struct{}, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	other = e.claims[c.id]
	if other != nil {
		return other, other.whenAnswered(), nil
	}
	if !e.open {
		return nil, nil, errStopped
	}
	e.claims[c.id] = c
	e.claimCount.Add(1)
	return nil, nil, nil
}

func (e *Engine) stillHas(c *claim) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.claims[c.id] == c
}

// ask puts a registered claim to the store, and publishes the answer to calls that wait on it.
func (e *Engine) ask(c *claim) (*Record, error) {
	defer c.markAnswered()
	c.record, c.err = e.claimInStore(c)
	if c.record != nil || c.err != nil {
		e.forget(c)
	}
	return c.record, c.err
}

func (e *Engine) claimInStore(c *claim) (*Record, error) {
	switch {
	case c.Err() != nil:
		return nil, c.Err()
	case e.writes.Waiting() >= e.options.MaxWaitingCalls:
		return nil, refusal.Unavailable(errOverloaded)
	case e.backlog.full():
		return nil, refusal.Unavailable(errBacklogged)
	}
	c.provisional = e.inTransaction(c)
	answer, asked, err := e.write(c.Context, e.writes, c.change(ActionClaim))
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
	err = c.Err()
	if err == nil && time.Since(asked) >= e.options.Lease {
		err = refusal.Unavailable(errSlowClaim)
	}
	if err != nil {
		e.settle(c, c.change(ActionRelease))
		return nil, err
	}
	if c.detaches {
		c.Context, c.cancel = c.detach()
	} else {
		c.Context, c.cancel = context.WithCancelCause(c.Context)
	}
	e.leases.Hold(c, asked)
	return nil, nil
}
