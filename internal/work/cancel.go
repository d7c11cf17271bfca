package work

import (
	"context"

	"github.com/gulobus/gulo/durability"
)

// Cancel withdraws the waiting messages that have a ticket, and reports whether
// there were any. Within a transaction, that takes effect only with its commit.
func (runner *Runner) Cancel(ctx context.Context, ticket string) (bool, error) {
	caller := runner.runOf(ctx)
	if caller != nil && caller.Transaction() != nil {
		return caller.cancelInTransaction(ctx, ticket)
	}

	canceled := 0
	if runner.Store != nil {
		err := runner.withStoreTimeout(ctx, func(ctx context.Context) (err error) {
			canceled, err = runner.Store.Cancel(ctx, ticket)
			return err
		})
		if err != nil {
			return false, runner.StoreFailure(ctx, err)
		}
	}
	inMemory, resolve := runner.Queues.Withhold(ticket)
	if inMemory > 0 {
		resolve(true)
	}
	canceled += inMemory
	if canceled > 0 {
		runner.Queues.Canceled([]string{ticket})
	}
	if caller != nil {
		// A run that has failed has no sends left to withdraw.
		_ = caller.record(func(e *effects) { canceled += e.addCancel(ticket, false) })
	}
	return canceled > 0, nil
}

func (r *run) cancelInTransaction(ctx context.Context, ticket string) (bool, error) {
	own, err := r.begin(ctx)
	if err != nil {
		return false, err
	}
	stored := 0
	err = r.runner.withStoreTimeout(ctx, func(ctx context.Context) error {
		return own.transaction.use(func(tx durability.Tx) (err error) {
			own.transaction.noteStatement(own)
			stored, err = tx.Cancel(ctx, ticket)
			return err
		})
	})
	if err != nil {
		return false, r.runner.StoreFailure(ctx, err)
	}

	pending := r.pendingInAncestors(ticket)
	inMemory, resolve := r.runner.Queues.Withhold(ticket)
	err = r.record(func(e *effects) {
		pending += e.addCancel(ticket, stored+inMemory > 0)
		if inMemory > 0 {
			e.withheld = append(e.withheld, resolve)
		}
	})
	if err != nil && inMemory > 0 {
		resolve(false)
	}
	return err == nil && stored+inMemory+pending > 0, err
}

// pendingInAncestors counts the sends with a ticket that the runs around r will lose if r succeeds.
func (r *run) pendingInAncestors(ticket string) (pending int) {
	for level, canceledBefore := r, false; level != nil && !canceledBefore; level = level.parent {
		level.mu.Lock()
		if level.effects != nil && level.state == running {
			if level != r {
				pending += len(level.effects.byTicket[ticket])
			}
			_, canceledBefore = level.effects.cancels[ticket]
		}
		level.mu.Unlock()
	}
	return pending
}
