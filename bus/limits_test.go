package bus_test

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/manifest"
)

// sendJobs stores jobs named from "0" on in one commit.
func (db *database) sendJobs(b *bus.Bus, count int, options ...bus.SendOption) {
	db.t.Helper()
	tx := db.begin()
	options = append(options, db.through(tx))
	for i := range count {
		require.NoError(db.t, b.Send(db.t.Context(), job{strconv.Itoa(i)}, options...))
	}
	require.NoError(db.t, tx.Commit())
}

// fetchCounter counts the limited fetches that reach a store.
type fetchCounter struct {
	durability.Store
	fetches *atomic.Int64
}

func (c fetchCounter) Unwrap() durability.Store { return c.Store }

func (c fetchCounter) FetchLimited(ctx context.Context, s durability.Selection, l durability.Limits) (durability.LimitedFetch, error) {
	c.fetches.Add(1)
	return c.Store.(durability.LimitedFetcher).FetchLimited(ctx, s, l)
}

func TestARateHoldsAcrossInstancesWithoutSpinning(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		const total = 250
		var (
			starts  journal[time.Time]
			fetches atomic.Int64
			b       *bus.Bus
		)
		rate := bus.Rate{Count: 100, Per: time.Second}
		for range 3 {
			options := defaultQueue(bus.QueueOptions{Rate: rate, PollInterval: 200 * time.Millisecond})
			options.Store = fetchCounter{db.open(), &fetches}
			b = db.instanceWith(options, handlers.Command(func(ctx context.Context, j job) error {
				starts.add(time.Now())
				if len(j.Name) == 1 && handlers.Attempt(ctx) == 1 {
					return errBoom
				}
				return nil
			}, attempts(2)))
		}
		began := time.Now()
		fetches.Store(0)
		db.sendJobs(b, total-10) // ten of them run twice

		// A busy machine can only delay a start, so each is held to the earliest time that the rate allows.
		times := starts.await(t, total)
		slices.SortFunc(times, time.Time.Compare)
		for i, at := range times {
			require.GreaterOrEqual(t, at.Sub(began), time.Duration(i+1-rate.Count/2)*rate.Per/100, "start %d", i)
		}
		assert.Less(t, float64(fetches.Load()), 30+3*20*time.Since(began).Seconds())
	})
}

func TestMessagesThatNeverStartSpendNoRate(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var handled journal[job]
		b := db.instanceWith(defaultQueue(bus.QueueOptions{Rate: bus.Rate{Count: 4, Per: time.Hour}}), handlers.Command(handled.handle))
		db.sendJobs(b, 20, bus.ExpireAt(time.Now().Add(-time.Second)))
		require.NoError(t, b.Send(t.Context(), job{"wanted"}))
		assert.Equal(t, []job{{"wanted"}}, handled.await(t, 1))
	})
}

func TestGlobalConcurrencyHoldsAcrossInstances(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			running atomic.Int64
			seen    journal[int64]
			b       *bus.Bus
		)
		g := newGate(t)
		for range 3 {
			b = db.instanceWith(defaultQueue(bus.QueueOptions{GlobalConcurrency: 4}), handlers.Command(func(context.Context, job) error {
				seen.add(running.Add(1))
				defer running.Add(-1)
				g.pass()
				return nil
			}))
		}
		db.sendJobs(b, 80)
		seen.await(t, 4)
		g.open()
		assert.EqualValues(t, 4, slices.Max(seen.await(t, 80)))
	})
}

// forgetfulDecorator has its store's optional interfaces.
type forgetfulDecorator struct{ forgetful }

func (f forgetfulDecorator) Unwrap() durability.Store { return f.Store }

func TestTheSlotsOfAFrozenInstanceComeBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		limited, g := defaultQueue(bus.QueueOptions{GlobalConcurrency: 4, Concurrency: 4, MaxCrashes: 1000}), newGate(t)
		frozen := db.frozen()
		frozen.Store, frozen.Queues = forgetfulDecorator{forgetful{db.open()}}, limited.Queues
		write := func(ctx context.Context, j job) error { return db.write(ctx, j.Name) }
		db.sendJobs(db.instanceWith(frozen, handlers.Command(func(ctx context.Context, j job) error {
			g.pass()
			return write(context.WithoutCancel(ctx), j)
		}, handlers.Transactional())), 20)
		for range 4 {
			receive(t, g.entered)
		}
		for range 2 {
			db.instanceWith(limited, handlers.Command(write, handlers.Transactional()))
		}
		db.awaitNo("envelopes")
		g.open()
		assert.Len(t, db.effects(), 20)
	})
}

func TestAnAdoptedQueueKeepsItsLimits(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		grace := durability.Options{HandlerGrace: time.Second}
		old := db.instanceWith(bus.Options{Durability: grace, Queues: map[string]bus.QueueOptions{"old": {Rate: bus.Rate{Count: 4, Per: time.Hour}}}},
			handlers.Command(ignore[job], handlers.Queue("old")))
		db.sendJobs(old, 10, bus.Delay(time.Hour))
		store := db.open()
		var (
			handled journal[job]
			fetches atomic.Int64
		)
		db.instanceWith(bus.Options{Store: fetchCounter{store, &fetches}, Durability: grace}, handlers.Command(handled.handle))
		require.NoError(t, stop(old, patience))
		_, err := store.RunScheduled(t.Context())
		require.NoError(t, err)

		testbus.Eventually(t, "the burst is handled", func() bool { return db.count("envelopes") <= 8 })
		assert.Positive(t, fetches.Load())
		assert.Len(t, handled.all(), 2)
	})
}

