// Package batch is group commit: whatever requests are waiting when a write can
// start go out together. A lone caller waits for nothing.
package batch

import (
	"context"
	"errors"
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

	// patience is how long a small batch holds back for a write under way, which may have stalled.
	patience = 10 * time.Millisecond
)

// ErrTimeout means that the write did not finish within Config.Timeout.
var ErrTimeout = errors.New("the store did not answer in time")

// Config describes the write that requests share.
type Config[Request, Result any] struct {
	// Write returns one result for each request. It must end with its context, and not keep the requests.
	Write func(context.Context, []Request) ([]Result, error)
	// Lanes is how many writes may be under way at once.
	Lanes int
	// Timeout bounds each caller's wait, and each write.
	Timeout time.Duration
	// Bytes, if set, weighs a request, to bound a write at 4 MiB. A heavier request is written alone.
	Bytes func(Request) int
	// Crowd, if set, counts the calls in progress that make such requests. When they
	// come one by one, writes that are quick would otherwise each carry a single request.
	Crowd func() int
	// Unknown, if set, is called once a write has ended for each request that
	// may have been applied without its caller learning so.
	Unknown func(Request)
}

// Batcher groups concurrent requests into writes.
type Batcher[Request, Result any] struct {
	config  Config[Request, Result]
	waiting atomic.Int64

	mu    sync.Mutex
	queue []*group[Request, Result]
	// lanes counts the writes under way, and writing their requests.
	lanes, writing int
	// callers is how many requests were in hand when the last write ended.
	callers int
	pace    pace
	// hasty counts down the requests that wait for no crowd.
	hasty int
	// spare holds the slices of finished writes, since a request can be large.
	spare [][]Request
}

type stage uint8

const (
	queued stage = iota
	writing
	answered
)

// group is the requests of one write. The batcher's lock guards it until it is answered.
type group[Request, Result any] struct {
	requests []Request
	bytes    int
	opened   time.Time
	stage    stage
	// wanted is how many requests it waits for even with every lane free, and crowdWait for how long.
	wanted    int
	crowdWait time.Duration
	// left holds the stage at which each caller who gave up did so, by position.
	left map[int]stage

	results []Result
	err     error
	// done closes once there is an answer, or the callers' time is up.
	done    chan struct{}
	expired bool
	timer   *time.Timer
}

// New returns a Batcher. It runs goroutines only while it has work.
func New[Request, Result any](config Config[Request, Result]) *Batcher[Request, Result] {
	return &Batcher[Request, Result]{config: config}
}

// Waiting returns how many requests wait for a write to start.
func (b *Batcher[Request, Result]) Waiting() int { return int(b.waiting.Load()) }

// Idle reports whether no write is under way or waiting.
func (b *Batcher[Request, Result]) Idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lanes == 0 && len(b.queue) == 0
}

// Do returns the result of request, or the error of its write, ctx or the time limit.
func (b *Batcher[Request, Result]) Do(ctx context.Context, request Request) (result Result, err error) {
	g, position := b.join(request)
	if g == nil {
		return b.writeAlone(ctx, request)
	}
	select {
	case <-g.done:
		if g.expired && b.leave(g, position, writing) {
			return result, ErrTimeout
		}
	case <-ctx.Done():
		if b.leave(g, position, queued) {
			return result, ctx.Err()
		}
		select {
		case <-g.done:
		case <-time.After(linger):
		}
		if b.leave(g, position, writing) {
			return result, ctx.Err()
		}
	}
	if g.err != nil {
		return result, g.err
	}
	return g.results[position], nil
}

// join returns no group, and takes a lane for the caller, if nothing else is going on.
func (b *Batcher[Request, Result]) join(request Request) (g *group[Request, Result], position int) {
	b.waiting.Add(1) // first, since a crowd can gather at the lock
	var crowd int
	if b.config.Crowd != nil {
		crowd = b.config.Crowd()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := b.pace.wantedOf(crowd)
	if b.hasty > 0 {
		b.hasty, wanted = b.hasty-1, 0
	}
	if b.lanes == 0 && len(b.queue) == 0 && wanted <= 1 {
		b.waiting.Add(-1)
		b.lanes, b.writing = 1, 1
		return nil, 0
	}
	var bytes int
	if b.config.Bytes != nil {
		bytes = b.config.Bytes(request)
	}
	if n := len(b.queue); n > 0 {
		g = b.queue[n-1]
	}
	// A group's callers share one time limit, so it takes none who would get much less than their due.
	if g == nil || len(g.requests) == maxRequests || g.bytes+bytes > maxBytes || time.Since(g.opened) > b.config.Timeout/10 {
		g = b.open(wanted)
	}
	position = len(g.requests)
	g.requests = append(g.requests, request)
	g.bytes += bytes
	b.startLane()
	return g, position
}

func (b *Batcher[Request, Result]) open(wanted int) *group[Request, Result] {
	g := &group[Request, Result]{opened: time.Now(), wanted: wanted, done: make(chan struct{})}
	if n := len(b.spare); n > 0 {
		g.requests, b.spare = b.spare[n-1], b.spare[:n-1]
	}
	firstLook := patience
	if wanted > 1 {
		g.crowdWait = b.pace.crowdWait()
		firstLook = g.crowdWait
	}
	g.timer = time.AfterFunc(min(firstLook, b.config.Timeout), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		waited := time.Since(g.opened)
		switch left := b.config.Timeout - waited; {
		case g.stage == answered || g.expired:
		case left > 0 && waited < patience:
			g.timer.Reset(min(patience-waited, left))
			b.startLane()
		case left > 0:
			g.timer.Reset(left)
			b.startLane()
		default:
			g.expired = true
			close(g.done)
		}
	})
	b.queue = append(b.queue, g)
	return g
}

// leave gives up a request unless its write is past latest, and reports whether it did.
func (b *Batcher[Request, Result]) leave(g *group[Request, Result], position int, latest stage) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if g.stage > latest {
		return false
	}
	if g.left == nil {
		g.left = map[int]stage{}
	}
	g.left[position] = g.stage
	return true
}
