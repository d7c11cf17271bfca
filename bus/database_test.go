package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// shortLease is for owners that a test means to lose their work.
const shortLease = 400 * time.Millisecond

// database is one PostgreSQL schema or SQLite file, with a table for handlers' effects.
type database struct {
	t *testing.T
	// direct passes by every store and proxy.
	direct            *sql.DB
	url, schema, path string
}

// onEachStore runs a test, in parallel with others, on PostgreSQL and on SQLite.
func onEachStore(t *testing.T, test func(*testing.T, *database)) {
	t.Helper()
	t.Parallel()
	for name, create := range databases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

var databases = map[string]func(*testing.T) *database{"postgres": newPostgres, "sqlite": newSQLite}

func newPostgres(t *testing.T) *database {
	t.Helper()
	db := &database{t: t}
	db.url, db.schema = testenv.PostgresSchema(t)
	db.connect()
	db.exec(`CREATE SCHEMA ` + db.schema)
	db.exec(`CREATE TABLE ` + db.table("effects") + ` (name text)`)
	return db
}

func newSQLite(t *testing.T) *database {
	t.Helper()
	db := &database{t: t, path: filepath.Join(t.TempDir(), "test.db")}
	db.connect()
	db.exec(`CREATE TABLE ` + db.table("effects") + ` (name text)`)
	return db
}

func (db *database) connect() {
	if !db.isPostgres() {
		db.direct = db.openSQLite().DB()
		return
	}
	var err error
	db.direct, err = sql.Open("pgx", db.url)
	require.NoError(db.t, err)
	db.t.Cleanup(func() { assert.NoError(db.t, db.direct.Close()) })
}

func (db *database) isPostgres() bool { return db.url != "" }

func (db *database) table(name string) string {
	if db.isPostgres() {
		return db.schema + "." + name
	}
	return "gulo_" + name
}

// open returns a store with connections of its own, as another instance has.
func (db *database) open() durability.Store {
	if db.isPostgres() {
		return db.openPostgres(db.url)
	}
	return db.openSQLite()
}

func (db *database) openPostgres(url string) *postgres.Store {
	store, err := postgres.Open(postgres.Options{URL: url, Schema: db.schema})
	require.NoError(db.t, err)
	db.t.Cleanup(func() { assert.NoError(db.t, store.Close(context.Background())) })
	return store
}

func (db *database) openSQLite() *sqlite.Store {
	store, err := sqlite.Open(sqlite.Options{Path: db.path})
	require.NoError(db.t, err)
	db.t.Cleanup(func() { assert.NoError(db.t, store.Close(context.Background())) })
	return store
}

func (db *database) openThroughProxy() (*postgres.Store, *servers.Proxy) {
	proxy, url := testenv.PostgresProxy(db.t, db.url)
	store := db.openPostgres(url)
	db.t.Cleanup(proxy.Resume)
	return store, proxy
}

// openFragile returns a store, and a way to take it away until restore is called.
// A SQLite file is away while another process keeps its write lock.
func (db *database) openFragile() (store durability.Store, takeAway func() (restore func())) {
	if db.isPostgres() {
		store, proxy := db.openThroughProxy()
		return store, func() func() {
			proxy.Refuse()
			proxy.Cut()
			return proxy.Resume
		}
	}
	return db.openSQLite(), func() func() {
		tx := db.begin()
		return func() { assert.NoError(db.t, tx.Rollback()) }
	}
}

// begin opens a transaction that ends with the test at the latest.
func (db *database) begin() *sql.Tx {
	tx, err := db.direct.BeginTx(db.t.Context(), nil)
	require.NoError(db.t, err)
	return tx
}

func (db *database) exec(statement string, args ...any) {
	db.t.Helper()
	_, err := db.direct.ExecContext(db.t.Context(), statement, args...)
	require.NoError(db.t, err)
}

// count takes a table's name, and maybe a WHERE clause.
func (db *database) count(rows string) (n int) {
	db.t.Helper()
	require.NoError(db.t, db.direct.QueryRowContext(db.t.Context(), `SELECT count(*) FROM `+db.table(rows)).Scan(&n))
	return n
}

func (db *database) awaitNo(rows string) {
	db.t.Helper()
	testbus.Eventually(db.t, "no rows in "+rows, func() bool { return db.count(rows) == 0 })
}

// write has an effect in the handler's transaction.
func (db *database) write(ctx context.Context, name string) error {
	statement := `INSERT INTO ` + db.table("effects") + ` VALUES ($1)`
	if db.isPostgres() {
		tx, err := postgres.Tx(ctx)
		if err == nil {
			_, err = tx.Exec(ctx, statement, name)
		}
		return err
	}
	tx, err := sqlite.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, statement, name)
	}
	return err
}

