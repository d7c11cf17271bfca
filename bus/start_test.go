package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func TestStartListsEveryProblemAtOnce(t *testing.T) {
	type unnamed struct{}
	b := newBus(t, bus.Options{
		Durability: durability.Options{Lease: time.Nanosecond, StoreTimeout: -1},
		Queues:     map[string]bus.QueueOptions{"misspelt": {}},
		Schedules:  []bus.Schedule{{Name: "nightly", Cron: "at night"}},
	})
	b.Register(
		handlers.Command(ignore[job], idempotent()),
		handlers.Command(ignore[job]),
		handlers.Command(ignore[unnamed]),
		handlers.Command(ignore[charge], handlers.Transactional(), handlers.Authorize(ignore[job])),
		handlers.Event("audit", ignore[placed], handlers.Isolation(sql.LevelSerializable)),
		handlers.ServerStream(func(context.Context, order, func(string) error) error { return nil }, idempotent()))

	err := b.Start(t.Context())
	for _, problem := range []string{
		"Durability.Lease is 1ns", "Durability.StoreTimeout is negative", `queue "misspelt" has options, but nothing uses it`,
		`schedule "nightly": its expression "at night"`,
		"handler jobs.run: its policy needs deduplication, which takes both Durability.EnableMessageDeduplication and a store",
		"handler jobs.run: it is registered twice", "unnamed has no name: give it a MessageName",
		"handler cards.charge: it is transactional, but the bus has no SQL store", "handler cards.charge: its handlers.Authorize takes a",
		"handler orders.placed/audit: handlers.Isolation needs handlers.Transactional", "a stream cannot be replayed",
	} {
		require.ErrorContains(t, err, problem)
	}
	assert.False(t, b.Health(t.Context()).Live)
}

func TestEightInstancesStartAtOnceOnAnEmptyDatabase(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs counter
		buses := make([]*bus.Bus, 8)
		for i := range buses {
			buses[i] = db.newBus(bus.Options{})
			buses[i].Register(handlers.Request(runs.handle, idempotent()))
		}
		require.NoError(t, errors.Join(atOnce(len(buses), func(i int) error { return buses[i].Start(t.Context()) })...))
		for _, b := range buses {
			requireReply(t, "1", b, "k")
		}
		assert.Equal(t, 1, db.count("claims_version WHERE version_id = 1"))
	})
}

func TestClaimsGetATableOnlyOnceDeduplicationIsOn(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		off := start(t, newBus(t, bus.Options{Store: db.open()}), handlers.Command(jobs.handle))
		require.NoError(t, off.Send(t.Context(), job{}))
		jobs.await(t, 1)
		for _, table := range []string{"claims", "claims_version"} {
			_, err := db.direct.ExecContext(t.Context(), `SELECT 1 FROM `+db.table(table))
			require.ErrorContains(t, err, table)
		}

		requireReply(t, "1", db.instance(handlers.Request(new(counter).handle, idempotent())), "k")
		assert.Equal(t, 1, db.count("claims"))
	})
}

func TestASchemaFromALaterBuildIsRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		db.instance()
		for _, part := range []string{"claims", "envelopes"} {
			db.exec(`INSERT INTO ` + db.table(part+"_version") + ` (version_id, is_applied) VALUES (999, true)`)
			err := db.newBus(bus.Options{}).Start(t.Context())
			require.ErrorContains(t, err, "the "+part+" schema")
			require.ErrorContains(t, err, "version 999, which is newer than this build")
		}
	})
}

// modules returns a store's module and a bus's.
func (db *database) modules(options bus.Options) []fx.Option {
	options.Durability.EnableMessageDeduplication = true
	options.Telemetry.Logger = slog.New(slog.DiscardHandler)
	store := sqlite.Module(sqlite.Options{Path: db.path})
	if db.isPostgres() {
		store = postgres.Module(postgres.Options{URL: db.url, Schema: db.schema})
	}
	return []fx.Option{fx.NopLogger, store, bus.Module(options)}
}

