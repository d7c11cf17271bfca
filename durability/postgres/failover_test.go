package postgres_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// sendInTransaction does what a transactional handler that sends one message does.
func sendInTransaction(ctx context.Context, store *postgres.Store) error {
	tx, err := store.Begin(ctx, sql.LevelDefault)
	if err != nil {
		return err
	}
	return tx.Commit(ctx, durability.Seal{Entries: entriesFor(1, nil)})
}

func onApplicationsPool(t *testing.T, url string) postgres.Options {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return postgres.Options{Pool: pool}
}

// requireRecovery waits until every kind of write works. It takes few enough tries
// that none can be waiting for the pool to retire old connections.
func requireRecovery(t *testing.T, store *postgres.Store) {
	t.Helper()
	for name, attempt := range map[string]func() error{
		"claims":    func() error { _, err := store.WriteClaims(t.Context(), newClaims(1)); return err },
		"sends":     func() error { return store.Enqueue(t.Context(), entriesFor(1, nil)) },
		"handlers":  func() error { return sendInTransaction(t.Context(), store) },
		"readiness": func() error { return store.Ping(t.Context()) },
	} {
		err := attempt()
		for left := 5; err != nil && left > 0; left-- {
			err = attempt()
		}
		require.NoError(t, err, name)
	}
}

func TestAReadOnlySpellIsAnOutageThatEndsByItself(t *testing.T) {
	t.Parallel()
	server := testenv.PostgresServer(t, "fsync=off")
	operator := operatorSession(t, server.URL())
	spells := map[string]func(t *testing.T, on bool){
		"for the server": func(t *testing.T, on bool) { require.NoError(t, server.SetReadOnly(t.Context(), on)) },
		// A session that begins in this kind stays read-only after it.
		"for new sessions": func(t *testing.T, on bool) {
			if !on {
				runSQL(t, operator, `ALTER DATABASE postgres RESET default_transaction_read_only`)
				return
			}
			runSQL(t, operator, `ALTER DATABASE postgres SET default_transaction_read_only = on`,
				`SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`)
		},
	}
	pools := map[string]func(t *testing.T) postgres.Options{
		"the store's pool":       func(*testing.T) postgres.Options { return postgres.Options{URL: server.URL()} },
		"the application's pool": func(t *testing.T) postgres.Options { return onApplicationsPool(t, server.URL()) },
		"PgBouncer": func(t *testing.T) postgres.Options {
			return postgres.Options{URL: with(t, testenv.PgBouncer(t, server.URL()), "default_query_exec_mode", "cache_describe"), DisableListen: true}
		},
	}
	for spellName, setReadOnly := range spells {
		for poolName, options := range pools {
			t.Run(spellName+", with "+poolName, func(t *testing.T) {
				store, claim := storeWithTables(t, options(t)), newClaim(1)
				requireRecovery(t, store)
				write(t, store, claim)

				setReadOnly(t, true)
				require.Eventually(t, func() bool { return errors.Is(store.Ping(t.Context()), durability.ErrUnavailable) }, generousWait, checkEvery)
				for _, action := range []dedup.Action{dedup.ActionSettle, dedup.ActionRenew} {
					_, err := store.WriteClaims(t.Context(), withAction(action, claim))
					require.Error(t, err, "the whole write fails, so that it is tried again")
				}
				require.Eventually(t, func() bool {
					return errors.Is(sendInTransaction(t.Context(), store), durability.ErrUnavailable)
				}, generousWait, checkEvery)
				_, _ = store.Pool().Exec(t.Context(), `SELECT 1`) // this leaves a read-only session in the pool

				setReadOnly(t, false)
				requireRecovery(t, store)
				assert.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, withAction(dedup.ActionSettle, claim)...))
			})
		}
	}
}

