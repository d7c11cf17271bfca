package shop

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
)

// limitedQueue has limits that are generous, and a breaker that only a run of faults opens.
const limitedQueue = "limited"

func (c Config) limits() bus.QueueOptions {
	return bus.QueueOptions{
		MaxCrashes: c.MaxCrashes, GlobalConcurrency: 64,
		Rate: bus.Rate{Count: 5000, Per: time.Second}, Breaker: bus.Breaker{Failures: 200, Pause: 50 * time.Millisecond},
	}
}

var errDoomed = errors.New("this message always fails")

// flowHandlers give a relayed message its effect in a batch, and a doomed one in its OnDead hook.
func (s *shop) flowHandlers() handlers.Set {
	return handlers.Set{
		handlers.Batch(s.followAll, 16, 10*time.Millisecond, handlers.Transactional()),
		handlers.Command(func(context.Context, doomed) error { return errDoomed }, handlers.Queue(limitedQueue),
			handlers.Retry(handlers.RetryRule{When: handlers.Is(errDoomed), Attempts: 1, Discard: true}),
			handlers.OnDead(func(ctx context.Context, msg doomed, _ error) error {
				return s.writeFollowUp(ctx, msg.Cause, msg.Number)
			})),
	}
}

func (s *shop) followAll(ctx context.Context, batch []relayed) error {
	for _, msg := range batch {
		err := s.writeFollowUp(ctx, msg.Cause, msg.Number)
		if err != nil {
			return err
		}
	}
	return nil
}