// It looks at every goroutine, so it runs alone.
func TestALaterStartHookThatFailsLeavesNothingRunning(t *testing.T) {
	for name, create := range databases {
		t.Run(name, func(t *testing.T) {
			db := create(t)
			before := goleak.IgnoreCurrent()
			var b *bus.Bus
			app := fx.New(append(db.modules(bus.Options{}), handlers.Supply(handlers.Command(ignore[job])), fx.Populate(&b),
				fx.Invoke(func(lifecycle fx.Lifecycle) { lifecycle.Append(fx.StartHook(func() error { return errBoom })) }))...)
			require.ErrorIs(t, app.Start(t.Context()), errBoom)
			assert.False(t, b.Health(t.Context()).Live)
			goleak.VerifyNone(t, before)
		})
	}
}

// It looks at every goroutine, so it runs alone.
func TestAStartThatTimesOutLeavesNothingRunning(t *testing.T) {
	for name, create := range databases {
		t.Run(name, func(t *testing.T) {
			db := create(t)
			before := goleak.IgnoreCurrent()
			var b *bus.Bus
			starting, timeOut := context.WithCancel(t.Context())
			defer timeOut()
			slow := fx.StartHook(func(ctx context.Context) error {
				timeOut()
				return ctx.Err()
			})
			app := fx.New(append(db.modules(bus.Options{}), handlers.Supply(handlers.Command(ignore[job])), fx.Populate(&b),
				fx.Invoke(func(lifecycle fx.Lifecycle) { lifecycle.Append(slow) }))...)
			require.ErrorIs(t, app.Start(starting), context.Canceled)
			testbus.Eventually(t, "the end of every goroutine", func() bool { return goleak.Find(before) == nil })
			assert.False(t, b.Health(t.Context()).Live)
		})
	}
}

func TestWorkersAndTheSweeperOutliveTheContextOfTheStart(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			jobs journal[job]
			b    *bus.Bus
		)
		app := fx.New(append(db.modules(bus.Options{Durability: durability.Options{SweepInterval: 20 * time.Millisecond}}),
			handlers.Supply(handlers.Command(jobs.handle, idempotent(dedup.Window(time.Millisecond)))), fx.Populate(&b))...)
		starting, timeOut := context.WithCancel(t.Context())
		defer timeOut()
		require.NoError(t, app.Start(starting))
		defer func() { assert.NoError(t, app.Stop(t.Context())) }()
		timeOut()

		require.NoError(t, b.Send(t.Context(), job{}, bus.Key("k")))
		jobs.await(t, 1)
		db.awaitNo("claims")
	})
}

func TestTheOrderOfModulesChangesNothing(t *testing.T) {
	t.Parallel()
	db, random := newPostgres(t), rand.New(rand.NewPCG(1, 1))
	manifests := map[string]bool{}
	for range 50 {
		var (
			steps journal[string]
			b     *bus.Bus
		)
		step := func(name string) handlers.Middleware {
			return func(next handlers.Func) handlers.Func {
				return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
					steps.add(name)
					return next(ctx, msg)
				}
			}
		}
		modules := append(db.modules(bus.Options{Middleware: []handlers.Middleware{step("first"), step("second")}}),
			fx.Populate(&b),
			fx.Module("audit", handlers.Supply(handlers.Event("audit", ignore[placed]))),
			handlers.Supply(handlers.Event("mail", ignore[placed])),
			handlers.Provide(func(*bus.Bus) handlers.Set {
				return handlers.Set{handlers.Command(func(context.Context, job) error { return errBoom }, handlers.Use(step("own")), idempotent(),
					handlers.Authorize(func(context.Context, job) error {
						steps.add("authorized")
						assert.Zero(t, db.count("claims"))
						return nil
					}))}
			}))
		random.Shuffle(len(modules), func(i, j int) { modules[i], modules[j] = modules[j], modules[i] })

		app := fx.New(modules...)
		require.NoError(t, app.Start(t.Context()))
		err := b.Execute(t.Context(), job{}, bus.Key("k"))
		require.NoError(t, app.Stop(t.Context()))
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, []string{"authorized", "first", "second", "own"}, steps.all())
		var names []string
		for _, operation := range b.Manifest().Operations {
			names = append(names, operation.Name)
		}
		manifests[strings.Join(names, " ")] = true
	}
	assert.Equal(t, map[string]bool{"jobs.run orders.placed/audit orders.placed/mail": true}, manifests)
}
