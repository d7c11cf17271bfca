package dedup

import (
	"context"
	"errors"
)

// detach returns a context for the work of c that ignores its client's hanging
// up. It still ends at the caller's deadline, when the caller's context is
// canceled with a cause, when a claim around c is lost, and when the engine is interrupted.
func (c *claim) detach() (context.Context, context.CancelCauseFunc) {
	caller := c.Context
	ctx, stopTimer := context.WithoutCancel(caller), context.CancelFunc(func() {})
	if deadline, ok := caller.Deadline(); ok {
		ctx, stopTimer = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)

	interrupted := c.guard.engine.interrupted
	stopWatchingEngine := context.AfterFunc(interrupted, func() { cancel(context.Cause(interrupted)) })
	stopWatchingCaller := context.AfterFunc(caller, func() {
		// Servers report a client that has gone as a plain cancellation. The deadline has a timer of its own.
		cause := context.Cause(caller)
		if !errors.Is(cause, context.Canceled) && !errors.Is(caller.Err(), context.DeadlineExceeded) {
			cancel(cause)
		}
	})
	// Once the client has gone, the caller's context can report nothing more.
	for outer := c.enclosing; outer != nil; outer = outer.enclosing {
		outer.cancelWhenLost(cancel)
	}
	return ctx, func(cause error) {
		cancel(cause)
		stopWatchingEngine()
		stopWatchingCaller()
		stopTimer()
	}
}

func (c *claim) cancelWhenLost(cancel context.CancelCauseFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.detached = append(c.detached, cancel)
	}
}
