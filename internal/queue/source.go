package queue

import (
	"context"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/lease"
)

// source is where a worker's messages wait.
type source interface {
	fetch(durability.Selection, durability.Limits) (durability.LimitedFetch, error)
	// settle reports whether the delivery was still this worker's to settle. If so, it has stored hook, which may be nil.
	settle(ctx context.Context, entry durability.Entry, settlement durability.Settlement, hook *durability.Entry) (bool, error)
}

type storeSource struct {
	queue       *Queue
	settlements *batch.Batcher[durability.Settlement, bool]
	hooked      *batch.Batcher[hookedSettlement, bool]
}

func newStoreWorker(q *Queue) *worker {
	config := q.set.config
	from := storeSource{queue: q}
	from.settlements = batch.New(batch.Config[durability.Settlement, bool]{
		Lanes: 1, Timeout: config.Durability.StoreTimeout, Write: from.writeSettlements,
	})
	from.hooked = batch.New(batch.Config[hookedSettlement, bool]{
		Lanes: 1, Timeout: config.Durability.StoreTimeout, Write: from.writeHookedSettlements,
		Bytes: func(s hookedSettlement) int { return len(s.hook.Envelope) },
	})
	w := newWorker(q, from)
	w.leases = lease.NewKeeper(config.Durability.Lease, from.renew)
	return w
}

func (s storeSource) fetch(selection durability.Selection, limits durability.Limits) (fetch durability.LimitedFetch, err error) {
	set, config := s.queue.set, s.queue.set.config
	selection.Holder = set.registry.Load().ID()
	start := config.Observer.Now()
	// Only a stop that has run out of patience interrupts a fetch, since what that leased waits out its lease.
	err = set.withStoreTimeout(config.Patience, func(ctx context.Context) (err error) {
		switch {
		case limits != durability.Limits{}:
			fetch, err = set.abilities.Limits.FetchLimited(ctx, selection, limits)
		case set.selective != nil:
			fetch.Deliveries, fetch.More, err = set.selective.FetchSelected(ctx, selection)
		default:
			fetch.Deliveries, err = config.Store.Fetch(ctx, selection.Queue, selection.Limit, selection.Lease)
		}
		return err
	})
	config.Observer.Store(config.Patience, "fetch", len(fetch.Deliveries), start, err)
	return fetch, err
}

func (s storeSource) settle(ctx context.Context, _ durability.Entry, settlement durability.Settlement, hook *durability.Entry) (bool, error) {
	if hook != nil {
		return s.hooked.Do(ctx, hookedSettlement{settlement, *hook})
	}
	return s.settlements.Do(ctx, settlement)
}

func (s storeSource) writeSettlements(ctx context.Context, settlements []durability.Settlement) ([]bool, error) {
	config := s.queue.set.config
	start := config.Observer.Now()
	stillOurs, err := config.Store.Settle(ctx, settlements)
	config.Observer.Store(ctx, "settle", len(settlements), start, err)
	return stillOurs, err
}

func (s storeSource) renew(ctx context.Context, deliveries []*delivery) []lease.Renewal {
	config := s.queue.set.config
	receipts := make([]durability.Receipt, len(deliveries))
	for i, d := range deliveries {
		receipts[i] = d.Receipt
	}
	kept, err := config.Store.Renew(ctx, receipts, config.Durability.Lease)
	if err != nil {
		config.Observer.Log.Warn("leases on queued messages could not be renewed", "queue", s.queue.Name, "error", err)
		return nil
	}
	renewals := make([]lease.Renewal, len(kept))
	for i := range kept {
		renewals[i] = lease.Lost
		if kept[i] {
			renewals[i] = lease.Kept
		}
	}
	return renewals
}

type memorySource struct{ queue *Queue }

func (s memorySource) fetch(selection durability.Selection, _ durability.Limits) (durability.LimitedFetch, error) {
	return durability.LimitedFetch{Deliveries: s.queue.memory.Fetch(selection.Limit)}, nil
}

func (s memorySource) settle(ctx context.Context, entry durability.Entry, settlement durability.Settlement, hook *durability.Entry) (bool, error) {
	var stored []durability.Entry
	if settlement.Outcome == durability.Dead && s.queue.set.config.Store != nil {
		entry.Failure = &settlement.Failure
		stored = append(stored, entry)
	}
	if hook != nil {
		// The key keeps a second try, after a lost answer, from storing the hook again.
		hook.InboxKey, hook.InboxRetention = hookKey(hook), s.queue.set.config.Durability.InboxRetention
		stored = append(stored, *hook)
	}
	err := s.queue.set.runner.Enqueue(ctx, stored)
	if err != nil {
		return false, err
	}
	s.queue.memory.Settle(settlement)
	return true, nil
}
