package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/sweep"
)

func (b *Bus) sweepEnvelopes(ctx context.Context) {
	b.sweepUntil(ctx, "envelopes", b.options.Store.SweepEnvelopes)
}

func (b *Bus) sweepUntil(ctx context.Context, part string, batch sweep.Batch) {
	sweeper := sweep.New(part, batch, b.options.Durability.SweepInterval, b.observer)
	sweeper.Start()
	<-ctx.Done()
	sweeper.Stop()
}

// checkDeadLetterRetention refuses a retention that the store cannot keep.
func (b *Bus) checkDeadLetterRetention(ctx context.Context) error {
	if b.options.Durability.DeadLetterRetention == 0 || b.options.Store == nil {
		return nil
	}
	err := errors.New("it needs the store in PostgreSQL or the one in SQLite, and any decorator around it needs an Unwrap method")
	if records := inspect.StoreOf(b.options.Store); records != nil {
		err = records.Ready(ctx)
	}
	if err != nil {
		return fmt.Errorf("option Durability.DeadLetterRetention: %w", err)
	}
	return nil
}

func (b *Bus) sweepDeadLetters(ctx context.Context) {
	records, retention := inspect.StoreOf(b.options.Store), b.options.Durability.DeadLetterRetention
	b.sweepUntil(ctx, "dead_letters", func(ctx context.Context, limit int) (int, error) {
		deleted, err := records.SweepDead(ctx, retention, limit)
		if deleted > 0 {
			b.observer.Log.Info("dead letters have outlived their retention, and were deleted", "count", deleted, "retention", retention)
		}
		return deleted, err
	})
}
