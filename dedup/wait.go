package dedup

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/internal/ambient"
)

const (
	// minWaiters is the least bound on the calls that wait in one process. EngineOptions.MaxWaitingCalls can raise it.
	minWaiters = 16_384

	// A key that runs on another instance is asked about at growing intervals.
	firstPoll   = 5 * time.Millisecond
	slowestPoll = 200 * time.Millisecond
	// pollSpacing stretches the interval when many keys are awaited, to about 2,000 questions a second in all.
	pollSpacing = 500 * time.Microsecond
)

// awaitedKey is the repeats in this process that wait for one key. One of them
// at a time watches the key, so the store's load does not grow with their number.
type awaitedKey struct {
	waiters int // guarded by the engine's lock
	// watching holds a token while a waiter watches.
	watching chan struct{}
	// finished closes once record is how the key's work ended.
	finished chan struct{}
	record   *Record
}

// mayWait reports whether a repeat can wait without holding up anything but its own caller.
func (c *claim) mayWait(call Call) bool {
	if handling, ok := c.Value(ambient.HandlingKey{}).(ambient.Handling); ok && handling.Transaction() != nil {
		return false // it would keep a connection, and locks that the original may need
	}
	for outer := c.enclosing; outer != nil; outer = outer.enclosing {
		if outer.id == c.id && !outer.hasEnded() {
			return false // it would wait for itself
		}
	}
	return !fromQueue(c, call)
}

// fromQueue reports whether a call is, or is made by, a queued delivery: it has a worker, and no client.
func fromQueue(ctx context.Context, call Call) bool {
	handling, ok := ctx.Value(ambient.HandlingKey{}).(ambient.Handling)
	return call.Queued || (ok && handling.DeliveryID() != "")
}

// await is acquire for a repeat that was told running. It returns the record of
// the finished key, or a claim that now owns the key, or running once it gives up.
func (e *Engine) await(repeat *claim, running *Record) (*claim, *Record, error) {
	key := e.joinWaiters(repeat.id)
	if key == nil {
		return nil, running, nil
	}
	defer e.leaveWaiters(repeat.id, key)

	limit := time.NewTimer(repeat.guard.rules.Wait)
	defer limit.Stop()
	select {
	case key.watching <- struct{}{}:
		defer func() { <-key.watching }()
		return e.watch(repeat, running, key, limit.C)
	case <-key.finished:
		return nil, key.record, nil
	case <-limit.C:
	case <-e.interrupted.Done():
	case <-repeat.Done():
		return nil, nil, repeat.Err()
	}
	return nil, running, nil
}

// watch asks for the key until it is finished or free, and tells the other waiters if it is finished.
func (e *Engine) watch(repeat *claim, running *Record, key *awaitedKey, limit <-chan time.Time) (*claim, *Record, error) {
	for delay, last := firstPoll, false; !last; delay = min(2*delay, slowestPoll) {
		endedHere, poll := e.nextLook(repeat.id, delay)
		select {
		case <-endedHere:
		case <-poll:
		case <-limit:
			last = true
		case <-key.finished:
			return nil, key.record, nil
		case <-e.interrupted.Done():
			return nil, running, nil
		case <-repeat.Done():
			return nil, nil, repeat.Err()
		}

		attempt := repeat.again()
		record, err := e.acquire(attempt)
		switch {
		case errors.Is(err, ErrStoreUnavailable) && !errors.Is(err, errStopped):
			// The original may outlast the outage.
		case err != nil:
			return nil, nil, err
		case record == nil:
			return attempt, nil, nil
		case record.State != StateRunning:
			e.finishWaiters(repeat.id, key, record)
			return nil, record, nil
		case repeat.payloadDiffers(record):
			return nil, record, nil
		}
	}
	return nil, running, nil
}

// nextLook returns one channel that says when to ask for a key again. Work in this process needs no polling.
func (e *Engine) nextLook(id ID, delay time.Duration) (endedHere <-chan struct{}, poll <-chan time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	local := e.claims[id]
	if local == nil {
		return nil, time.After(max(delay, time.Duration(len(e.awaited))*pollSpacing))
	}
	if local.forgotten == nil {
		local.forgotten = make(chan struct{})
	}
	return local.forgotten, nil
}

// joinWaiters returns nil if too many calls wait already.
func (e *Engine) joinWaiters(id ID) *awaitedKey {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiters >= max(minWaiters, e.options.MaxWaitingCalls) {
		return nil
	}
	key := e.awaited[id]
	if key == nil {
		key = &awaitedKey{watching: make(chan struct{}, 1), finished: make(chan struct{})}
		e.awaited[id] = key
	}
	e.waiters++
	key.waiters++
	return key
}

func (e *Engine) leaveWaiters(id ID, key *awaitedKey) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiters--
	key.waiters--
	if key.waiters == 0 && e.awaited[id] == key {
		delete(e.awaited, id)
	}
}

func (e *Engine) finishWaiters(id ID, key *awaitedKey, record *Record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if key.record == nil {
		delete(e.awaited, id)
		key.record = record
		close(key.finished)
	}
}
