// Package batch is group commit: whatever requests are waiting when a write can
// start go out together. There is no timer, so a lone caller waits for nothing.
package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxRequests = 512
	maxBytes    = 4 << 20

	// linger is how long a canceled caller still waits for a write under way. A
	// healthy store answers within it, which spares the caller an unknown outcome.
	linger = 50 * time.Millisecond
)

// ErrTimeout means that the write did not finish within Config.Timeout.
var ErrTimeout = errors.New("the store did not answer in time")

// Config describes the write that requests share.
type Config[Request, Result any] struct {
	// Write returns one result for each request.
	Write func(context.Context, []Request) ([]Result, error)
	// Lanes is how many writes may be under way at once.
	Lanes int
	// Timeout bounds each caller's wait, and each write.
	Timeout time.Duration
	// Bytes, if set, weighs a request, to bound the size of a write.
	Bytes func(Request) int
	// Unknown, if set, is called once a write has ended for each request that
	// may have been applied without its caller learning so.
	Unknown func(Request)
}

// Batcher groups concurrent requests into writes.
type Batcher[Request, Result any] struct {
	config Config[Request, Result]

	mu    sync.Mutex
	queue []*waiter[Request, Result]
	lanes int
}

const (
	queued int32 = iota
	writing
	answered
	abandoned
)

type waiter[Request, Result any] struct {
	request Request
	result  Result
	err     error
	state   atomic.Int32
	done    chan struct{}
}

// New returns a Batcher. It runs goroutines only while it has work.
func New[Request, Result any](config Config[Request, Result]) *Batcher[Request, Result] {
	return &Batcher[Request, Result]{config: config}
}

// Waiting returns how many requests wait for a write to start.
func (b *Batcher[Request, Result]) Waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.queue)
}

// Do returns the result of request, or the error of its write, ctx or the time limit.
func (b *Batcher[Request, Result]) Do(ctx context.Context, request Request) (Result, error) {
	w := &waiter[Request, Result]{request: request, done: make(chan struct{})}
	b.mu.Lock()
	b.queue = append(b.queue, w)
	if b.lanes < b.config.Lanes {
		b.lanes++
		go b.drain()
	}
	b.mu.Unlock()

	timer := time.NewTimer(b.config.Timeout)
	defer timer.Stop()
	var gaveUp error
	select {
	case <-w.done:
		return w.result, w.err
	case <-timer.C:
		gaveUp = ErrTimeout
	case <-ctx.Done():
		gaveUp = ctx.Err()
		if w.state.Load() == writing {
			timer.Reset(linger)
			select {
			case <-w.done:
			case <-timer.C:
			}
		}
	}
	if w.state.Swap(abandoned) == answered {
		return w.result, w.err
	}
	var none Result
	return none, gaveUp
}

func (b *Batcher[Request, Result]) drain() {
	var waiters []*waiter[Request, Result]
	for {
		if waiters = b.take(waiters[:0]); len(waiters) == 0 {
			return
		}
		b.write(waiters)
	}
}

// take moves the next write's requests out of the queue, or gives up the lane if there are none.
func (b *Batcher[Request, Result]) take(taken []*waiter[Request, Result]) []*waiter[Request, Result] {
	b.mu.Lock()
	defer b.mu.Unlock()
	next, bytes := 0, 0
	for ; next < len(b.queue) && len(taken) < maxRequests && bytes < maxBytes; next++ {
		if w := b.queue[next]; w.state.CompareAndSwap(queued, writing) {
			taken = append(taken, w)
			if b.config.Bytes != nil {
				bytes += b.config.Bytes(w.request)
			}
		}
	}
	left := copy(b.queue, b.queue[next:])
	clear(b.queue[left:])
	b.queue = b.queue[:left]
	if len(taken) == 0 {
		b.lanes--
	}
	return taken
}

func (b *Batcher[Request, Result]) write(waiters []*waiter[Request, Result]) {
	requests := make([]Request, len(waiters))
	for i, w := range waiters {
		requests[i] = w.request
	}
	ctx, cancel := context.WithTimeout(context.Background(), b.config.Timeout)
	results, err := b.config.Write(ctx, requests)
	cancel()
	if err == nil && len(results) != len(requests) {
		err = fmt.Errorf("the store gave %d answers to %d requests", len(results), len(requests))
	}
	for i, w := range waiters {
		if w.err = err; err == nil {
			w.result = results[i]
		}
		heard := w.state.CompareAndSwap(writing, answered)
		if (err != nil || !heard) && b.config.Unknown != nil {
			b.config.Unknown(w.request)
		}
		close(w.done)
	}
}
