package together

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// No name is unique, so that a doubled effect shows. The database refuses the name "poison".
	createEffects = `CREATE TABLE effects (name text NOT NULL CHECK (name <> 'poison'))`
	insertEffect  = `INSERT INTO effects (name) VALUES ($1)`
	poison        = "poison"
)

var errDeclined = errors.New("the handler declined")

type job = testbus.Job

// site is one database with a table of effects, on which instances come and go.
type site struct {
	t *testing.T
	// db is the service's own pool, and store the test's view of the queues.
	db    *sql.DB
	store durability.Store
	open  func() durability.Store
	sqlTx func(context.Context) (*sql.Tx, error)
}

func postgresSite(t *testing.T) *site {
	shared, schema := testenv.PostgresSchema(t)
	address, err := url.Parse(shared)
	require.NoError(t, err)
	query := address.Query()
	query.Set("search_path", schema)
	address.RawQuery = query.Encode()
	db, err := sql.Open("pgx", address.String())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })

	s := &site{t: t, db: db, sqlTx: postgres.SQLTx, open: func() durability.Store {
		store, err := postgres.Open(postgres.Options{URL: address.String(), Schema: schema})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, patiently(store.Close)) })
		return store
	}}
	s.exec(`CREATE SCHEMA ` + schema + `;` + createEffects)
	s.store = s.open()
	return s
}

func sqliteSite(t *testing.T) *site {
	path := filepath.Join(t.TempDir(), "site.db")
	s := &site{t: t, sqlTx: sqlite.SQLTx, open: func() durability.Store {
		store, err := sqlite.Open(sqlite.Options{Path: path})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, patiently(store.Close)) })
		return store
	}}
	s.store = s.open()
	s.db = s.store.(*sqlite.Store).DB()
	s.exec(createEffects)
	return s
}

func onEachStore(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	for name, newSite := range map[string]func(*testing.T) *site{"postgres": postgresSite, "sqlite": sqliteSite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t))
		})
	}
}

func patiently(stop func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), testbus.Patience)
	defer cancel()
	return stop(ctx)
}

// instance returns a bus with a store of its own, as another process would have. It has not started.
func (s *site) instance(options bus.Options) *bus.Bus {
	options.Store, options.Durability.StoreTimeout = s.open(), testbus.Patience
	if options.Retry == nil {
		options.Retry = []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}}
	}
	return testbus.New(s.t, options)
}

func (s *site) start(b *bus.Bus, set ...handlers.Handler) *bus.Bus {
	s.t.Helper()
	b.Register(set...)
	require.NoError(s.t, b.Start(s.t.Context()))
	return b
}

// write adds an effect in the handler's transaction.
func (s *site) write(ctx context.Context, name string) error {
	tx, err := s.sqlTx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, insertEffect, name)
	return err
}

func (s *site) writeJob(ctx context.Context, j job) error { return s.write(ctx, j.Name) }

func (s *site) writeJobs(ctx context.Context, jobs []job) error {
	for _, j := range jobs {
		if err := s.writeJob(ctx, j); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) exec(statement string) {
	s.t.Helper()
	_, err := s.db.Exec(statement)
	require.NoError(s.t, err)
}

func (s *site) effects() (names []string) {
	s.t.Helper()
	rows, err := s.db.Query(`SELECT name FROM effects`)
	require.NoError(s.t, err)
	defer rows.Close()
	for rows.Next() {
		var name string
		require.NoError(s.t, rows.Scan(&name))
		names = append(names, name)
	}
	require.NoError(s.t, rows.Err())
	return names
}

// settlesOn waits until nothing is queued, and checks that just these effects have happened, once each.
func (s *site) settlesOn(names ...string) {
	s.t.Helper()
	testbus.Idle(s.t, s.store)
	assert.ElementsMatch(s.t, names, s.effects())
}
