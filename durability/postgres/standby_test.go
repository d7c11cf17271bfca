package postgres_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// awaitWaitingCommit returns once a commit that wrote to table waits for the standby, and a function that cancels such waits.
func awaitWaitingCommit(t *testing.T, server *servers.Postgres, table string) (cancel func()) {
	t.Helper()
	const waiting = ` FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
	operator := operatorSession(t, server.URL())
	writers := `SELECT count(*)` + waiting + ` AND pid IN (SELECT pid FROM pg_locks WHERE relation = '` + table + `'::regclass)`
	require.Eventually(t, func() bool { return numberFrom(t, operator, writers) > 0 }, generousWait, checkEvery)
	return func() { runSQL(t, operator, `SELECT pg_cancel_backend(pid)`+waiting) }
}

// followSwitchover leaves the store's idle connections on the new primary.
func followSwitchover(t *testing.T, pair *servers.PostgresPair, store *postgres.Store) {
	t.Helper()
	require.NoError(t, pair.Switchover(t.Context()))
	operator := operatorSession(t, pair.Primary.URL())
	require.Eventually(t, func() bool {
		return store.Ping(t.Context()) == nil &&
			numberFrom(t, operator, `SELECT count(*) FROM pg_stat_activity WHERE query = 'ROLLBACK'`) > 0
	}, generousWait, checkEvery)
}

func TestANewPrimaryDoesNotVouchForAReplyThatWasReadFromTheOldOne(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t, "fsync=off")
	toOld := testenv.Proxy(t, pair.Primary.Addr())
	store := storeWithTables(t, postgres.Options{URL: strings.Replace(pair.URL(), pair.Primary.Addr(), toOld.Addr(), 1)})
	claim := newClaim(1)
	repeat := claim
	repeat.Token++
	write(t, store, claim)
	write(t, store, repeat) // after which the store reads before it inserts

	require.NoError(t, pair.StopReplication(t.Context()))
	settled := inBackground(func() error {
		_, err := store.WriteClaims(t.Context(), withAction(dedup.ActionSettle, claim))
		return err
	})
	awaitWaitingCommit(t, pair.Primary, "gulo.claims")()
	require.ErrorContains(t, <-settled, "standby")

	reached, release := toOld.HoldRequest(claim.ID[2:18])
	var answers []dedup.Answer
	replayed := inBackground(func() (err error) {
		answers, err = store.WriteClaims(t.Context(), []dedup.Change{repeat})
		return err
	})
	<-reached
	require.NoError(t, store.Ping(t.Context())) // a second connection, by which the store will learn of the switchover
	followSwitchover(t, pair, store)
	release()

	require.Error(t, <-replayed, "it answered %v", answers)
	answers, err := store.WriteClaims(t.Context(), []dedup.Change{repeat})
	require.NoError(t, err)
	assert.Equal(t, dedup.StateRunning, answers[0].Record.State)
}

type noteTaken struct{}

func (noteTaken) MessageName() string { return "note-taken" }

func TestANewPrimaryDoesNotVouchForACommitOnTheOldOne(t *testing.T) {
	t.Parallel()
	const insert = `INSERT INTO notes DEFAULT VALUES`
	writes := map[string]func(context.Context, noteTaken) error{
		"Defer": func(ctx context.Context, _ noteTaken) error { return postgres.Defer(ctx, insert) },
		"Tx": func(ctx context.Context, _ noteTaken) error {
			tx, err := postgres.Tx(ctx)
			if err == nil {
				_, err = tx.Exec(ctx, insert)
			}
			return err
		},
	}
	pools := map[string]func(*testing.T, string) postgres.Options{
		"the store's pool": func(_ *testing.T, url string) postgres.Options { return postgres.Options{URL: url} },
		"the application's pool": func(t *testing.T, url string) postgres.Options {
			return onApplicationsPool(t, with(t, url, "target_session_attrs", "read-write"))
		},
	}
	for writeName, takeNote := range writes {
		for poolName, options := range pools {
			t.Run(writeName+", with "+poolName, func(t *testing.T) {
				pair := testenv.PostgresPair(t, "fsync=off")
				runSQL(t, operatorSession(t, pair.Primary.URL()), `CREATE TABLE notes ()`)
				store := storeWithTables(t, options(t, pair.URL()))
				b := bus.New(bus.Options{Store: store, Durability: durability.Options{StoreTimeout: generousWait}})
				b.Register(handlers.Command(takeNote, handlers.Transactional()))
				require.NoError(t, b.Start(t.Context()))
				defer func() { assert.NoError(t, b.Stop(t.Context())) }()
				invoke := func() error { return b.Execute(t.Context(), noteTaken{}) }
				require.NoError(t, invoke())

				require.NoError(t, pair.StopReplication(t.Context()))
				invoked := inBackground(invoke)
				cancelWait := awaitWaitingCommit(t, pair.Primary, "notes")
				followSwitchover(t, pair, store)
				cancelWait()

				require.ErrorIs(t, <-invoked, dedup.ErrStoreUnavailable)
				assert.Equal(t, 1, numberFrom(t, operatorSession(t, pair.Primary.URL()), `SELECT count(*) FROM notes`))
			})
		}
	}
}
