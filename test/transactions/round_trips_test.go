package transactions

import (
	"context"
	"database/sql"
	"net"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
)

// withOwnPool gives the store a pool of the application's, as configure leaves it.
func withOwnPool(t *testing.T, configure func(*pgxpool.Config)) func(*postgres.Options) {
	return func(options *postgres.Options) {
		config, err := pgxpool.ParseConfig(options.URL)
		require.NoError(t, err)
		configure(config)
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		options.URL, options.Pool = "", pool
	}
}

type countingConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *countingConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}

func TestAHandlerWithOneStatementCostsTwoRoundTrips(t *testing.T) {
	t.Parallel()
	var handlersConn *countingConn
	s := postgresShop(t, withOwnPool(t, func(config *pgxpool.Config) {
		config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		config.ConnConfig.TLSConfig, config.ConnConfig.Fallbacks = nil, nil
		config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &countingConn{Conn: conn}, err
		}
	})).start()
	require.NoError(t, s.store.(*postgres.Store).Pool().AcquireFunc(t.Context(), func(conn *pgxpool.Conn) error {
		handlersConn = conn.Conn().PgConn().Conn().(*countingConn)
		return nil
	}))

	for name, handle := range map[string]body{
		"pgx":          afterPgxInsert(func(context.Context, pgx.Tx) error { return nil }),
		"database/sql": s.afterSQLInsert(func(context.Context, *sql.Tx) error { return nil }),
		"a query of database/sql": func(ctx context.Context) error {
			tx, err := postgres.SQLTx(ctx)
			require.NoError(t, err)
			return tx.QueryRowContext(ctx, insertOrder+` RETURNING 1`, "first").Scan(new(int))
		},
	} {
		s.commits(handle, "first") // learns whether a query can travel with BEGIN
		s.commits(handle, "first") // prepares what is left
		before := handlersConn.writes.Load()
		s.commits(handle, "first")
		assert.EqualValues(t, 2, handlersConn.writes.Load()-before, name)
	}
}

func TestTheFirstStatementHasTheIsolationLevelInEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			s := postgresShop(t, func(options *postgres.Options) {
				options.URL = withParameter(t, options.URL, "default_query_exec_mode", mode)
			}).start(handlers.Isolation(sql.LevelSerializable))
			const insertLevel = `INSERT INTO orders VALUES ($1::text || current_setting('transaction_isolation')) RETURNING note, now()`
			for _, handle := range []body{
				withPgx(func(ctx context.Context, tx pgx.Tx) error { return errorOf(tx.Exec(ctx, insertLevel, "at ")) }),
				func(ctx context.Context) error {
					tx, err := postgres.SQLTx(ctx)
					require.NoError(t, err)
					return tx.QueryRowContext(ctx, insertLevel, "at ").Scan(new(string), new(sql.NullTime))
				},
			} {
				s.commits(handle, "at serializable")
				assert.EqualError(t, s.fails(thenDeclining(handle)), errDeclined.Error())
			}
		})
	}
}
