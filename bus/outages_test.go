package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"strconv"
	"strings"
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
)

// impatient gives up on a store soon, so tests that use it retry even when all is well.
var impatient = durability.Options{StoreTimeout: 500 * time.Millisecond, TransactionWait: 500 * time.Millisecond}

func TestNoHandlerRunsWhileTheStoreIsAway(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs counter
		store, takeAway := db.openFragile()
		b := db.instanceWith(bus.Options{Store: store, Durability: impatient}, handlers.Request(runs.handle, idempotent(dedup.AtMostOnce())))

		restore := takeAway()
		for _, err := range atOnce(20, func(i int) error { _, err := place(t.Context(), b, strconv.Itoa(i/2)); return err }) {
			require.ErrorIs(t, err, dedup.ErrStoreUnavailable)
		}
		require.Zero(t, runs.Load())
		restore()
		require.NoError(t, errors.Join(atOnce(20, func(i int) error { _, err := placeRetried(t.Context(), b, strconv.Itoa(i/2)); return err })...))
		assert.EqualValues(t, 10, runs.Load())
	})
}

func TestASuccessThatFindsTheStoreAwayIsCompletedLater(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		h := handlers.Request(func(context.Context, order) (string, error) { g.pass(); return "done", nil }, idempotent())
		store, takeAway := db.openFragile()
		a, b := db.instanceWith(bus.Options{Store: store, Durability: impatient}, h), db.instance(h)
		first := inBackground(func() error { _, err := placeRetried(t.Context(), a, "k"); return err })
		receive(t, g.entered)

		restore := takeAway()
		g.open()
		require.NoError(t, receive(t, first))
		for _, instance := range []*bus.Bus{a, b} {
			_, err := place(t.Context(), instance, "k")
			require.ErrorIs(t, err, dedup.ErrInFlight)
		}
		stopped := inBackground(func() error { return stop(a, patience) })
		restore()
		require.NoError(t, receive(t, stopped))
		reply, err := place(t.Context(), b, "k")
		require.NoError(t, err, "the stop did not drain the completion")
		assert.Equal(t, "done", reply)
		assert.Empty(t, g.entered)
	})
}

// watched counts the transactions that could not begin.
type watched struct {
	durability.Store
	refused atomic.Int64
}

func (w *watched) Begin(ctx context.Context, level sql.IsolationLevel) (durability.Tx, error) {
	tx, err := w.Store.Begin(ctx, level)
	if err != nil {
		w.refused.Add(1)
	}
	return tx, err
}

func TestASuccessWithSendsWaitsForAStoreThatIsBrieflyAway(t *testing.T) {
	for name, claimsApart := range map[string]bool{"claims in that store": false, "claims in another": true} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				var jobs journal[job]
				g := newGate(t)
				fragile, takeAway := db.openFragile()
				store := &watched{Store: fragile}
				options := bus.Options{Store: store, Durability: impatient}
				if claimsApart {
					options.ClaimStore = newSQLite(t).open()
				}
				b := db.newBus(options)
				start(t, b, handlers.Command(jobs.handle), handlers.Request(func(ctx context.Context, _ order) (string, error) {
					g.pass()
					return "done", b.Send(ctx, job{})
				}, idempotent()))
				first := inBackground(func() error { _, err := placeRetried(t.Context(), b, "k"); return err })
				receive(t, g.entered)

				restore := takeAway()
				g.open()
				testbus.Eventually(t, "a wait for the store", func() bool { return store.refused.Load() >= 2 || len(g.entered) > 0 })
				restore()
				require.NoError(t, receive(t, first))
				db.awaitNo("envelopes")
				assert.Len(t, jobs.all(), 1)
				assert.Zero(t, len(g.entered), "the handler ran again")
			})
		})
	}
}

func TestAStoreThatIsAwayCostsAMessageNoAttempt(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		fragile, takeAway := db.openFragile()
		store := &watched{Store: fragile}
		once := handlers.Retry(handlers.RetryRule{Attempts: 1})
		set := handlers.Set{
			handlers.Event("yet to begin", func(ctx context.Context, _ placed) error { g.pass(); return db.write(ctx, "a") }, once, handlers.Transactional()),
			handlers.Event("plain", func(context.Context, placed) error { g.pass(); return nil }, once),
		}
		want := []string{"a"}
		if db.isPostgres() {
			want = append(want, "b", "c", "d")
			set = append(set,
				handlers.Event("between statements", func(ctx context.Context, _ placed) error {
					err := db.write(ctx, "b")
					g.pass()
					return errors.Join(err, db.write(ctx, "c"))
				}, once, handlers.Transactional()),
				handlers.Event("about to commit", func(ctx context.Context, _ placed) error {
					defer g.pass()
					return db.write(ctx, "d")
				}, once, handlers.Transactional()))
		}
		options := impatient
		options.Lease = 3 * time.Second
		db.instanceWith(bus.Options{Store: store, Durability: options}, set...)
		sender := db.instanceWith(withQueue(bus.QueueOptions{SendOnly: true}), set...)
		require.NoError(t, sender.Publish(t.Context(), placed{}))
		for range set {
			receive(t, g.entered)
		}

		restore := takeAway()
		g.open()
		testbus.Eventually(t, "a transaction that cannot begin", func() bool { return store.refused.Load() > 0 })
		restore()
		db.awaitNo("envelopes")
		assert.Equal(t, want, db.effects())
		assert.Zero(t, db.count("dead_letters"))
	})
}

