package queue

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/work"
)

// makeRoomForBatches lets one batch fill while another runs. The concurrency limit then counts a batch as one.
func (q *Queue) makeRoomForBatches(size int) {
	q.batchRoom = max(q.batchRoom, 2*size)
	if q.slots == nil {
		q.slots = make(chan struct{}, max(q.Options.Concurrency, 1))
	}
}

func (to *Recipient) takesBatches() bool {
	return to != nil && to.Handler != nil && to.Handler.Batch != nil
}

// briefWait lets the messages of one fetch find each other.
const briefWait = 20 * time.Millisecond

func (d *delivery) batching(to *Recipient) *work.Batching {
	q := d.worker.queue
	size := to.Handler.Batch.Size
	size = min(size, cmp.Or(q.Options.GlobalConcurrency, size)) // more would never come
	if d.trial || d.suspect != noSuspect {
		size = 1
	}
	return &work.Batching{
		Size: size, Wait: d.patienceFor(to.Handler.Batch.Wait), Slots: to.Queue.slots, Hurry: q.hurry.signal(q.set.config.Intake.Context()),
		Halted: func() bool { return q.breaker.isOpen() || q.set.config.Patience.Err() != nil },
		Barred: func() bool { return d.expired() || d.worker.gate.paused() || (!d.trial && q.breaker.isOpen()) },
	}
}

// patienceFor shortens a batch's wait for a message that holds others up, or that cannot wait so long.
func (d *delivery) patienceFor(wait time.Duration) time.Duration {
	if d.Group != "" || d.worker.queue.adopted { // an adopted queue has no room to fill a batch, and no newcomers
		wait = min(wait, briefWait)
	}
	if rate := d.worker.queue.Options.Rate; rate.Count > 0 {
		wait = min(wait, rate.Per/3) // turns that were taken longer ago would all start at once
	}
	if expiresAt := d.envelope.ExpiresAt; !expiresAt.IsZero() {
		wait = min(wait, time.Until(expiresAt)/2)
	}
	return wait
}

// hurry ends the wait of the batches that are filling.
type hurry struct {
	mu     sync.Mutex
	ctx    context.Context
	cancel context.CancelFunc
}

// signal returns a channel that closes at the next call of now, or when intake ends.
func (h *hurry) signal(intake context.Context) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx == nil {
		h.ctx, h.cancel = context.WithCancel(intake)
	}
	return h.ctx.Done()
}

func (h *hurry) now() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx != nil {
		h.cancel()
		h.ctx = nil
	}
}
