package bus_test

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// enlisted is a transaction of the application's own.
type enlisted struct {
	outbox           durability.Outbox
	commit, rollback func() error
}

func enlistPgx(t *testing.T, db *database) enlisted {
	t.Helper()
	store := db.openPostgres(db.url)
	tx, err := store.Pool().Begin(t.Context())
	require.NoError(t, err)
	rollback := func() error { return tx.Rollback(context.Background()) }
	t.Cleanup(func() { _ = rollback() })
	return enlisted{store.Outbox(tx), func() error { return tx.Commit(t.Context()) }, rollback}
}

func enlistSQL(_ *testing.T, db *database) enlisted {
	if db.isPostgres() {
		store, tx := db.openPostgres(db.url), db.begin()
		return enlisted{store.SQLOutbox(tx), tx.Commit, tx.Rollback}
	}
	store, tx := db.openSQLite(), db.begin()
	return enlisted{store.Outbox(tx), tx.Commit, tx.Rollback}
}

func TestAnEnlistedMessageIsDeliveredOnlyIfItsTransactionCommits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		create func(*testing.T) *database
		enlist func(*testing.T, *database) enlisted
	}{
		"pgx": {newPostgres, enlistPgx}, "database/sql on postgres": {newPostgres, enlistSQL}, "sqlite": {newSQLite, enlistSQL},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var jobs journal[job]
			db := c.create(t)
			b := db.instance(handlers.Command(jobs.handle))
			awkward := `"a", {b}\ NULL`

			tx := c.enlist(t, db)
			require.NoError(t, b.Send(t.Context(), job{"rolled back"}, bus.Through(tx.outbox)))
			require.NoError(t, tx.rollback())

			tx = c.enlist(t, db)
			require.NoError(t, b.Send(t.Context(), job{awkward}, bus.Through(tx.outbox), bus.Group(awkward), bus.At(time.Now().Add(50*time.Millisecond))))
			require.NoError(t, b.Send(t.Context(), job{"next"}, bus.Through(tx.outbox), bus.Group(awkward)))
			assert.Zero(t, db.count("envelopes"))
			require.NoError(t, tx.commit())
			db.awaitNo("envelopes")
			assert.Equal(t, []job{{awkward}, {"next"}}, jobs.all())
		})
	}
}

func TestATransactionThatCommitsLateIsStillDelivered(t *testing.T) {
	t.Parallel()
	for _, group := range []string{"", "shared"} {
		var jobs journal[job]
		db := newPostgres(t)
		b := db.instance(handlers.Command(jobs.handle))
		early, late := enlistPgx(t, db), enlistPgx(t, db)
		require.NoError(t, b.Send(t.Context(), job{"late"}, bus.Through(late.outbox), bus.Group(group)))
		require.NoError(t, b.Send(t.Context(), job{"early"}, bus.Through(early.outbox), bus.Group(group)))
		require.NoError(t, early.commit())
		jobs.await(t, 1)
		require.NoError(t, late.commit())
		assert.Equal(t, []job{{"early"}, {"late"}}, jobs.await(t, 2))
	}
}

func TestNotificationsWakeOtherInstancesAndResumeAfterTheirConnectionEnds(t *testing.T) {
	t.Parallel()
	var jobs journal[job]
	db := newPostgres(t)
	named, err := url.Parse(db.url)
	require.NoError(t, err)
	query := named.Query()
	query.Set("application_name", db.schema)
	named.RawQuery = query.Encode()

	neverPolls := withQueue(bus.QueueOptions{PollInterval: time.Hour})
	neverPolls.Store = db.openPostgres(named.String())
	worker, sender := db.instanceWith(neverPolls, handlers.Command(jobs.handle)), db.instanceWith(sendOnly(), handlers.Command(jobs.handle))
	deaf := func() bool {
		checks := worker.Health(t.Context()).Checks
		return checks[len(checks)-1].Error != ""
	}
	exchange := func(times int) {
		for range times {
			handled := len(jobs.all())
			require.NoError(t, sender.Send(t.Context(), job{}))
			jobs.await(t, handled+1)
		}
	}

	exchange(3)
	testbus.Eventually(t, "health shows the loss", func() bool {
		db.exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND query LIKE 'LISTEN%'`, db.schema)
		return deaf()
	})
	assert.True(t, worker.Health(t.Context()).Ready)
	exchange(3) // the first is announced while nobody listens
	testbus.Eventually(t, "health shows the recovery", func() bool { return !deaf() })
}
