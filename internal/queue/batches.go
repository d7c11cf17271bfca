package queue

import (
	"cmp"
	"context"
	"sync"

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

func (d *delivery) batching(to *Recipient) *work.Batching {
	q := d.worker.queue
	size := to.Handler.Batch.Size
	size = min(size, cmp.Or(q.Options.GlobalConcurrency, size)) // more would never come
	if d.trial || d.suspect != noSuspect {
		size = 1
	}
	halted := func() bool { return q.breaker.isOpen() || q.set.config.Patience.Err() != nil }
	return &work.Batching{Size: size, Slots: to.Queue.slots, Hurry: q.set.hurry.signal(q.set.config.Intake.Context()), Halted: halted}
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