// effects returns what has been committed, in alphabetical order.
func (db *database) effects() (names []string) {
	db.t.Helper()
	rows, err := db.direct.QueryContext(db.t.Context(), `SELECT name FROM `+db.table("effects")+` ORDER BY name`)
	require.NoError(db.t, err)
	defer rows.Close()
	for rows.Next() {
		var name string
		require.NoError(db.t, rows.Scan(&name))
		names = append(names, name)
	}
	require.NoError(db.t, rows.Err())
	return names
}

// instance starts a bus with deduplication, on a store of its own.
func (db *database) instance(set ...handlers.Handler) *bus.Bus {
	db.t.Helper()
	return db.instanceWith(bus.Options{}, set...)
}

func (db *database) instanceWith(options bus.Options, set ...handlers.Handler) *bus.Bus {
	db.t.Helper()
	return start(db.t, db.newBus(options), set...)
}

func (db *database) newBus(options bus.Options) *bus.Bus {
	db.t.Helper()
	if options.Store == nil {
		options.Store = db.open()
	}
	if options.Queues == nil {
		options.Queues = map[string]bus.QueueOptions{"default": {PollInterval: 50 * time.Millisecond}}
	}
	options.Durability.EnableMessageDeduplication = true
	return newBus(db.t, options)
}

func idempotent(options ...dedup.IdempotentOption) handlers.Option {
	return handlers.Dedup(dedup.Idempotent(options...))
}

// place invokes one and the same order with a key.
func place(ctx context.Context, b *bus.Bus, key string) (string, error) {
	return bus.Invoke[string](ctx, b, order{SKU: "tea"}, bus.Key(key))
}

func passing(err error) bool {
	return errors.Is(err, dedup.ErrInFlight) || errors.Is(err, dedup.ErrStoreUnavailable)
}

// retried repeats a call for as long as it is told to, as a client does.
func retried(call func() error) error {
	for giveUp := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if err := call(); !passing(err) || time.Now().After(giveUp) {
			return err
		}
	}
}

func placeRetried(ctx context.Context, b *bus.Bus, key string) (reply string, err error) {
	err = retried(func() error {
		reply, err = place(ctx, b, key)
		return err
	})
	return reply, err
}

func requireReply(t *testing.T, want string, b *bus.Bus, key string) {
	t.Helper()
	reply, err := placeRetried(t.Context(), b, key)
	require.NoError(t, err)
	require.Equal(t, want, reply)
}

// forgetful is a real store whose owner, like a frozen one, renews nothing.
type forgetful struct{ durability.Store }

func (f forgetful) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	if changes[0].Action == dedup.ActionRenew {
		return nil, errBoom
	}
	return f.Store.WriteClaims(ctx, changes)
}

func (forgetful) Renew(context.Context, []durability.Receipt, time.Duration) ([]bool, error) {
	return nil, errBoom
}

// frozen returns the options of an instance that loses whatever it holds for longer than shortLease.
func (db *database) frozen() bus.Options {
	return bus.Options{Store: forgetful{db.open()}, Durability: durability.Options{Lease: shortLease}}
}
