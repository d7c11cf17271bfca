package bus

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/lease"
	"github.com/gulobus/gulo/internal/memqueue"
	"github.com/gulobus/gulo/internal/pause"
)

// queue is a name under which messages wait, in the store or in memory.
//
// A queue in memory beside a store works both. Some messages must be stored all
// the same: a broker's, a schedule's, an enlisted transaction's and replayed dead letters.
type queue struct {
	bus     *Bus
	name    string
	options QueueOptions
	memory  *memqueue.Queue
	// stored and local work the store and the memory. Either may be nil.
	stored, local *worker
	// slots shares the concurrency limit where there are both.
	slots chan struct{}
}

func newQueue(b *Bus, name string, options QueueOptions) *queue {
	q := &queue{bus: b, name: name, options: options}
	if b.store != nil && !options.SendOnly {
		q.stored = newWorker(q, q.fetchStored, q.storedSettler())
		q.stored.durable = true
		q.stored.leases = lease.NewKeeper(b.options.Durability.Lease, q.renew)
	}
	if b.store == nil || options.InMemory {
		q.memory = memqueue.New()
		q.local = newWorker(q, func(_ context.Context, limit int) ([]durability.Delivery, error) {
			return q.memory.Fetch(limit), nil
		}, q.settleInMemory)
	}
	if q.stored != nil && q.local != nil {
		q.slots = make(chan struct{}, max(options.Concurrency, 1))
	}
	return q
}

func (q *queue) start() {
	if q.stored != nil {
		q.bus.intake.start(q.stored.work)
		q.bus.upkeep.start(q.stored.leases.Run)
	}
	if q.local != nil {
		q.bus.upkeep.start(q.local.work)
	}
}

func (q *queue) fetchStored(ctx context.Context, limit int) (fetched []durability.Delivery, err error) {
	// A message that this instance still runs may look abandoned to the store.
	if q.stored.leases.Overdue() {
		return nil, nil
	}
	b := q.bus
	start := b.observer.Now()
	// Only a stop that has run out of patience interrupts a fetch, since what that leased waits out its lease.
	err = b.withStoreTimeout(b.handling, func(ctx context.Context) error {
		fetched, err = b.store.Fetch(ctx, q.name, limit, b.options.Durability.Lease)
		return err
	})
	b.observer.Store(ctx, "fetch", len(fetched), start, err)
	return fetched, err
}

func (q *queue) renew(ctx context.Context, deliveries []*delivery) []lease.Renewal {
	receipts := make([]durability.Receipt, len(deliveries))
	for i, d := range deliveries {
		receipts[i] = d.Receipt
	}
	kept, err := q.bus.store.Renew(ctx, receipts, q.bus.options.Durability.Lease)
	if err != nil {
		q.bus.observer.Log.Warn("leases on queued messages could not be renewed", "queue", q.name, "error", err)
		return nil
	}
	renewals := make([]lease.Renewal, len(kept))
	for i := range kept {
		if renewals[i] = lease.Lost; kept[i] {
			renewals[i] = lease.Kept
		}
	}
	return renewals
}

func (q *queue) storedSettler() settler {
	b := q.bus
	settlements := batch.New(batch.Config[durability.Settlement, bool]{
		Lanes:   1,
		Timeout: b.options.Durability.StoreTimeout,
		Write: func(ctx context.Context, settlements []durability.Settlement) ([]bool, error) {
			start := b.observer.Now()
			held, err := b.store.Settle(ctx, settlements)
			b.observer.Store(ctx, "settle", len(settlements), start, err)
			return held, err
		},
	})
	return func(ctx context.Context, _ *delivery, settlement durability.Settlement) (bool, error) {
		return settlements.Do(ctx, settlement)
	}
}

func (q *queue) settleInMemory(ctx context.Context, d *delivery, settlement durability.Settlement) (bool, error) {
	if settlement.Outcome == durability.Dead && q.bus.store != nil {
		entry := d.Entry
		entry.Failure = &settlement.Failure
		if err := q.bus.enqueue(ctx, []durability.Entry{entry}); err != nil {
			return false, err
		}
	}
	q.memory.Settle(settlement)
	return true, nil
}

// waitForRoom is a queue in memory's back-pressure. sender is nil outside a handler.
func (q *queue) waitForRoom(ctx context.Context, sender *run) error {
	stopped := q.bus.handling.Done()
	if sender == nil {
		if !q.memory.WaitForRoom(ctx, stopped, q.options.Capacity) {
			return cmp.Or(ctx.Err(), notRunning())
		}
		return nil
	}
	// A handler may hold what the queue's workers need: a slot, or a lock. So it
	// waits only for a while, and a worker may overfill the queue rather than wait for itself.
	capacity := q.options.Capacity
	if sender.DeliveryID() != "" {
		capacity *= 2
	}
	limited, cancel := context.WithTimeout(ctx, q.bus.options.Durability.StoreTimeout)
	defer cancel()
	if !q.memory.WaitForRoom(limited, stopped, capacity) {
		return storeFailure(ctx, fmt.Errorf("queue %q is full", q.name))
	}
	return nil
}

// listen wakes workers when other instances store messages.
func (b *Bus) listen(ctx context.Context) {
	for {
		err := b.store.Watch(ctx, func(name string) {
			if name == "" {
				b.listening.Store(nil)
				b.wakeAll() // for whatever was announced while nobody listened
			} else if q := b.queues[name]; q != nil {
				q.stored.wakeAfter(0)
			}
		})
		if ctx.Err() != nil {
			return
		}
		if b.listening.Swap(&err) == nil {
			b.observer.Log.Warn("notifications from other instances stopped; polling goes on", "error", err)
		}
		if !pause.For(ctx, time.Second) {
			return
		}
	}
}

func (b *Bus) wakeAll() {
	for _, q := range b.queues {
		q.stored.wakeAfter(0)
		q.local.wakeAfter(0)
	}
}
