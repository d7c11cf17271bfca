package batch

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// take moves the next group into a free lane, if it is due. Much of a write's cost
// is fixed, so beside another write a group waits for about its share of the callers.
func (b *Batcher[Request, Result]) take() (g *group[Request, Result], requests []Request) {
	if b.lanes == b.config.Lanes || len(b.queue) == 0 {
		return nil, nil
	}
	g = b.queue[0]
	share := (b.callers - b.callers/16) / b.config.Lanes // without the last few to arrive
	if b.lanes > 0 && len(b.queue) == 1 && len(g.requests) < share && time.Since(g.opened) < patience {
		return nil, nil
	}
	if len(b.queue) == 1 && len(g.requests) < g.wanted && time.Since(g.opened) < g.crowdWait {
		return nil, nil
	}
	if len(g.requests) == 1 && g.wanted > 1 {
		b.hasty = hastyRequests
	}
	b.queue = slices.Delete(b.queue, 0, 1)
	b.waiting.Add(-int64(len(g.requests)))
	g.stage, requests = writing, g.requests
	g.timer.Reset(b.config.Timeout - time.Since(g.opened)) // its earlier looks would only wake a thread
	if len(g.left) > 0 {
		requests = g.stillWanted()
	}
	b.lanes++
	b.writing += len(requests)
	return g, requests
}

func (g *group[Request, Result]) stillWanted() (requests []Request) {
	for position, request := range g.requests {
		if !g.withdrawn(position) {
			requests = append(requests, request)
		}
	}
	return requests
}

func (g *group[Request, Result]) withdrawn(position int) bool {
	when, left := g.left[position]
	return left && when == queued
}

func (b *Batcher[Request, Result]) startLane() {
	g, requests := b.take()
	if g != nil {
		go b.drain(g, requests)
	}
}

func (b *Batcher[Request, Result]) drain(g *group[Request, Result], requests []Request) {
	growStack()
	for g != nil {
		began := time.Now()
		ctx, cancel := context.WithDeadline(context.Background(), began.Add(b.config.Timeout))
		results, err := b.write(ctx, requests)
		cancel()
		b.answer(g, results, err)

		b.mu.Lock()
		b.freeLane(began)
		b.writing -= len(requests)
		if len(b.spare) <= b.config.Lanes {
			b.spare = append(b.spare, g.requests[:0])
		}
		g, requests = b.take()
		b.mu.Unlock()
	}
}

// growStack gives a new goroutine the stack that a database driver needs, in one step. Left to
// itself the stack doubles several times, and each time every frame on it is moved.
//
//go:noinline
func growStack() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}

func (b *Batcher[Request, Result]) freeLane(takenAt time.Time) {
	b.lanes--
	b.pace.note(time.Since(takenAt))
}

func (b *Batcher[Request, Result]) write(ctx context.Context, requests []Request) ([]Result, error) {
	if len(requests) == 0 {
		return nil, nil
	}
	results, err := b.config.Write(ctx, requests)
	if err == nil && len(results) != len(requests) {
		err = fmt.Errorf("the store gave %d answers to %d requests", len(results), len(requests))
	}
	return results, err
}

func (b *Batcher[Request, Result]) answer(g *group[Request, Result], results []Result, err error) {
	b.mu.Lock()
	for position := 0; position < len(g.requests) && len(g.left) > 0 && err == nil; position++ {
		if g.withdrawn(position) {
			results = slices.Insert(results, position, *new(Result))
		}
	}
	g.results, g.err, g.stage = results, err, answered
	b.callers = b.writing + b.Waiting()
	b.mu.Unlock()

	g.timer.Stop()
	if b.config.Unknown != nil && (err != nil || len(g.left) > 0) {
		for position, request := range g.requests {
			if _, left := g.left[position]; (left || err != nil) && !g.withdrawn(position) {
				b.config.Unknown(request)
			}
		}
	}
	clear(g.requests)
	if !g.expired {
		close(g.done)
	}
}

// writeAlone writes on the caller's goroutine, since waking another costs about as much as a quick store's work.
func (b *Batcher[Request, Result]) writeAlone(ctx context.Context, request Request) (result Result, err error) {
	began := time.Now()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.callers = b.writing + b.Waiting()
		b.freeLane(began)
		b.writing--
		b.startLane()
	}()
	limited, cancel := context.WithTimeout(context.Background(), b.config.Timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(linger, cancel) })()

	results, err := b.write(limited, []Request{request})
	if err == nil {
		return results[0], nil
	}
	if b.config.Unknown != nil {
		b.config.Unknown(request)
	}
	switch limited.Err() {
	case context.DeadlineExceeded:
		err = ErrTimeout
	case context.Canceled:
		err = ctx.Err()
	}
	return result, err
}
