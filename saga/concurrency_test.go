package saga_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

// fleet starts a bus for each store. They share nothing but the database, as processes do.
func (w *world) fleet(options bus.Options, stores []durability.Store) (buses []*bus.Bus) {
	for _, store := range stores {
		options.Store = store
		b := testbus.New(w.T, options)
		b.Register(w.handlers(w.steps()...)...)
		require.NoError(w, b.Start(w.Context()))
		buses = append(buses, b)
	}
	return buses
}

func (w *world) awaitLog(b *bus.Bus, id string, length int) (snapshot saga.Snapshot[trip]) {
	w.Helper()
	testbus.Eventually(w, "the steps", func() bool {
		snapshot, _ = w.saga.Load(w.Context(), b, id)
		return len(snapshot.State.Log) >= length
	})
	return snapshot
}

func openPostgres(t *testing.T, url, schema string) durability.Store {
	store := must(postgres.Open(postgres.Options{URL: url, Schema: schema}))(t)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	return store
}

// sharedDatabases each return a way to open one new database again and again.
var sharedDatabases = map[string]func(*testing.T) func() durability.Store{
	"sqlite": func(t *testing.T) func() durability.Store {
		path := filepath.Join(t.TempDir(), "shared.db")
		return func() durability.Store {
			store := must(sqlite.Open(sqlite.Options{Path: path}))(t)
			t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
			return store
		}
	},
	"postgres":     postgresWith("", false),
	"pgbouncer":    postgresWith("&default_query_exec_mode=exec", true),
	"serializable": postgresWith("&default_transaction_isolation=serializable", false),
}

func postgresWith(parameters string, pooled bool) func(*testing.T) func() durability.Store {
	return func(t *testing.T) func() durability.Store {
		url, schema := testenv.PostgresSchema(t)
		if pooled {
			url = testenv.PgBouncer(t, url)
		}
		return func() durability.Store { return openPostgres(t, url+parameters, schema) }
	}
}

func TestStepsForOneInstanceFromThreeProcessesRunOneAtATimeAndSpendNoAttempt(t *testing.T) {
	t.Parallel()
	for name, database := range sharedDatabases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := database(t)
			w := newWorld(t, open())
			var inStep atomic.Int32
			want := []string{"start 0"}
			for i := range 65 {
				w.on(strconv.Itoa(i+1), func(ctx context.Context, s *instance) error {
					assert.EqualValues(t, 1, inStep.Add(1), "steps overlap")
					defer inStep.Add(-1)
					assert.Equal(t, 1, handlers.Attempt(ctx))
					s.After(time.Hour, rang{})
					time.Sleep(time.Millisecond) // room for an overlap
					return nil
				})
			}
			few := map[string]bus.QueueOptions{"default": {Concurrency: 8}} // so that each process gets its share
			buses := w.fleet(bus.Options{Queues: few, Retry: []handlers.RetryRule{{Attempts: 1}}}, []durability.Store{w.store, open(), open()})
			require.NoError(t, buses[0].Publish(t.Context(), begun{"a", "0"}))
			w.awaitLog(buses[0], "a", 1)

			var senders sync.WaitGroup
			for i := range 65 {
				b, act := buses[i%3], strconv.Itoa(i+1)
				if i < 50 {
					want = append(want, "on "+act)
					senders.Go(func() { assert.NoError(t, b.Publish(t.Context(), changed{"a", act})) })
				} else {
					want = append(want, "ask "+act)
					senders.Go(func() { assert.NoError(t, b.Execute(t.Context(), asked{"a", act})) })
				}
			}
			senders.Wait()
			assert.ElementsMatch(t, want, w.awaitLog(buses[0], "a", len(want)).State.Log)
			assert.Len(t, w.detail("a").Timers, 1)
			assert.Empty(t, w.deadLetters())
		})
	}
}

func TestATimerThatRacesFinishNeverRunsOnAnEndedInstance(t *testing.T) {
	t.Parallel()
	for name, database := range sharedDatabases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := database(t)
			w := newWorld(t, open())
			buses := w.fleet(bus.Options{}, []durability.Store{w.store, open()})
			w.on("race", func(_ context.Context, s *instance) error {
				s.After(time.Duration(len(s.ID)-1)*5*time.Millisecond, rang{})
				return nil
			})
			w.on("finish", finish)
			const trips = 40
			for i := range trips {
				require.NoError(t, buses[i%2].Publish(t.Context(), begun{strconv.Itoa(i * 5), "race"}))
				require.NoError(t, buses[1-i%2].Publish(t.Context(), changed{strconv.Itoa(i * 5), "finish"}))
			}
			testbus.Eventually(t, "an empty queue", func() bool { return len(must(w.store.QueueStats(t.Context()))(t)) == 0 })
			for i := range trips {
				ended := w.awaitLog(buses[0], strconv.Itoa(i*5), 2)
				assert.Equal(t, saga.Finished, ended.Status)
				assert.Equal(t, "on finish", ended.State.Log[len(ended.State.Log)-1])
			}
		})
	}
}

