package bus

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/lease"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/retry"
)

const (
	// Messages due within alarmHorizon get an alarm, one for each alarmStep. Polling finds the others.
	alarmHorizon = 10 * time.Second
	alarmStep    = 5 * time.Millisecond

	// unsettledPerSlot lets handlers go on while earlier settlements are written, within a bound.
	unsettledPerSlot = 4
)

type (
	fetcher func(ctx context.Context, limit int) ([]durability.Delivery, error)
	// settler reports whether the delivery was still this worker's to settle.
	settler func(context.Context, *delivery, durability.Settlement) (bool, error)
)

// worker fetches as many messages as it can start at once, and never more, so
// instances share a backlog and no lease runs while its message waits.
type worker struct {
	queue   *queue
	fetch   fetcher
	settle  settler
	durable bool
	leases  *lease.Keeper[*delivery] // nil unless durable

	running, unsettled atomic.Int64
	wake, freed        chan struct{}
	// next reaches a goroutine that has finished a delivery, whose stack has grown already.
	next chan *delivery

	mu     sync.Mutex
	alarms map[time.Duration]bool
	epoch  time.Time
}

func newWorker(q *queue, fetch fetcher, settle settler) *worker {
	return &worker{
		queue: q, fetch: fetch, settle: settle,
		wake: make(chan struct{}, 1), freed: make(chan struct{}, 1), next: make(chan *delivery),
		alarms: map[time.Duration]bool{}, epoch: time.Now(),
	}
}

func (w *worker) work(ctx context.Context) {
	defer close(w.next)
	options, b := w.queue.options, w.queue.bus
	for failures := 0; ctx.Err() == nil && b.handling.Err() == nil; {
		limit := int(min(int64(options.Concurrency)-w.running.Load(), int64(unsettledPerSlot*options.Concurrency)-w.unsettled.Load()))
		if limit <= 0 {
			select {
			case <-w.freed:
				runtime.Gosched() // let other quick handlers finish, for a fuller batch
			case <-ctx.Done():
			}
			continue
		}

		asked := time.Now()
		fetched, err := w.fetch(ctx, limit)
		if b.handling.Err() != nil {
			return // too late to start: what was leased moves on when its lease lapses
		}
		if err != nil {
			if failures++; failures == 1 {
				b.observer.Log.Warn("a queue cannot be read, and will be tried again", "queue", w.queue.name, "error", err)
			}
			pause.For(ctx, retry.Backoff(50*time.Millisecond, time.Second, failures))
			continue
		}
		failures = 0
		for i := range fetched {
			w.start(&delivery{Delivery: fetched[i], worker: w}, asked)
		}
		if len(fetched) < limit {
			select {
			case <-w.wake:
			case <-time.After(options.PollInterval):
				w.dismissIdle()
			case <-ctx.Done():
			}
		}
	}
}

func (w *worker) start(d *delivery, asked time.Time) {
	b := w.queue.bus
	b.begun.Add(1)
	w.running.Add(1)
	w.unsettled.Add(1)
	d.ctx, d.cancel = context.WithCancelCause(b.handling)
	if w.durable {
		w.leases.Hold(d, asked)
	}
	select {
	case w.next <- d:
	default:
		go func(d *delivery) {
			for ; d != nil; d = <-w.next {
				w.deliver(d)
			}
		}(d)
	}
}

func (w *worker) deliver(d *delivery) {
	// Deferred, so that a handler which ends its goroutine is settled too.
	var v verdict
	defer func() {
		if v.kind == "" {
			v = d.failure(nil, errAbandoned)
		}
		w.free(&w.running)
		d.finish(v)
		if w.durable {
			w.leases.Drop(d)
		}
		d.cancel(nil)
		w.free(&w.unsettled)
		w.queue.bus.leave()
	}()
	if slots := w.queue.slots; slots != nil {
		slots <- struct{}{}
		defer func() { <-slots }()
	}
	v = d.handle()
}

func (w *worker) dismissIdle() {
	for {
		select {
		case w.next <- nil:
		default:
			return
		}
	}
}

func (w *worker) free(counter *atomic.Int64) {
	counter.Add(-1)
	signal(w.freed)
}

// wakeAfter makes the worker, which may be nil, look for work after a delay.
func (w *worker) wakeAfter(delay time.Duration) {
	if w == nil || delay > alarmHorizon {
		return
	}
	if delay <= 0 {
		signal(w.wake)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Since(w.epoch)
	due := (now + delay).Truncate(alarmStep) + alarmStep
	if w.alarms[due] {
		return
	}
	w.alarms[due] = true
	time.AfterFunc(due-now, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.alarms, due)
		signal(w.wake)
	})
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
