package transactions

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

var oneSend = durability.Seal{Entries: []durability.Entry{{Queue: "q", Name: "receipt", Handler: "h", MessageID: "1", Envelope: []byte("{}")}}}

// deadLetterOf queues an order for a handler that has two attempts, and returns its dead letter's error.
func (s *shop) deadLetterOf(handle body) string {
	var runs atomic.Int32
	s.start(handlers.Retry(handlers.RetryRule{Attempts: 2, Delay: time.Millisecond}))
	s.orderHandler = func(ctx context.Context) error {
		runs.Add(1)
		return handle(ctx)
	}
	require.NoError(s.t, s.bus.Send(s.t.Context(), order{}, bus.Key("k")))
	var dead []durability.DeadLetter
	testbus.Eventually(s.t, "a dead letter", func() bool {
		var err error
		dead, err = s.store.DeadLetters(s.t.Context(), durability.DeadFilter{}, 1)
		return err == nil && len(dead) > 0
	})
	assert.EqualValues(s.t, 2, runs.Load())
	assert.Empty(s.t, s.orders())
	return dead[0].Failure.Error
}

func TestACommitThatAlwaysTimesOutSpendsAttempts(t *testing.T) {
	t.Parallel()
	s := postgresShop(t)
	slowSeal := afterPgxInsert(func(ctx context.Context, tx pgx.Tx) error {
		// The trigger goes with the transaction, so it slows only this commit's send.
		return errorOf(tx.Exec(ctx, `
			CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(30); RETURN NULL; END $$;
			CREATE TRIGGER linger AFTER INSERT ON envelopes EXECUTE FUNCTION linger();
			SET LOCAL statement_timeout = 200`))
	})
	assert.Contains(t, s.deadLetterOf(slowSeal), "statement timeout")
}

func TestAHandlerThatAlwaysIdlesTooLongSpendsAttempts(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(context.Context, pgx.Tx) error{
		"before its commit":  func(context.Context, pgx.Tx) error { return nil },
		"before a statement": func(ctx context.Context, tx pgx.Tx) error { return errorOf(tx.Exec(ctx, `SELECT 1`)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := postgresShop(t, func(options *postgres.Options) { options.IdleTransactionTimeout = 50 * time.Millisecond })
			cause := s.deadLetterOf(withPgx(func(ctx context.Context, tx pgx.Tx) error {
				var process int
				err := tx.QueryRow(ctx, insertOrder+` RETURNING pg_backend_pid()`, "first").Scan(&process)
				if err != nil {
					return err
				}
				for s.count(`pg_stat_activity WHERE pid = `+strconv.Itoa(process)) > 0 {
					time.Sleep(10 * time.Millisecond)
				}
				return next(ctx, tx)
			}))
			assert.Regexp(t, "idle.in.transaction", cause)
		})
	}
}

func TestADeferredConstraintIsTheHandlersFault(t *testing.T) {
	onEachStoreUnstarted(t, func(t *testing.T, s *shop) {
		s.exec(`CREATE TABLE parents (id integer PRIMARY KEY);
			CREATE TABLE children (parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)`)
		assert.Regexp(t, "(?i)foreign key", s.deadLetterOf(s.afterSQLInsert(func(ctx context.Context, tx *sql.Tx) error {
			return errorOf(tx.ExecContext(ctx, `INSERT INTO children VALUES (1)`))
		})))
	})
}

// committers holds the two ways to commit a seal.
var committers = map[string]func(context.Context, *postgres.Store) error{
	"alone": func(ctx context.Context, store *postgres.Store) error { return store.CommitSeal(ctx, oneSend) },
	"in a transaction": func(ctx context.Context, store *postgres.Store) error {
		tx, err := store.Begin(ctx, sql.LevelDefault)
		if err != nil {
			return err
		}
		return tx.Commit(ctx, oneSend)
	},
}

