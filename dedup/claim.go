package dedup

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

const maxLabelBytes = text.MaxLabel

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
	// detaches says that its work goes on when its client hangs up.
	detaches bool
	// provisional says that it was written through a single writer's transaction, whose rollback erases it.
	provisional bool
	// unflushed says that a crash of the store may erase it.
	unflushed bool
	// renewals counts those that the store has applied.
	renewals atomic.Int32
	// forgotten closes when the engine drops it. It is made for a waiting repeat, under the engine's lock.
	forgotten chan struct{}

	// record and err are the store's answer to the claim, unless it was granted.
	record *Record
	err    error

	mu         sync.Mutex
	answered   chan struct{}             // closed by that answer, and made only if a repeat waits for it
	ended      bool                      // settled, or handed to the backlog
	committing bool                      // a handler's commit may seal it at any moment
	lost       bool                      // its lease ran out
	effect     error                     // an error marked with Keep, from within its work
	adopter    any                       // the transaction that will settle it
	adopted    *Record                   // what that transaction will settle it with
	route      *routeSeal                // nil until its route tries to seal it
	detached   []context.CancelCauseFunc // of detached work within its own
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

// again returns a fresh try at the key of a claim that was refused.
func (c *claim) again() *claim {
	return &claim{
		Context: c.Context, guard: c.guard, enclosing: c.enclosing, id: c.id, token: rand.Int64(),
		label: c.label, fingerprint: c.fingerprint, detaches: c.detaches, unflushed: c.unflushed,
	}
}

// payloadDiffers reports whether the key was claimed with another payload, under a policy that rejects that.
func (c *claim) payloadDiffers(record *Record) bool {
	return len(c.fingerprint) > 0 && len(record.Fingerprint) > 0 && !bytes.Equal(c.fingerprint, record.Fingerprint)
}

// Key is for log lines.
func (c *claim) Key() string { return c.label.Key }

func (c *claim) Value(key any) any {
	if key == (ambient.ClaimKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *claim) whenAnswered() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered == nil {
		c.answered = make(chan struct{})
	}
	return c.answered
}

func (c *claim) markAnswered() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered != nil {
		close(c.answered)
	}
	c.answered = alreadyAnswered
}

var alreadyAnswered = func() chan struct{} {
	answered := make(chan struct{})
	close(answered)
	return answered
}()

func (c *claim) change(action Action) Change {
	change := Change{Action: action, ID: c.id, Token: c.token}
	if action == ActionClaim || action == ActionRenew {
		change.Lease = c.guard.engine.options.Lease
	}
	if action == ActionClaim {
		change.Window, change.AtMostOnce = c.guard.rules.Window, c.guard.rules.AtMostOnce
		change.Fingerprint, change.Label, change.unflushed = c.fingerprint, c.label, c.unflushed
	}
	return change
}

func (c *claim) settlement(state State, reply []byte) Change {
	change := c.change(ActionSettle)
	change.State, change.Reply = state, reply
	return change
}

// recordFor is what a repeat in this process is told while the claim runs. A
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
