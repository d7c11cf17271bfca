package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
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
)

var isolationLevels = []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}

func TestSlowHandlersKeepTheirClaimsAndMessagesAndCommitAtEveryLevel(t *testing.T) {
	const lease = 2 * time.Second
	onEachStore(t, func(t *testing.T, db *database) {
		var runs atomic.Int64
		g := newGate(t)
		slow := func(ctx context.Context, name string) error {
			runs.Add(1)
			err := db.write(ctx, name)
			g.pass()
			return errors.Join(err, context.Cause(ctx))
		}
		levels := isolationLevels
		if !db.isPostgres() {
			levels = levels[:1] // there is one level, and one writer
		}
		// Each level has a job of its own, and they share the time that this takes.
		options := bus.Options{Durability: durability.Options{Lease: lease}}
		var (
			calls []<-chan error
			want  []string
			b     *bus.Bus
		)
		instances := make([]*bus.Bus, len(levels)+1)
		for i := range instances {
			instances[i] = db.instanceWith(options,
				handlers.Command(func(ctx context.Context, j job) error { return slow(ctx, j.Name) },
					idempotent(), handlers.Transactional(), handlers.Isolation(levels[i%len(levels)])),
				handlers.Command(func(ctx context.Context, _ charge) error { return slow(ctx, "queued") },
					handlers.Transactional(), handlers.Isolation(sql.LevelRepeatableRead)))
			b = instances[i]
		}
		for i, level := range levels {
			want = append(want, level.String())
			calls = append(calls, inBackground(func() error { return instances[i].Execute(t.Context(), job{level.String()}, bus.Key("k")) }))
			receive(t, g.entered)
		}
		if db.isPostgres() {
			want = append(want, "queued")
			require.NoError(t, b.Send(t.Context(), charge{}))
			receive(t, g.entered)
		}

		for until := time.Now().Add(2 * lease); time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
			for _, level := range levels {
				require.ErrorIs(t, b.Execute(t.Context(), job{level.String()}, bus.Key("k")), dedup.ErrInFlight)
			}
		}
		g.open()
		for i, call := range calls {
			require.NoError(t, receive(t, call))
			require.NoError(t, b.Execute(t.Context(), job{levels[i].String()}, bus.Key("k")))
		}
		db.awaitNo("envelopes")
		assert.ElementsMatch(t, want, db.effects())
		assert.EqualValues(t, len(want), runs.Load())
	})
}

func TestAFrozenOwnerThatWakesCommitsNothingAndReleasesNothing(t *testing.T) {
	for _, ending := range []error{nil, errBoom} {
		for _, successorIsDone := range []bool{true, false} {
			t.Run(fmt.Sprintf("it returns %v, and its successor is done is %t", ending, successorIsDone), func(t *testing.T) {
				onEachStore(t, func(t *testing.T, db *database) { wakeFrozenOwner(t, db, ending, successorIsDone) })
			})
		}
	}
}

func wakeFrozenOwner(t *testing.T, db *database, ending error, successorIsDone bool) {
	t.Helper()
	var downstream journal[string]
	frozen, successor := newGate(t), newGate(t)
	a := db.instanceWith(db.frozen(), handlers.Request(func(ctx context.Context, _ order) (string, error) {
		downstream.add(dedup.DownstreamKey(ctx, "charge"))
		<-ctx.Done()
		assert.ErrorIs(t, context.Cause(ctx), dedup.ErrClaimLost)
		frozen.pass()
		return "A", errors.Join(db.write(context.WithoutCancel(ctx), "A"), ending)
	}, idempotent(), handlers.Transactional()))
	b := db.instance(handlers.Request(func(ctx context.Context, _ order) (string, error) {
		downstream.add(dedup.DownstreamKey(ctx, "charge"))
		successor.pass()
		return "B", db.write(ctx, "B")
	}, idempotent(), handlers.Transactional()))

	first := inBackground(func() error { _, err := placeRetriedUntilItRuns(t.Context(), a, &downstream); return err })
	receive(t, frozen.entered)
	_, err := place(t.Context(), a, "k")
	require.ErrorIs(t, err, dedup.ErrInFlight, "a process took over its own work")

	retries := inBackground(func() error {
		return errors.Join(atOnce(20, func(int) error { _, err := placeRetried(t.Context(), b, "k"); return err })...)
	})
	receive(t, successor.entered)
	if successorIsDone {
		successor.open()
		db.awaitNo("claims WHERE state = 1")
	}
	frozen.open()
	require.ErrorIs(t, receive(t, first), dedup.ErrInFlight)
	require.Equal(t, 1, db.count("claims"))
	successor.open()
	require.NoError(t, receive(t, retries))

	requireReply(t, "B", a, "k")
	assert.Equal(t, []string{"B"}, db.effects())
	keys := downstream.all()
	require.Len(t, keys, 2)
	assert.Equal(t, keys[0], keys[1])
}

// placeRetriedUntilItRuns allows for a claim that takes longer than its short lease to be granted.
func placeRetriedUntilItRuns(ctx context.Context, b *bus.Bus, runs *journal[string]) (string, error) {
	for {
		if reply, err := place(ctx, b, "k"); len(runs.all()) > 0 || !passing(err) {
			return reply, err
		}
	}
}