func TestFailover(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t, "fsync=off")
	stores := map[string]*postgres.Store{
		"the store's pool":        storeWithTables(t, postgres.Options{URL: pair.URL()}),
		"the application's pool":  storeWithTables(t, onApplicationsPool(t, with(t, pair.URL(), "target_session_attrs", "read-write"))),
		"a pool without warnings": storeWithTables(t, postgres.Options{URL: with(t, pair.URL(), "client_min_messages", "error")}),
	}

	for name, store := range stores {
		t.Run("nothing succeeds until the standby has it, with "+name, func(t *testing.T) {
			operator, claim := operatorSession(t, pair.Primary.URL()), newClaim(1)
			write(t, store, claim)
			repeat := claim
			repeat.Token++
			writing := func(changes ...dedup.Change) func() error {
				return func() error { _, err := store.WriteClaims(t.Context(), changes); return err }
			}

			pair.Standby.Stop()
			for _, step := range []struct {
				name string
				work func() error
			}{
				{"settling", writing(withAction(dedup.ActionSettle, claim)...)},
				{"settling again", writing(withAction(dedup.ActionSettle, claim)...)},
				{"a replay", writing(repeat)},
				{"a replay that reads first", writing(repeat)},
				{"a send", func() error { return store.Enqueue(t.Context(), entriesFor(1, nil)) }},
				{"a handler's commit", func() error { return sendInTransaction(t.Context(), store) }},
			} {
				ended := inBackground(step.work)
				for len(ended) == 0 {
					runSQL(t, operator, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`, `SELECT pg_sleep(0.05)`)
				}
				assert.ErrorContains(t, <-ended, "standby", step.name)
			}

			require.NoError(t, pair.Standby.Start(t.Context()))
			answers, err := store.WriteClaims(t.Context(), []dedup.Change{repeat})
			require.NoError(t, err)
			assert.Equal(t, "reply", string(answers[0].Record.Reply))
			assert.Zero(t, numberFrom(t, operator, `SELECT (SELECT count(*) FROM gulo.claim_renewals) + count(*) FROM gulo.envelope_renewals`))
		})
	}

	t.Run("the store follows a switchover, and back", func(t *testing.T) {
		for range 2 {
			claim := newClaim(1)
			write(t, stores["the store's pool"], claim)
			require.NoError(t, pair.Switchover(t.Context()))
			operator := operatorSession(t, pair.Primary.URL())
			before := numberFrom(t, operator, `SELECT count(*) FROM gulo.envelopes`)
			claim.Token++
			for _, store := range stores {
				requireRecovery(t, store)
				assert.Equal(t, []dedup.Verdict{dedup.Refused}, write(t, store, claim))
			}
			assert.Equal(t, before+2*len(stores), numberFrom(t, operator, `SELECT count(*) FROM gulo.envelopes`))
			require.NoError(t, pair.Rejoin(t.Context()))
		}
	})
}

func TestNothingIsLostOrPromisedWhileTheDiskRefusesWrites(t *testing.T) {
	t.Parallel()
	server := testenv.PostgresServer(t)
	store := storeWithTables(t, postgres.Options{URL: server.URL()})
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(3, nil)))
	err := server.RefuseWrites(t.Context())
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), generousWait)
	defer cancel()
	require.Error(t, store.Enqueue(ctx, entriesFor(1, nil)))

	require.NoError(t, server.AcceptWrites(t.Context()))
	require.Eventually(t, func() bool { return store.Ping(t.Context()) == nil }, generousWait, checkEvery)
	requireRecovery(t, store)
	fetched, err := store.Fetch(t.Context(), "q", 10, time.Hour)
	require.NoError(t, err)
	assert.Len(t, fetched, 3+2)
}

func TestEachFailureOfACommitHasItsRemedy(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresDatabase(t)
	store, operator := storeWithTables(t, postgres.Options{URL: url}), operatorSession(t, url)
	runSQL(t, operator, `CREATE TABLE failure (code text)`, `INSERT INTO failure VALUES ('')`,
		`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'failed' USING ERRCODE = (SELECT code FROM failure); END $$`,
		`CREATE TRIGGER fail BEFORE INSERT ON gulo.envelopes EXECUTE FUNCTION fail()`,
		`CREATE TRIGGER fail BEFORE INSERT ON gulo.claim_renewals FOR EACH ROW EXECUTE FUNCTION fail()`)
	claim := newClaim(1)
	write(t, store, claim)
	for code, want := range map[string]struct{ free, outage bool }{
		"53100": {true, true}, "53200": {true, true}, "57P01": {true, true}, "58030": {true, true}, "08007": {true, true},
		"40001": {free: true}, "40P01": {free: true}, "55P03": {free: true},
		"57014": {}, "25P03": {}, "53400": {}, "22P05": {}, "23514": {},
	} {
		runSQL(t, operator, `UPDATE failure SET code = '`+code+`'`)
		err := sendInTransaction(t.Context(), store)
		require.ErrorContains(t, err, code)
		assert.Equal(t, want.free, errors.Is(err, durability.ErrUnavailable), code)
		assert.Equal(t, want.outage, store.IsOutage(fmt.Errorf("ship the order: %w", err)), code)

		_, err = store.WriteClaims(t.Context(), withAction(dedup.ActionRenew, claim))
		assert.Equal(t, want.outage, err != nil, "only an outage fails a whole batch of claims: %s", code)
	}
	assert.True(t, store.IsOutage(&pgconn.PgError{Code: "25006"}))
	assert.False(t, store.IsOutage(context.DeadlineExceeded))
	assert.False(t, store.IsOutage(&pgconn.PgError{}))
}
