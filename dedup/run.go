package dedup

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/message"
)

var errAbandoned = errors.New("the guarded work panicked or ended its goroutine")

// run does the work and settles the claim, unless a transaction has done or will do so.
func (c *claim) run(work func(context.Context) ([]byte, error)) (reply []byte, err error) {
	defer c.cancel(nil)
	returned := false
	defer func() {
		if !returned {
			_ = c.Fail(errAbandoned)
		}
	}()
	reply, err = work(c)
	if err != nil {
		err = c.Fail(err) // this looks into err, whose methods can panic too
		returned = true
		return nil, err
	}
	returned = true

	c.mu.Lock()
	adopted := c.adopter != nil
	c.mu.Unlock()
	if !adopted {
		c.Complete(reply)
	}
	return reply, nil
}

func (c *claim) success(reply []byte) Change {
	if c.guard.rules.Kind != KindIdempotent || reply == nil || len(reply) > c.guard.engine.options.MaxReplyBytes {
		return c.settlement(StateDone, nil)
	}
	return c.settlement(StateReplied, reply)
}

// end reports whether the caller is the one who gets to settle the claim.
func (c *claim) end() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := !c.ended
	c.ended, c.adopter = true, nil
	return first
}

func (c *claim) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

func (c *claim) Complete(reply []byte) {
	if c.end() {
		c.guard.engine.settle(c, c.success(reply))
	}
}

func (c *claim) Fail(err error) error {
	// Nothing that can panic comes between the claim's end and its settlement.
	mark := errmark.Of(err)
	c.NoteEffect(err)
	if !c.end() {
		return err
	}
	c.mu.Lock()
	effect, lost := c.effect, c.lost
	c.mu.Unlock()

	change := c.change(ActionRelease)
	switch {
	case effect != nil:
		// If the work ended with a kept error of its own, that is what its caller saw.
		if mark == errmark.HadEffect {
			effect = err
		}
		change = c.settlement(StateFailed, encodeFailure(effect))
	case c.guard.rules.AtMostOnce && mark != errmark.NoEffect:
		change = c.settlement(StateUnknown, nil)
	}
	c.guard.engine.settle(c, change)

	switch {
	case effect != nil:
		return Keep(err)
	case lost || errors.Is(err, ErrClaimLost):
		return errmark.With(c.guard.inFlight(ErrClaimLost), mark)
	}
	return err
}

// encodeFailure returns what repeats are told of a kept error. If the error's
// own methods panic that is nothing, and they get [ErrOutcomeUnknown].
func encodeFailure(err error) []byte {
	defer func() { _ = recover() }()
	encoded, _ := json.Marshal(message.Public(err)) // strings and numbers always encode
	return encoded
}

func (c *claim) NoteEffect(err error) {
	if errmark.Of(err) != errmark.HadEffect {
		return
	}
	for ; c != nil; c = c.enclosing {
		c.mu.Lock()
		c.effect = err
		c.mu.Unlock()
	}
}

// LeaseInDoubt stops the work. While a commit is under way it says nothing: the
// renewal may have been refused because that commit settled the claim.
func (c *claim) LeaseInDoubt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended && !c.committing {
		c.lost = true
		c.cancel(ErrClaimLost)
		for _, cancel := range c.detached {
			cancel(ErrClaimLost)
		}
	}
}

func (c *claim) Operation() string { return c.guard.operation }

func (c *claim) AtMostOnce() bool { return c.guard.rules.AtMostOnce }

func (c *claim) Lost() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lost
}

func (c *claim) Completion(reply []byte) (Change, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.committing = true
	return c.success(reply), !c.ended
}

func (c *claim) Sealed() {
	if c.end() {
		c.guard.engine.forget(c)
	}
}

func (c *claim) Adopt(transaction any, reply []byte) { c.leaveTo(transaction, c.success(reply)) }

func (c *claim) leaveTo(transaction any, change Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adopter, c.adopted = transaction, &Record{State: change.State, Reply: change.Reply, Fingerprint: c.fingerprint}
}