// gauges returns a meter for options, and a way to read a gauge's value for each state of the default queue.
func gauges(t *testing.T, options *bus.Options) (read func(name string) map[string]float64) {
	reader := sdkmetric.NewManualReader()
	options.Telemetry.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	return func(name string) map[string]float64 {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		values := map[string]float64{}
		for _, scope := range collected.ScopeMetrics {
			for _, m := range scope.Metrics {
				gauge, _ := m.Data.(metricdata.Gauge[float64])
				for _, point := range gauge.DataPoints {
					queue, _ := point.Attributes.Value("gulo.queue")
					if state, _ := point.Attributes.Value("gulo.state"); m.Name == name && queue.AsString() == "default" {
						values[state.AsString()] = point.Value
					}
				}
			}
		}
		return values
	}
}

func TestTheManifestAndMetricsShowLimits(t *testing.T) {
	t.Parallel()
	options := defaultQueue(bus.QueueOptions{Rate: bus.Rate{Count: 30, Per: time.Minute}, GlobalConcurrency: 4})
	read := gauges(t, &options)
	b := newSQLite(t).instanceWith(options, handlers.Command(ignore[job]))
	assert.Equal(t, []manifest.Queue{{
		Name: "default", Durable: true, Concurrency: 100, GlobalConcurrency: 4, Rate: manifest.Rate{Count: 30, Per: manifest.Duration(time.Minute)},
	}}, b.Manifest().Queues)
	testbus.Eventually(t, "the rate shows", func() bool { return read("gulo.queue.rate_limit")[""] == 0.5 })
	assert.Equal(t, map[string]float64{"": 4}, read("gulo.queue.concurrency_limit"))
}

func TestBadLimitsAreRefusedByName(t *testing.T) {
	t.Parallel()
	store, rate := newSQLite(t).open(), bus.Rate{Count: 1, Per: time.Second}
	for _, c := range []struct {
		store   durability.Store
		options bus.QueueOptions
		want    string
	}{
		{store, bus.QueueOptions{Rate: bus.Rate{Count: -1, Per: time.Second}}, "a Rate of -1 per 1s"},
		{store, bus.QueueOptions{Rate: bus.Rate{Count: 5}}, "a Rate of 5 per 0s"},
		{store, bus.QueueOptions{Rate: bus.Rate{Per: time.Second}}, "a Rate of 0 per 1s"},
		{nil, bus.QueueOptions{Breaker: bus.Breaker{Failures: 3}}, "a Breaker of 3 failures and a pause of 0s"},
		{nil, bus.QueueOptions{Breaker: bus.Breaker{Failures: -1, Pause: time.Second}}, "a Breaker of -1 failures"},
		{store, bus.QueueOptions{GlobalConcurrency: -1}, "negative GlobalConcurrency"},
		{store, bus.QueueOptions{Rate: rate, InMemory: true}, "InMemory, where a Rate"},
		{nil, bus.QueueOptions{GlobalConcurrency: 1}, "its GlobalConcurrency needs a store"},
		{plainStore{store}, bus.QueueOptions{Rate: rate}, "its Rate needs a store that is a durability.LimitedFetcher"},
	} {
		options := defaultQueue(c.options)
		options.Store = c.store
		assert.ErrorContains(t, startError(t, options, handlers.Command(ignore[job])), c.want)
	}
}

func (db *database) through(tx *sql.Tx) bus.SendOption {
	if db.isPostgres() {
		return bus.Through(db.openPostgres(db.url).SQLOutbox(tx))
	}
	return bus.Through(db.openSQLite().Outbox(tx))
}

// openAtFormat1 returns a store that finds only the first release's version of its tables, and may not migrate them.
func (db *database) openAtFormat1() durability.Store {
	migrating := db.open()
	require.NoError(db.t, migrating.PrepareEnvelopes(db.t.Context()))
	require.NoError(db.t, migrating.PrepareClaims(db.t.Context()))
	db.exec(`DELETE FROM ` + db.table("envelopes_migrations"))
	if db.isPostgres() {
		store, err := postgres.Open(postgres.Options{URL: db.url, Schema: db.schema, DisableMigrations: true})
		require.NoError(db.t, err)
		db.t.Cleanup(func() { assert.NoError(db.t, store.Close(context.Background())) })
		return store
	}
	store, err := sqlite.Open(sqlite.Options{Path: db.path, DisableMigrations: true})
	require.NoError(db.t, err)
	db.t.Cleanup(func() { assert.NoError(db.t, store.Close(context.Background())) })
	return store
}

func TestLimitsAreRefusedOnAnOldSchema(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		options := defaultQueue(bus.QueueOptions{GlobalConcurrency: 1})
		options.Store = db.openAtFormat1()
		err := startError(t, options, handlers.Command(ignore[job]))
		require.ErrorIs(t, err, durability.ErrNeedsMigration)
		assert.ErrorContains(t, err, "GlobalConcurrency")
	})
}
