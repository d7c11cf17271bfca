package together

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/saga"
)

const breakerOpened = "breaker has opened"

// withBreaker runs one message at a time, so that failures and what follows them take turns.
func withBreaker(log *testbus.Log, failures int) bus.Options {
	return bus.Options{Telemetry: log.Telemetry(), Queues: map[string]bus.QueueOptions{
		"default": {Concurrency: 1, Breaker: bus.Breaker{Failures: failures, Pause: time.Hour}},
	}}
}

// A hook shares its handler's queue, and succeeds most often while the partner is down.
func TestOnDeadHooksDoNotKeepABreakerClosed(t *testing.T) {
	t.Parallel()
	s := sqliteSite(t)
	var log testbus.Log
	b := s.start(s.instance(withBreaker(&log, 3)), handlers.Command(func(context.Context, job) error { return errDeclined },
		handlers.Retry(handlers.RetryRule{Attempts: 1}),
		handlers.OnDead(func(ctx context.Context, j job, _ error) error { return s.writeJob(ctx, j) })))
	for _, name := range []string{"first", "second"} {
		require.NoError(t, b.Send(t.Context(), job{Name: name}))
		testbus.Idle(t, s.store)
	}
	require.NoError(t, b.Send(t.Context(), job{Name: "third"}))
	testbus.DeadLetters(t, s.store, 3)
	assert.Len(t, log.With(breakerOpened), 1)
	assert.ElementsMatch(t, []string{"first", "second"}, s.effects())
}

// An aborted instance keeps asking whether its command has been handled, in messages that succeed.
func TestASagaThatWaitsToUndoDoesNotKeepABreakerClosed(t *testing.T) {
	t.Parallel()
	s := sqliteSite(t)
	var log testbus.Log
	var calls atomic.Int32
	b := s.instance(withBreaker(&log, 4))
	abort := func(ctx context.Context, l *saga.Instance[ledger], _ opened) error {
		l.Undo(job{Name: "release"})
		l.Abort("canceled")
		return b.Send(ctx, job{Name: "reserve"})
	}
	down := func(context.Context, job) error {
		calls.Add(1)
		return errDeclined
	}
	books := saga.New[ledger]("ledger", saga.Start(func(o opened) string { return o.Ledger }, abort))
	s.start(b, append(books.Handlers(), handlers.Command(down, handlers.Retry(handlers.RetryRule{Attempts: 100, Delay: 100 * time.Millisecond, MaxDelay: 100 * time.Millisecond})))...)
	require.NoError(t, b.Publish(t.Context(), opened{"a"}))
	testbus.Eventually(t, "the breaker has opened, or should have", func() bool { return len(log.With(breakerOpened)) > 0 || calls.Load() > 4 })
	assert.EqualValues(t, 4, calls.Load())
}
