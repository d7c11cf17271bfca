package work

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// timeLimited is context.WithDeadline, put off until someone asks whether it has ended. Every queued
// message has a time limit, and its timer costs more than all of a handler that only sends or defers.
type timeLimited struct {
	parent   context.Context
	deadline time.Time
	armed    atomic.Pointer[context.Context]

	mu       sync.Mutex
	cancel   context.CancelFunc
	released bool
}

func (l *timeLimited) arm() context.Context {
	if armed := l.armed.Load(); armed != nil {
		return *armed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel == nil {
		ctx, cancel := context.WithDeadline(l.parent, l.deadline)
		l.cancel = cancel
		if l.released {
			cancel()
		}
		l.armed.Store(&ctx)
	}
	return *l.armed.Load()
}

// release is the context's cancel function.
func (l *timeLimited) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = true
	if l.cancel != nil {
		l.cancel()
	}
}

func (l *timeLimited) Deadline() (time.Time, bool) { return l.arm().Deadline() }

func (l *timeLimited) Done() <-chan struct{} { return l.arm().Done() }

func (l *timeLimited) Err() error { return l.arm().Err() }

// Value need not arm it, since package context asks for Done or Err before it looks for its own key.
func (l *timeLimited) Value(key any) any {
	if armed := l.armed.Load(); armed != nil {
		return (*armed).Value(key)
	}
	return l.parent.Value(key)
}
