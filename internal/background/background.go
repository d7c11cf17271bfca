// Package background keeps track of what a bus is doing, so that it can stop in order.
package background

import (
	"context"
	"sync"
	"sync/atomic"
)

// Group is goroutines that stop together. They never inherit the context of a start, which soon ends.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	working sync.WaitGroup
}

// NewGroup returns an empty group.
func NewGroup() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends with Cancel.
func (g *Group) Context() context.Context { return g.ctx }

// Go starts a goroutine, which must return when its context ends.
func (g *Group) Go(work func(context.Context)) {
	g.working.Go(func() { work(g.ctx) })
}

// Cancel tells the goroutines to return.
func (g *Group) Cancel() { g.cancel() }

// Wait returns when every goroutine has, or ctx ends.
func (g *Group) Wait(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		g.working.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// Tally counts the calls and deliveries in hand.
type Tally struct{ begun, ended atomic.Int64 }

// Begin counts one more until End.
func (t *Tally) Begin() { t.begun.Add(1) }

// End follows Begin.
func (t *Tally) End() { t.ended.Add(1) }

// InHand returns how many have begun and not ended.
func (t *Tally) InHand() int64 {
	ended := t.ended.Load()
	return t.begun.Load() - ended
}

// IdleThroughout reports whether nothing was in hand, and nothing began, while look ran, and look itself returned true.
func (t *Tally) IdleThroughout(look func() bool) bool {
	ended := t.ended.Load()
	return look() && t.begun.Load() == ended
}
