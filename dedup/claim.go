package dedup

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"sync"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

const maxLabelBytes = 1024

var errAbandoned = errors.New("the guarded work panicked or ended its goroutine")

// claim is one call's hold on a key, and the context that its work runs in.
type claim struct {
	context.Context
	cancel context.CancelCauseFunc

	guard     *Guard
	enclosing *claim
	id        ID
	// token is made before the write, so a claim whose answer was lost can still be released.
	token int64
	label Label
	// fingerprint is stored beside the claim where a changed payload is rejected. Otherwise it is part of id.
	fingerprint []byte
	// provisional says that it was written through a single writer's transaction, whose rollback erases it.
	provisional bool

	// record and err are the store's answer to the claim, unless it was granted.
	record *Record
	err    error

	mu      sync.Mutex
	decided chan struct{} // closed by that answer, and made only if a repeat waits for it
	ended   bool          // settled, or handed to the backlog
	sealing bool          // a commit may settle it at any moment
	lost    bool          // its lease ran out
	effect  error         // an error marked with Keep, from within its work
	adopter any           // the transaction that will settle it
	adopted *Record       // what that transaction will settle it with
}

var _ ambient.Claim[Change] = (*claim)(nil)

func newClaim(ctx context.Context, g *Guard, key string, fingerprint []byte) *claim {
	caller := message.CallerFrom(ctx)
	c := &claim{Context: ctx, guard: g, token: rand.Int64()}
	c.enclosing, _ = ctx.Value(ambient.ClaimKey{}).(*claim)
	if g.rules.RejectChangedPayload {
		c.fingerprint, fingerprint = fingerprint, nil
	}
	c.id = g.identify(caller, key, fingerprint)
	c.label = Label{
		Tenant:    text.Storable(caller.Tenant, maxLabelBytes),
		Caller:    text.Storable(caller.ID, maxLabelBytes),
		Operation: text.Storable(g.scope, maxLabelBytes),
		Key:       key,
	}
	return c
}

func (c *claim) Value(key any) any {
	if key == (ambient.ClaimKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *claim) decision() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.decided == nil {
		c.decided = make(chan struct{})
	}
	return c.decided
}

func (c *claim) decide() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.decided != nil {
		close(c.decided)
	}
	c.decided = alreadyDecided
}

var alreadyDecided = func() chan struct{} {
	decided := make(chan struct{})
	close(decided)
	return decided
}()

func (c *claim) change(action Action) Change {
	change := Change{Action: action, ID: c.id, Token: c.token}
	if action == ActionClaim || action == ActionRenew {
		change.Lease = c.guard.engine.options.Lease
	}
	if action == ActionClaim {
		change.Window, change.AtMostOnce = c.guard.rules.Window, c.guard.rules.AtMostOnce
		change.Fingerprint, change.Label = c.fingerprint, c.label
	}
	return change
}

func (c *claim) settlement(state State, reply []byte) Change {
	change := c.change(ActionSettle)
	change.State, change.Reply = state, reply
	return change
}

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
	returned = true

	c.mu.Lock()
	adopted := c.adopter != nil
	c.mu.Unlock()
	switch {
	case err != nil:
		return nil, c.Fail(err)
	case !adopted:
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

func (c *claim) Complete(reply []byte) {
	if c.end() {
		c.guard.engine.settle(c, c.success(reply))
	}
}

func (c *claim) Fail(err error) error {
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
		if errmark.Of(err) == errmark.HadEffect {
			effect = err
		}
		encoded, _ := json.Marshal(message.Public(effect)) // strings and numbers always encode
		change, err = c.settlement(StateFailed, encoded), Keep(err)
	case c.guard.rules.AtMostOnce && errmark.Of(err) != errmark.NoEffect:
		change = c.settlement(StateUnknown, nil)
	}
	c.guard.engine.settle(c, change)

	if effect == nil && (lost || errors.Is(err, ErrClaimLost)) {
		return errmark.With(c.guard.inFlight(ErrClaimLost), errmark.Of(err))
	}
	return err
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
	if !c.ended && !c.sealing {
		c.lost = true
		c.cancel(ErrClaimLost)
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
	c.sealing = true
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

// recordFor is what a repeat in this process is told while the claim is held. A
// repeat within the transaction that will settle it shares its fate, so it is
// answered as if that had happened.
func (c *claim) recordFor(repeat context.Context) *Record {
	c.mu.Lock()
	adopter, adopted := c.adopter, c.adopted
	c.mu.Unlock()
	if handling, ok := repeat.Value(ambient.HandlingKey{}).(ambient.Handling); ok && adopter != nil && adopter == handling.Transaction() {
		return adopted
	}
	return &Record{State: StateRunning, Fingerprint: c.fingerprint}
}
