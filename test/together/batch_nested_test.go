package together

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// imported is a line of a file, which a batch passes on to another handler.
type imported struct{ Name string }

func (imported) MessageName() string { return "line.imported" }

// importOnce runs the names as one batch, in which each has a single attempt, and whose hook writes what it hears.
func (s *site) importOnce(b *bus.Bus, names []string, pass func(context.Context, string) error) {
	handle := func(ctx context.Context, lines []imported) error {
		for i, line := range lines {
			if err := pass(handlers.BatchContext(ctx, i), line.Name); err != nil {
				return err
			}
		}
		return nil
	}
	s.start(b, handlers.Batch(handle, len(names), time.Hour, handlers.Retry(handlers.RetryRule{Attempts: 1}),
		handlers.OnDead(func(ctx context.Context, line imported, _ error) error { return s.write(ctx, "gave up on "+line.Name) })))
	for _, name := range names {
		require.NoError(s.t, b.Send(s.t.Context(), imported{name}))
	}
}

// Each part of a split meets the keys and the turn that the part before it has just rolled back.
func TestASplitBatchRunsTheGuardedStepsThatItInvokesOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		b := s.instance(bus.Options{})
		books := ledgerSaga(b, s.write, s.write, handlers.Dedup(dedup.Deduplicated()))
		b.Register(append(books.Handlers(), handlers.Command(s.writeJob, handlers.Transactional()))...)
		s.importOnce(b, []string{"a", "b", "c", poison, "d"}, func(ctx context.Context, name string) error {
			if err := b.Execute(ctx, opened{"shared"}); err != nil {
				return err
			}
			return b.Execute(ctx, entered{Ledger: "shared", Name: name, Row: name}, bus.Key(name))
		})

		good, effects := []string{"a", "b", "c", "d"}, []string{"gave up on poison"}
		for _, name := range good {
			effects = append(effects, "sent "+name, "first "+name, name)
		}
		s.settlesOn(effects...)
		found, err := books.Load(t.Context(), b, "shared")
		require.NoError(t, err)
		assert.Equal(t, good, found.State.Names)
	})
}

// SQLite refuses such a call within an open transaction.
func TestASplitBatchNeverRunsAnAtMostOnceHandlerAgain(t *testing.T) {
	t.Parallel()
	s := postgresSite(t)
	var charged testbus.Jobs
	b := s.instance(bus.Options{})
	b.Register(handlers.Command(charged.Handle, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))))
	s.importOnce(b, []string{"before", poison, "after"}, func(ctx context.Context, name string) error {
		if err := s.write(ctx, name); err != nil {
			return err
		}
		return b.Execute(ctx, job{Name: name}, bus.Key(name))
	})

	s.settlesOn("gave up on before", "gave up on poison", "after")
	assert.Equal(t, []string{"before", "after"}, charged.Names())
}