func TestAnOwnerFrozenWithinItsTransactionCannotCommitAtAnyLevel(t *testing.T) {
	t.Parallel()
	for _, level := range isolationLevels {
		t.Run(level.String(), func(t *testing.T) {
			t.Parallel()
			db, g := newPostgres(t), newGate(t)
			store, proxy := db.openThroughProxy()
			a := db.instanceWith(bus.Options{Store: store, Durability: durability.Options{Lease: time.Second, StoreTimeout: patience}},
				handlers.Request(func(ctx context.Context, _ order) (string, error) {
					err := db.write(ctx, "A")
					g.pass()
					return "A", err
				}, idempotent(), handlers.Transactional(), handlers.Isolation(level)))
			b := db.instance(handlers.Request(func(ctx context.Context, _ order) (string, error) { return "B", db.write(ctx, "B") },
				idempotent(), handlers.Transactional()))

			first := inBackground(func() error { _, err := place(t.Context(), a, "k"); return err })
			receive(t, g.entered)
			proxy.Freeze()
			g.open() // so that its COMMIT is on the way
			requireReply(t, "B", b, "k")
			proxy.Resume()

			require.ErrorIs(t, receive(t, first), dedup.ErrInFlight)
			requireReply(t, "B", a, "k")
			assert.Equal(t, []string{"B"}, db.effects())
		})
	}
}

func TestTheRowsThatAFrozenOwnerHasLockedAreFreedForItsSuccessor(t *testing.T) {
	t.Parallel()
	db, g := newPostgres(t), newGate(t)
	db.exec(`CREATE UNIQUE INDEX ON ` + db.table("effects") + ` (name)`)
	store, err := postgres.Open(postgres.Options{URL: db.url, Schema: db.schema, IdleTransactionTimeout: 2 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	var runs journal[string]
	a := db.instanceWith(bus.Options{Store: forgetful{store}, Durability: durability.Options{Lease: shortLease}},
		handlers.Request(func(ctx context.Context, _ order) (string, error) {
			runs.add("run")
			defer g.pass()
			return "A", db.write(context.WithoutCancel(ctx), "unique")
		}, idempotent(), handlers.Transactional()))
	b := db.instance(handlers.Request(func(ctx context.Context, _ order) (string, error) { return "B", db.write(ctx, "unique") },
		idempotent(), handlers.Transactional(), handlers.Timeout(patience)))

	first := inBackground(func() error { _, err := placeRetriedUntilItRuns(t.Context(), a, &runs); return err })
	receive(t, g.entered)
	requireReply(t, "B", b, "k")
	g.open()
	require.ErrorIs(t, receive(t, first), dedup.ErrInFlight)
	requireReply(t, "B", a, "k")
}

func TestRetriesOnManyInstancesRaceForALapsedClaimAndOneWins(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			runs   counter
			frozen journal[string]
		)
		g := newGate(t)
		a := db.instanceWith(db.frozen(), handlers.Request(func(context.Context, order) (string, error) {
			frozen.add("run")
			g.pass()
			return "late", nil
		}, idempotent()))
		others := make([]*bus.Bus, 4)
		for i := range others {
			others[i] = db.instance(handlers.Request(runs.handle, idempotent()))
		}
		first := inBackground(func() error { _, err := placeRetriedUntilItRuns(t.Context(), a, &frozen); return err })
		receive(t, g.entered)

		require.NoError(t, errors.Join(atOnce(20, func(i int) error { _, err := placeRetried(t.Context(), others[i%4], "k"); return err })...))
		g.open()
		require.NoError(t, receive(t, first))
		requireReply(t, "1", a, "k")
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestALapsedAtMostOnceClaimIsUnknownUntilItsOwnerFinishes(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs journal[string]
		g := newGate(t)
		h := handlers.Request(func(context.Context, order) (string, error) {
			runs.add("run")
			g.pass()
			return "late", nil
		}, idempotent(dedup.AtMostOnce()))
		a, b := db.instanceWith(db.frozen(), h), db.instance(h)
		first := inBackground(func() error { _, err := placeRetriedUntilItRuns(t.Context(), a, &runs); return err })
		receive(t, g.entered)

		_, err := placeRetried(t.Context(), b, "k")
		require.ErrorIs(t, err, dedup.ErrOutcomeUnknown)
		g.open()
		require.NoError(t, receive(t, first))
		requireReply(t, "late", b, "k")
		assert.Len(t, runs.all(), 1)
	})
}

func TestAFrozenWorkerCannotCommitAMessageThatHasMovedOn(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		a := db.instanceWith(db.frozen(), handlers.Command(func(ctx context.Context, _ job) error {
			g.pass()
			return db.write(context.WithoutCancel(ctx), "A")
		}, handlers.Transactional()))
		require.NoError(t, a.Send(t.Context(), job{}))
		receive(t, g.entered)

		db.instance(handlers.Command(func(ctx context.Context, _ job) error { return db.write(ctx, "B") }, handlers.Transactional()))
		db.awaitNo("envelopes")
		g.open()
		require.NoError(t, stop(a, patience))
		assert.Equal(t, []string{"B"}, db.effects())
	})
}

func TestStopKeepsTheClaimOfAHandlerThatIgnoresItsContext(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		h := handlers.Request(func(context.Context, order) (string, error) { g.pass(); return "late", nil }, idempotent())
		a, b := db.instance(h), db.instance(h)
		first := inBackground(func() error { _, err := place(t.Context(), a, "k"); return err })
		receive(t, g.entered)

		require.ErrorContains(t, stop(a, 100*time.Millisecond), "1 calls still running")
		_, err := place(t.Context(), b, "k")
		require.ErrorIs(t, err, dedup.ErrInFlight)
		g.open()
		require.NoError(t, receive(t, first))
		requireReply(t, "late", b, "k")
		assert.Empty(t, g.entered)
	})
}
