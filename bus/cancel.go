package bus

import (
	"context"
	"slices"

	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Cancel withdraws the waiting messages that were sent with a [Ticket], and
// reports whether there were any. One that a worker is handling runs on. In a
// transactional handler, stored messages are withdrawn only if it commits.
func (b *Bus) Cancel(ctx context.Context, ticket string) (bool, error) {
	if err := b.enterFrom(ctx); err != nil {
		return false, err
	}
	defer b.leave()
	if err := text.CheckName(ticket); err != nil {
		return false, message.Errorf(message.InvalidArgument, "the ticket %w", err)
	}
	caller := b.runIn(ctx)
	canceled, err := b.cancelStored(ctx, caller, ticket)
	if err != nil {
		return false, err
	}
	for _, q := range b.queues {
		if q.memory != nil {
			canceled += q.memory.Cancel(ticket)
		}
	}
	if canceled > 0 {
		b.watchers.tell(port.Event{Kind: port.Canceled, Ticket: ticket})
		b.wakeAll() // a group may be free to move on
	}
	for r := caller; r != nil; r = r.parent {
		canceled += r.dropParcels(ticket)
	}
	return canceled > 0, nil
}

func (b *Bus) cancelStored(ctx context.Context, caller *run, ticket string) (canceled int, err error) {
	if b.store == nil {
		return 0, nil
	}
	cancel := b.store.Cancel
	if caller != nil && caller.Transaction() != nil {
		tx, err := caller.begin(ctx)
		if err != nil {
			return 0, err
		}
		cancel = tx.Cancel
	}
	if err := b.withStoreTimeout(ctx, func(ctx context.Context) error {
		canceled, err = cancel(ctx, ticket)
		return err
	}); err != nil {
		return 0, storeFailure(ctx, err)
	}
	return canceled, nil
}

// dropParcels withdraws what the run has sent with a ticket, and returns how many.
func (r *run) dropParcels(ticket string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != running {
		return 0
	}
	before := len(r.parcels)
	r.parcels = slices.DeleteFunc(r.parcels, func(p parcel) bool { return p.entry.Ticket == ticket })
	return before - len(r.parcels)
}
