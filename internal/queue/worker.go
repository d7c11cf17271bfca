package queue

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/lease"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/retry"
)

// worker fetches one queue's messages from one source, and runs each in a goroutine.
type worker struct {
	queue  *Queue
	source source
	gate   *gate
	alarms *alarms
	// leases is nil for a queue in memory.
	leases *lease.Keeper[*delivery]
	// idle reaches a goroutine that has finished a delivery, whose stack has grown already.
	idle chan *delivery
}

func newWorker(q *Queue, from source) *worker {
	return &worker{queue: q, source: from, gate: newGate(q), alarms: newAlarms(), idle: make(chan *delivery)}
}

func (w *worker) work(ctx context.Context) {
	defer close(w.idle)
	config := w.queue.set.config
	for failures := 0; ctx.Err() == nil && config.Patience.Err() == nil; {
		messages, bytes := w.gate.room()
		if messages <= 0 || bytes <= 0 {
			w.awaitRoom(ctx)
			continue
		}
		if wait := w.gate.closedFor(); wait > 0 {
			w.gate.await(ctx, wait)
			continue
		}
		more, err := w.fetchAndStart(messages, bytes)
		if err != nil {
			failures++
			if failures == 1 {
				config.Observer.Log.Warn("a queue cannot be read, and will be tried again", "queue", w.queue.Name, "error", err)
			}
			pause.For(ctx, retry.Backoff(50*time.Millisecond, time.Second, failures))
			continue
		}
		failures = 0
		if !more {
			w.awaitWork(ctx)
		}
	}
}

func (w *worker) awaitRoom(ctx context.Context) {
	select {
	case <-w.gate.freed:
		runtime.Gosched() // let other quick handlers finish, for a fuller batch
	case <-ctx.Done():
	}
}

func (w *worker) awaitWork(ctx context.Context) {
	select {
	case <-w.alarms.ring:
	case <-time.After(w.queue.Options.PollInterval):
		w.dismissIdle()
	case <-ctx.Done():
	}
}

// fetchAndStart reports whether more may be waiting.
func (w *worker) fetchAndStart(messages, bytes int) (more bool, err error) {
	trial, admitted := w.queue.breaker.admit()
	if !admitted {
		return true, nil
	}
	var deliveries []*delivery
	if trial {
		messages = 1
		defer func() {
			if len(deliveries) == 0 {
				w.queue.breaker.endTrial(w)
			}
		}()
	}
	selection := durability.Selection{Limit: messages}
	if w.leases != nil {
		var open bool
		selection, open = w.gate.next(messages, bytes)
		// A message that this instance still runs may look abandoned to the store.
		if !open || w.leases.Overdue() {
			return false, nil
		}
	}

	asked := time.Now()
	fetch, err := w.source.fetch(selection, w.gate.limits())
	if w.queue.set.config.Patience.Err() != nil {
		return true, nil // too late to start: what was leased moves on when its lease lapses
	}
	if err != nil {
		return false, err
	}
	fetched := fetch.Deliveries
	deliveries = make([]*delivery, len(fetched))
	for i := range fetched {
		deliveries[i] = &delivery{Delivery: fetched[i], worker: w, trial: trial}
	}
	if fetch.Full && w.queue.batchRoom > 0 {
		time.AfterFunc(briefWait, w.queue.hurry.now) // batches that are filling hold slots
	}
	w.gate.fetched(fetch, w.separateSuspects(deliveries))
	for _, d := range deliveries {
		w.start(d, asked)
	}
	return fetch.More || fetch.Wait > 0 || fetch.Full || len(fetched) >= selection.Limit, nil
}

// separateSuspects lets one message at a time run among those that keep losing
// their worker, so that only the guilty one goes on counting. It returns how many must wait.
func (w *worker) separateSuspects(deliveries []*delivery) (putBack int) {
	var others *sync.WaitGroup
	for _, d := range deliveries {
		if d.Lapses < w.queue.suspectLapses() || d.Lapses >= w.queue.Options.MaxCrashes || w.queue.set.recipients[d.Handler] == nil {
			continue
		}
		if others == nil {
			others = &sync.WaitGroup{}
		}
		d.otherSuspects = others
		d.suspect = waitingSuspect
		if w.queue.set.suspectRunning.CompareAndSwap(false, true) {
			d.suspect = runningSuspect
			continue
		}
		others.Add(1)
		putBack++
	}
	return putBack
}

func (w *worker) start(d *delivery, asked time.Time) {
	config := w.queue.set.config
	config.InHand.Begin()
	w.gate.running.Add(1)
	d.batched = w.queue.set.recipients[d.Handler].takesBatches()
	if !d.batched {
		w.gate.unbatched.Add(1)
	}
	w.gate.unsettled.Add(1)
	w.gate.bytes.Add(int64(len(d.Envelope)))
	d.ctx, d.cancel = context.WithCancelCause(config.Patience)
	d.trail.Context = d.ctx
	if w.leases != nil {
		w.leases.Hold(d, asked)
	}
	select {
	case w.idle <- d:
	default:
		go func(d *delivery) {
			for ; d != nil; d = <-w.idle {
				w.deliver(d)
			}
		}(d)
	}
}

func (w *worker) deliver(d *delivery) {
	// Deferred, so that a handler which ends its goroutine is settled too.
	var decided decision
	defer func() {
		if decided.kind == "" {
			decided = d.abandoned()
		}
		decided = w.queue.breaker.review(d, decided)
		if d.trial {
			w.queue.breaker.endTrial(nil)
		}
		if !d.batched {
			w.gate.unbatched.Add(-1)
		}
		w.gate.free(&w.gate.running)
		d.settle(decided)
		w.gate.ended(d, decided)
		w.release(d)
	}()
	if d.suspect == runningSuspect {
		d.otherSuspects.Wait() // a crash must not find them leased
	}
	if slots := w.queue.slots; slots != nil && d.suspect != waitingSuspect && !d.batched {
		slots <- struct{}{}
		defer func() { <-slots }()
	}
	decided = d.handle()
}

// release gives up all that a settled delivery held.
func (w *worker) release(d *delivery) {
	set := w.queue.set
	if w.leases != nil {
		w.leases.Drop(d)
	}
	d.cancel(nil)
	switch d.suspect {
	case waitingSuspect:
		d.otherSuspects.Done()
	case runningSuspect:
		set.suspectRunning.Store(false)
		w.wakeAfter(0)
		set.WakeAll()
	case noSuspect:
	}
	w.gate.bytes.Add(-int64(len(d.Envelope)))
	w.gate.free(&w.gate.unsettled)
	set.config.InHand.End()
}

func (w *worker) dismissIdle() {
	for {
		select {
		case w.idle <- nil:
		default:
			return
		}
	}
}
