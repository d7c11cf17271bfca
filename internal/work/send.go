package work

import (
	"context"

	"github.com/gulobus/gulo/durability"
)

// Send holds messages back until the run that ctx belongs to has succeeded. Outside a run, they leave now.
func (runner *Runner) Send(ctx context.Context, sends []Send) error {
	for sender := runner.runOf(ctx); sender != nil; {
		err := sender.record(func(e *effects) { e.addSends(sends) })
		if err == nil {
			return nil
		}
		// The run has just ended. If it succeeded, the messages go on without it.
		ended := sender
		sender = runner.runOf(ctx)
		if sender == ended {
			return err
		}
	}
	err := runner.Enqueue(ctx, StoredEntries(sends))
	if err != nil {
		return err
	}
	runner.Queues.Announce(sends)
	return nil
}

// Enqueue stores entries now, outside any transaction.
func (runner *Runner) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err := runner.Queues.Enqueue(ctx, entries)
	if err != nil {
		return runner.StoreFailure(ctx, err)
	}
	return nil
}