func TestRunningOutOfTimeWhileWaitingForATransactionCostsNoAttempt(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		var freeze func() (thaw func())
		store := &watched{}
		if db.isPostgres() {
			frozen, proxy := db.openThroughProxy()
			store.Store, freeze = frozen, func() func() { proxy.Freeze(); return proxy.Resume }
		} else {
			store.Store, freeze = db.openFragile()
		}
		b := db.instanceWith(bus.Options{Store: store, Durability: durability.Options{Lease: 3 * time.Second}},
			handlers.Command(func(ctx context.Context, _ job) error {
				if g.opened.Err() == nil {
					g.pass()
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, 300*time.Millisecond)
					defer cancel()
				}
				return db.write(ctx, "effect")
			}, handlers.Transactional(), handlers.Retry(handlers.RetryRule{Attempts: 1})))
		require.NoError(t, b.Send(t.Context(), job{}))
		receive(t, g.entered)

		thaw := freeze()
		g.open()
		testbus.Eventually(t, "a transaction that cannot begin", func() bool { return store.refused.Load() > 0 })
		thaw()
		db.awaitNo("envelopes")
		assert.Equal(t, []string{"effect"}, db.effects())
	})
}

// Canceling a statement closes its connection, which must not pass for an outage: the message would be tried for ever.
func TestAStatementThatItsHandlerGivesUpOnCostsAnAttempt(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	b := db.instance(handlers.Command(func(ctx context.Context, _ job) error {
		tx, err := postgres.Tx(ctx)
		if err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err = tx.Exec(limited, `SELECT pg_sleep(2)`)
		return err
	}, handlers.Transactional(), handlers.Retry(handlers.RetryRule{Attempts: 1})))

	err := b.Execute(t.Context(), job{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, dedup.ErrStoreUnavailable)
	require.NoError(t, b.Send(t.Context(), job{}))
	db.awaitNo("envelopes")
	assert.Equal(t, 1, db.count("dead_letters"))
}

func TestALockedKeyHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	var runs counter
	b := db.instanceWith(bus.Options{Durability: durability.Options{StoreTimeout: time.Hour}}, handlers.Request(runs.handle, idempotent()))
	requireReply(t, "1", b, "expired")
	requireReply(t, "2", b, "done")
	requireReply(t, "3", b, "deleted")
	db.exec(`UPDATE ` + db.table("claims") + ` SET expires_at = '2000-01-01' WHERE client_key <> 'done'`)
	lock := db.begin()
	_, err := lock.ExecContext(t.Context(), `SELECT FROM `+db.table("claims")+` FOR UPDATE; DELETE FROM `+db.table("claims")+` WHERE client_key = 'deleted'`)
	require.NoError(t, err)

	held := inBackground(func() error {
		return errors.Join(atOnce(10, func(i int) error {
			_, err := placeRetried(t.Context(), b, []string{"expired", "deleted"}[i%2])
			return err
		})...)
	})
	requireReply(t, "2", b, "done")
	others := inBackground(func() error {
		return errors.Join(atOnce(200, func(i int) error { _, err := place(t.Context(), b, strconv.Itoa(i)); return err })...)
	})
	require.NoError(t, receive(t, others))
	assert.EqualValues(t, 203, runs.Load())
	require.NoError(t, lock.Commit())
	require.NoError(t, receive(t, held))
	assert.EqualValues(t, 205, runs.Load())
}

func TestTenThousandCallersOnAFrozenStoreAreRefusedAndThenServed(t *testing.T) {
	const callers, room = 10_000, 1000
	db := newPostgres(t)
	store, proxy := db.openThroughProxy()
	var runs counter
	b := db.instanceWith(bus.Options{Store: store, Durability: durability.Options{StoreTimeout: 2 * time.Second, MaxWaitingCalls: room, Lease: 5 * time.Second}},
		handlers.Request(runs.handle, idempotent()))
	requireReply(t, "1", b, "before")
	goroutines := runtime.NumGoroutine()

	proxy.Freeze()
	turnedAway := 0
	for _, err := range atOnce(callers, func(i int) error { _, err := place(t.Context(), b, strconv.Itoa(i)); return err }) {
		require.ErrorIs(t, err, dedup.ErrStoreUnavailable)
		if strings.Contains(err.Error(), "too many calls") {
			turnedAway++
		}
	}
	assert.Greater(t, turnedAway, callers/2)
	assert.EqualValues(t, 1, runs.Load())
	testbus.Eventually(t, "no goroutine is left for each caller", func() bool { return runtime.NumGoroutine() < goroutines+100 })

	proxy.Resume()
	require.NoError(t, errors.Join(atOnce(200, func(i int) (err error) {
		for ; i < callers && err == nil; i += 200 {
			_, err = placeRetried(t.Context(), b, strconv.Itoa(i))
		}
		return err
	})...))
	assert.EqualValues(t, 1+callers, runs.Load())
}