func TestASlowStepHoldsUpOnlyItsOwnInstanceAndNoConnection(t *testing.T) {
	t.Parallel()
	store := bustest.Postgres(t, testenv.PostgresURL(t))
	w := newWorld(t, store)
	entered, proceed := make(chan struct{}), make(chan struct{})
	w.on("slow", func(context.Context, *instance) error {
		close(entered)
		<-proceed
		return nil
	})
	b := w.fleet(bus.Options{Queues: map[string]bus.QueueOptions{"default": {Concurrency: 4}}}, []durability.Store{store})[0]
	require.NoError(t, b.Publish(t.Context(), begun{"a", "slow"}))
	testbus.Receive(t, entered)
	for range 8 {
		require.NoError(t, b.Publish(t.Context(), changed{"a", "1"}))
	}
	aborted := make(chan error, 1)
	require.NoError(t, b.Publish(t.Context(), begun{"b", "0"}))
	w.awaitLog(b, "b", 1)
	testbus.Eventually(t, "an idle pool", func() bool { return store.Pool().Stat().AcquiredConns() == 0 })

	go func() { aborted <- w.admin.AbortSaga(t.Context(), ref("a"), "by hand") }()
	close(proceed)
	require.NoError(t, testbus.Receive(t, aborted), "an operator waits for the turn too")
	assert.Equal(t, "start slow", w.awaitLog(b, "a", 1).State.Log[0])
}

func TestAFrozenStepLosesItsTurnAndCommitsNothing(t *testing.T) {
	t.Parallel()
	url, schema := testenv.PostgresSchema(t)
	proxy, proxied := testenv.PostgresProxy(t, url)
	w := newWorld(t, openPostgres(t, url, schema))
	entered, thawed := make(chan struct{}), make(chan struct{})
	var runs atomic.Int32
	w.on("freeze", func(context.Context, *instance) error {
		if runs.Add(1) == 1 {
			proxy.Freeze()
			close(entered)
			<-thawed
		}
		return nil
	})
	w.fleet(bus.Options{Durability: durability.Options{Lease: time.Second}}, []durability.Store{openPostgres(t, proxied, schema)})
	// This one only invokes, so the frozen one's message is still its own when it thaws: only the turn fences it.
	other := w.fleet(bus.Options{Queues: map[string]bus.QueueOptions{"default": {SendOnly: true}}}, []durability.Store{w.store})[0]
	require.NoError(t, other.Publish(t.Context(), begun{"a", "0"}))
	w.awaitLog(other, "a", 1)
	require.NoError(t, other.Publish(t.Context(), changed{"a", "freeze"}))
	testbus.Receive(t, entered)

	require.NoError(t, other.Execute(t.Context(), asked{"a", "meanwhile"}))
	close(thawed)
	proxy.Resume()
	testbus.Eventually(t, "an empty queue", func() bool { return len(must(w.store.QueueStats(t.Context()))(t)) == 0 })
	assert.Equal(t, []string{"start 0", "ask meanwhile", "on freeze"}, w.awaitLog(other, "a", 3).State.Log)
}

func TestLargeStatesPassThroughABatchOfTurns(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("grow", func(_ context.Context, s *instance) error {
			s.State.Log = append(s.State.Log, strings.Repeat(s.ID, 300_000))
			return nil
		})
		w.start()
		each := func(event func(id string) message.Message) {
			w.do(func(ctx context.Context) (err error) {
				for i := range 5 {
					err = errors.Join(err, w.bus.Publish(ctx, event(strconv.Itoa(i))))
				}
				return err
			})
		}
		each(func(id string) message.Message { return begun{id, "grow"} })
		each(func(id string) message.Message { return changed{id, "1"} })
		for i := range 5 {
			assert.True(w, slices.Equal([]string{"start grow", strings.Repeat(strconv.Itoa(i), 300_000), "on 1"}, w.load(strconv.Itoa(i)).State.Log))
		}
	})
}
