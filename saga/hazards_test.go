package saga_test

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func once() []handlers.RetryRule { return []handlers.RetryRule{{Attempts: 1}} }

func TestMiddlewareCannotCommitPartOfAStep(t *testing.T) {
	type call = func() error
	for name, wrap := range map[string]func(call) error{
		"hides the error": func(next call) error { _ = next(); return nil },
		"runs it again":   func(next call) error { _ = next(); return next() },
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(w *world) {
				var failed atomic.Bool
				w.on("half", func(ctx context.Context, s *instance) error {
					err := w.booking("a")(ctx, s)
					if failed.CompareAndSwap(false, true) {
						return errNo
					}
					return err
				})
				w.startWith(bus.Options{Retry: once(), Telemetry: testbus.Quiet, Middleware: []handlers.Middleware{func(next handlers.Func) handlers.Func {
					return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
						return nil, wrap(func() error { _, err := next(ctx, msg); return err })
					}
				}}}, w.handlers(w.steps()...))
				w.publish(begun{"1", "half"})
				assert.Empty(w, w.commands())
				assert.Len(w, w.deadLetters(), 1)
			})
		})
	}
}

func TestAStartThatMiddlewareSkipsStartsNothing(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.startWith(bus.Options{Middleware: []handlers.Middleware{func(next handlers.Func) handlers.Func {
			return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
				if msg == (begun{"1", "skipped"}) {
					return nil, nil
				}
				return next(ctx, msg)
			}
		}}}, w.handlers(w.steps()...))
		w.publish(changed{"1", "early"}, begun{"1", "skipped"}, begun{"1", "real"})
		assert.Equal(w, []string{"start real", "on early"}, w.awaitLog(w.bus.Bus, "1", 2).State.Log)
	})
}

func TestAMessageThatIsRefusedTouchesNoInstance(t *testing.T) {
	onEachStore(t, func(w *world) {
		refuse := handlers.Authorize(func(context.Context, changed) error { return message.Errorf(message.PermissionDenied, "no") })
		w.startWith(bus.Options{Telemetry: testbus.Quiet}, w.handlers(
			saga.Start(tripOf[begun], logged[begun](w, "start")), saga.On(tripOf[changed], logged[changed](w, "on"), refuse), saga.OnDead(logged[changed](w, "dead"))))
		w.publish(begun{"1", ""}, changed{"1", ""})
		w.bus.Advance(time.Minute)
		assert.Len(w, w.deadLetters(), 1)
		assert.False(w, w.load("1").Stuck)
		assert.Equal(w, []string{"start"}, w.load("1").State.Log)
	})
}

func TestCancelingATimerRemovesItsDeadLetter(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("set", func(_ context.Context, s *instance) error { s.After(time.Hour, rang{s.ID, "fail"}); return nil })
		w.on("fail", func(context.Context, *instance) error { return errNo })
		w.on("finish", finish)
		w.startWith(bus.Options{Retry: once(), Telemetry: testbus.Quiet}, w.handlers(w.steps()...))
		w.publish(begun{"1", "set"})
		w.bus.Advance(2 * time.Hour)
		require.True(w, w.load("1").Stuck)
		w.publish(changed{"1", "finish"})
		w.bus.Advance(time.Minute)
		assert.False(w, w.load("1").Stuck)
		assert.Empty(w, w.deadLetters())
	})
}

func TestAFinishedInstanceStaysStuckIfItsOnDeadStepWouldAbortIt(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.fail("a", errNo)
		w.on("last", func(ctx context.Context, s *instance) error { s.Finish(); return w.booking("a")(ctx, s) })
		w.on("a", abort)
		w.startWith(bus.Options{Retry: once(), Telemetry: testbus.Quiet}, w.handlers(append(w.steps(), saga.OnDead(logged[book](w, "dead")))...))
		w.publish(begun{"1", "last"})
		w.bus.Advance(time.Minute)
		assert.True(w, w.load("1").Stuck)
	})
}

// startWithOuter makes book a transactional command that invokes a step. Waits for a turn or a connection all but never end.
func startWithOuter(t *testing.T, parameters string, options ...handlers.Option) (*world, *bus.Bus) {
	t.Parallel()
	url, schema := testenv.PostgresSchema(t)
	w := newWorld(t, openPostgres(t, url+parameters, schema))
	b := testbus.New(t, bus.Options{Store: w.store, Retry: once(), Durability: durability.Options{TransactionWait: time.Hour}})
	w.saga = saga.New[trip]("trip", w.steps()...)
	b.Register(w.saga.Handlers()...)
	b.Register(handlers.Command(func(ctx context.Context, m book) error {
		err := w.write(ctx, "SELECT 1")
		if err != nil {
			return err
		}
		return b.Execute(ctx, asked(m))
	}, append(options, handlers.Transactional())...))
	require.NoError(t, b.Start(t.Context()))
	require.NoError(t, b.Publish(t.Context(), begun{Trip: "1"}))
	w.awaitLog(b, "1", 1)
	return w, b
}

func TestAStepGivesUpItsTurnToThoseWhoHoldAllConnections(t *testing.T) {
	w, b := startWithOuter(t, "&pool_max_conns=4")
	pool, holding := w.store.(*postgres.Store).Pool(), make(chan bool, 1)
	awaitExhaustion := sync.OnceFunc(func() {
		holding <- true
		testbus.Eventually(t, "the pool is exhausted", func() bool { return pool.Stat().AcquiredConns() == pool.Stat().MaxConns() })
	})
	w.on("write", func(ctx context.Context, _ *instance) error {
		awaitExhaustion()
		return w.write(ctx, "SELECT 1")
	})
	require.NoError(t, b.Publish(t.Context(), changed{"1", "write"}))
	testbus.Receive(t, holding)
	callers := int(pool.Stat().MaxConns())
	answers := make(chan error, callers)
	for range callers {
		go func() { answers <- b.Execute(t.Context(), book{Trip: "1"}) }()
	}
	for range callers {
		assert.NoError(t, testbus.Receive(t, answers))
	}
	assert.Contains(t, w.awaitLog(b, "1", 2+callers).State.Log, "on write")
}

func TestATransactionWithOneSnapshotDoesNotWaitForATurnThatItCannotSeeEnd(t *testing.T) {
	w, b := startWithOuter(t, "", handlers.Isolation(sql.LevelRepeatableRead))
	holding, release, answer := make(chan bool), make(chan bool), make(chan error, 1)
	defer close(release)
	w.on("hold", func(context.Context, *instance) error { holding <- true; <-release; return nil })
	require.NoError(t, b.Publish(t.Context(), changed{"1", "hold"}))
	testbus.Receive(t, holding)
	go func() { answer <- b.Execute(t.Context(), book{Trip: "1"}) }()
	assert.ErrorIs(t, testbus.Receive(t, answer), dedup.ErrStoreUnavailable)
}