func TestACommitIsCalledUncommittedOnlyWhenThatIsKnown(t *testing.T) {
	t.Parallel()
	var proxy *servers.Proxy
	s := postgresShop(t, func(options *postgres.Options) {
		// Without prepared statements, the text of COMMIT travels only when it is to run.
		proxy, options.URL = testenv.PostgresProxy(t, withParameter(t, options.URL, "default_query_exec_mode", "exec"))
	})
	ctx, store := t.Context(), s.store.(*postgres.Store)
	require.NoError(t, store.PrepareEnvelopes(ctx))

	for name, commit := range committers {
		proxy.DropAnswerTo([]byte("COMMIT"))
		err := commit(ctx, store)
		assert.ErrorIs(t, err, durability.ErrUnavailable, name)
		assert.NotErrorIs(t, err, durability.ErrNotCommitted, name)
		assert.Equal(t, 1, s.count("envelopes"), name)
		s.exec(`DELETE FROM envelopes`)
	}

	s.exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE TRIGGER refuse AFTER INSERT ON envelopes EXECUTE FUNCTION refuse()`)
	var failures []error
	for _, commit := range committers {
		failures = append(failures, commit(ctx, store))
	}

	tx, err := store.Begin(ctx, sql.LevelDefault)
	require.NoError(t, err)
	proxy.Refuse()
	proxy.Cut()
	require.Error(t, tx.Savepoint(ctx))
	failures = append(failures, tx.Commit(ctx, oneSend))
	for _, err := range failures {
		assert.ErrorIs(t, err, durability.ErrUnavailable)
		assert.ErrorIs(t, err, durability.ErrNotCommitted)
	}
	// The pool may first offer connections that it does not know to be cut.
	testbus.Eventually(t, "a seal finds no connection", func() bool {
		return errors.Is(store.CommitSeal(ctx, oneSend), durability.ErrNotCommitted)
	})
	assert.Zero(t, s.count("envelopes"))
}

func TestASealThatCannotGetSQLitesLockIsUncommitted(t *testing.T) {
	t.Parallel()
	s := sqliteShop(t)
	require.NoError(t, s.store.PrepareEnvelopes(t.Context()))
	tx, err := s.store.Begin(t.Context(), sql.LevelDefault)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err = s.store.(durability.SealCommitter).CommitSeal(ctx, oneSend)
	assert.ErrorIs(t, err, durability.ErrUnavailable)
	assert.ErrorIs(t, err, durability.ErrNotCommitted)
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Zero(t, s.count(s.envelopes))
}

func TestASealCommitsWhileHandlersHoldTheirWholePool(t *testing.T) {
	t.Parallel()
	s := postgresShop(t)
	ctx, cancel := context.WithTimeout(t.Context(), testbus.Patience)
	defer cancel()
	store := s.store.(*postgres.Store)
	require.NoError(t, store.PrepareEnvelopes(ctx))
	require.NoError(t, store.Pool().AcquireFunc(ctx, func(*pgxpool.Conn) error { return store.CommitSeal(ctx, oneSend) }))
	assert.Equal(t, 1, s.count("envelopes"))
}

func TestACanceledWaitForTheStandbyIsNoSuccess(t *testing.T) {
	t.Parallel()
	server := testenv.PostgresServer(t)
	operator, err := sql.Open("pgx", server.URL())
	require.NoError(t, err)
	defer operator.Close()
	open := func(change func(*postgres.Options)) *postgres.Store {
		options := postgres.Options{URL: server.URL(), DisableListen: true}
		change(&options)
		store, err := postgres.Open(options)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
		require.NoError(t, store.PrepareEnvelopes(t.Context()))
		return store
	}
	stores := map[string]*postgres.Store{
		"on the store's pool":       open(func(*postgres.Options) {}),
		"on the application's pool": open(withOwnPool(t, func(*pgxpool.Config) {})),
	}
	require.NoError(t, server.Set(t.Context(), "synchronous_standby_names", "away"))
	cancelWaits := func() int64 {
		result, err := operator.Exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
		require.NoError(t, err)
		canceled, _ := result.RowsAffected()
		return canceled
	}
	// untilAnswered cancels every wait for the standby, and reports whether there was one.
	untilAnswered := func(work func() error) (waited bool, err error) {
		answered := make(chan error, 1)
		go func() { answered <- work() }()
		testbus.Eventually(t, "an answer", func() bool {
			waited = cancelWaits() > 0 || waited
			return len(answered) > 0
		})
		return waited, <-answered
	}
	testbus.Eventually(t, "commits wait for the standby", func() bool {
		waited, _ := untilAnswered(func() error { return errorOf(operator.Exec(`CREATE TABLE probe (); DROP TABLE probe`)) })
		return waited
	})

	for pool, store := range stores {
		for name, commit := range committers {
			_, err := untilAnswered(func() error { return commit(t.Context(), store) })
			assert.ErrorIs(t, err, durability.ErrUnavailable, "%s, %s", name, pool)
			assert.NotErrorIs(t, err, durability.ErrNotCommitted, "%s, %s", name, pool)
		}
	}
}

func TestATimeoutAfterALongWaitForAConnectionSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	s := postgresShop(t)
	attempts, asking := make(chan int, 2), make(chan struct{}, 2)
	b := testbus.New(t, bus.Options{Store: s.store})
	b.Register(handlers.Command(func(ctx context.Context, _ order) error {
		first := len(attempts) == 0
		attempts <- handlers.Attempt(ctx)
		asking <- struct{}{}
		_, err := postgres.Tx(ctx)
		if first && err == nil {
			<-ctx.Done()
			return ctx.Err()
		}
		return err
	}, handlers.Transactional(), handlers.Timeout(2*time.Second)))
	require.NoError(t, b.Start(t.Context()))

	onlyConnection, err := s.store.(*postgres.Store).Pool().Acquire(t.Context())
	require.NoError(t, err)
	require.NoError(t, b.Send(t.Context(), order{}))
	testbus.Receive(t, asking)
	time.Sleep(time.Second)
	onlyConnection.Release()
	testbus.Receive(t, asking)
	assert.Equal(t, []int{1, 1}, []int{<-attempts, <-attempts})
}
