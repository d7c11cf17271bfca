package transactions

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestMain(m *testing.M) {
	// Nothing can stop the goroutine of GORM's statement cache.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

const (
	createOrders = `CREATE TABLE orders (note text NOT NULL)`
	insertOrder  = `INSERT INTO orders (note) VALUES ($1)`
	twoRows      = `SELECT 1 UNION ALL SELECT 2`
)

var errDeclined = errors.New("the handler declined")

// order runs the shop's body, and receipt is what its handler sends.
type (
	order   struct{}
	receipt struct{}
)

func (order) MessageName() string   { return "order" }
func (receipt) MessageName() string { return "receipt" }

type body func(context.Context) error

// shop is a database with a table of orders, and a bus with a transactional handler.
type shop struct {
	t     *testing.T
	store durability.Store
	// db reaches the database from outside the store. On PostgreSQL, so does url.
	db           *sql.DB
	url          string
	envelopes    string
	sqlTx        func(context.Context) (*sql.Tx, error)
	bus          *bus.Bus
	orderHandler body
}

func withParameter(t *testing.T, connection, name, value string) string {
	parsed, err := url.Parse(connection)
	require.NoError(t, err)
	query := parsed.Query()
	query.Set(name, value)
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

func asUser(t *testing.T, connection, user string) string {
	parsed, err := url.Parse(connection)
	require.NoError(t, err)
	parsed.User = url.User(user)
	return parsed.String()
}

// asOperator runs a script on the shared server, outside any shop.
func asOperator(t *testing.T, script string) {
	db, err := sql.Open("pgx", testenv.PostgresURL(t))
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, errorOf(db.Exec(script)))
}

// newSchema leaves handlers one connection, so that a leak stops the next run.
func newSchema(t *testing.T) (options postgres.Options) {
	options.URL, options.Schema = testenv.PostgresSchema(t)
	options.URL = withParameter(t, withParameter(t, options.URL, "search_path", options.Schema), "pool_max_conns", "1")
	options.StoreConnections, options.DisableListen = 3, true
	return options
}

// postgresShop gives the store options as change leaves them. The bus has not started.
func postgresShop(t *testing.T, change ...func(*postgres.Options)) *shop {
	options := newSchema(t)
	url := withParameter(t, testenv.PostgresURL(t), "search_path", options.Schema)
	db, err := sql.Open("pgx", url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	for _, apply := range change {
		apply(&options)
	}
	store, err := postgres.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testbus.Patience)
		defer cancel()
		assert.NoError(t, store.Close(ctx), "a connection has leaked")
	})
	s := &shop{t: t, store: store, db: db, url: url, envelopes: "envelopes", sqlTx: postgres.SQLTx}
	s.exec(`CREATE SCHEMA ` + options.Schema + `;` + createOrders)
	return s
}

func sqliteShop(t *testing.T) *shop {
	store := testbus.SQLite(t)
	s := &shop{t: t, store: store, db: store.DB(), envelopes: "gulo_envelopes", sqlTx: sqlite.SQLTx}
	s.exec(createOrders)
	return s
}

func onEachStore(t *testing.T, test func(*testing.T, *shop)) {
	onEachStoreUnstarted(t, func(t *testing.T, s *shop) { test(t, s.start()) })
}

func onEachStoreUnstarted(t *testing.T, test func(*testing.T, *shop)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { test(t, postgresShop(t)) })
	t.Run("sqlite", func(t *testing.T) { test(t, sqliteShop(t)) })
}

// start leaves receipts in the store, where a test can count them.
func (s *shop) start(options ...handlers.Option) *shop {
	s.bus = testbus.New(s.t, bus.Options{
		Store:      s.store,
		Durability: durability.Options{StoreTimeout: testbus.Patience},
		Queues:     map[string]bus.QueueOptions{"receipts": {SendOnly: true}},
	})
	options = append(options, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated()))
	s.bus.Register(
		handlers.Command(func(ctx context.Context, _ order) error {
			return errors.Join(s.bus.Send(ctx, receipt{}), s.orderHandler(ctx))
		}, options...),
		handlers.Command(func(context.Context, receipt) error { return nil }, handlers.Queue("receipts")),
	)
	require.NoError(s.t, s.bus.Start(s.t.Context()))
	return s
}

func (s *shop) run(key string, handle body) error {
	s.orderHandler = handle
	return s.bus.Execute(s.t.Context(), order{}, bus.Key(key))
}

// commits proves that a run stores the given orders, its send and its claim.
func (s *shop) commits(handle body, notes ...string) {
	s.t.Helper()
	s.commitsUnder(rand.Text(), handle, notes...)
}

func (s *shop) commitsUnder(key string, handle body, notes ...string) {
	s.t.Helper()
	require.NoError(s.t, s.run(key, handle))
	assert.ErrorIs(s.t, s.run(key, handle), dedup.ErrDuplicate)
	assert.ElementsMatch(s.t, notes, s.orders())
	assert.Equal(s.t, 1, s.count(s.envelopes))
	s.exec(`DELETE FROM orders; DELETE FROM ` + s.envelopes)
}

// fails proves that a run stores nothing, and frees its key and its connection. It returns the run's error.
func (s *shop) fails(handle body) error {
	s.t.Helper()
	key := rand.Text()
	err := s.run(key, handle)
	require.Error(s.t, err)
	assert.Empty(s.t, s.orders())
	assert.Zero(s.t, s.count(s.envelopes))
	s.commitsUnder(key, s.afterSQLInsert(func(context.Context, *sql.Tx) error { return nil }), "first")
	return err
}

// afterSQLInsert is a handler that inserts the order "first" with database/sql, and then calls next.
func (s *shop) afterSQLInsert(next func(context.Context, *sql.Tx) error) body {
	return func(ctx context.Context) error {
		tx, err := s.sqlTx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, insertOrder, "first")
		}
		if err != nil {
			return err
		}
		return next(ctx, tx)
	}
}

func withPgx(use func(context.Context, pgx.Tx) error) body {
	return func(ctx context.Context) error {
		tx, err := postgres.Tx(ctx)
		if err != nil {
			return err
		}
		return use(ctx, tx)
	}
}

// afterPgxInsert is afterSQLInsert with pgx.
func afterPgxInsert(next func(context.Context, pgx.Tx) error) body {
	return withPgx(func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, insertOrder, "first")
		if err != nil {
			return err
		}
		return next(ctx, tx)
	})
}

func thenDeclining(handle body) body {
	return func(ctx context.Context) error { return errors.Join(handle(ctx), errDeclined) }
}

func errorOf[T any](_ T, err error) error { return err }

func (s *shop) exec(statement string) {
	s.t.Helper()
	require.NoError(s.t, errorOf(s.db.Exec(statement)))
}

// count takes a table's name, and maybe a WHERE clause.
func (s *shop) count(rows string) (n int) {
	s.t.Helper()
	require.NoError(s.t, s.db.QueryRow(`SELECT count(*) FROM `+rows).Scan(&n))
	return n
}

func (s *shop) orders() (notes []string) {
	s.t.Helper()
	rows, err := s.db.Query(`SELECT note FROM orders`)
	require.NoError(s.t, err)
	defer rows.Close()
	for rows.Next() {
		var note string
		require.NoError(s.t, rows.Scan(&note))
		notes = append(notes, note)
	}
	require.NoError(s.t, rows.Err())
	return notes
}
