package together

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/saga"
)

// The queue is in memory, where a saga's commands must be stored all the same.
func TestOnlyTheInstanceWhoseCommandSpoilsABatchIsUndone(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		b := s.instance(bus.Options{Queues: map[string]bus.QueueOptions{"stock": {InMemory: true}}})
		books := saga.New[ledger]("ledger",
			saga.Start(func(o opened) string { return o.Ledger }, func(ctx context.Context, l *saga.Instance[ledger], _ opened) error {
				l.Undo(job{Name: "undo " + l.ID})
				return b.Send(ctx, job{Name: l.ID})
			}),
			saga.OnDead(func(_ context.Context, l *saga.Instance[ledger], _ job) error {
				l.Abort("its job failed")
				return nil
			}),
		)
		s.start(b, append(books.Handlers(), handlers.Batch(s.writeJobs, 4, 100*time.Millisecond, handlers.Queue("stock"),
			handlers.OnDead(func(ctx context.Context, j job, _ error) error { return s.write(ctx, "gave up on "+j.Name) })))...)
		for _, id := range []string{"a", poison, "b", "c"} {
			require.NoError(t, b.Publish(t.Context(), opened{id}))
		}

		testbus.Eventually(t, "the instance is aborted", func() bool {
			found, err := books.Load(t.Context(), b, poison)
			return err == nil && found.Status == saga.Aborted
		})
		s.settlesOn("a", "b", "c", "gave up on poison", "undo poison")
		testbus.DeadLetters(t, s.store, 0)
	})
}
