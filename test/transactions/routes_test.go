package transactions

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/test/transactions/ordersdb"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

func sealWithSqlc(ctx context.Context, store *postgres.Store, db *sql.DB, note string) error {
	queries := ordersdb.New(db)
	// snippet:start sqlc
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := queries.WithTx(tx).CreateOrder(ctx, note); err != nil {
		return err
	}
	if err := store.SQLSeal(ctx, tx); err != nil { // new
		return err
	}
	return tx.Commit()
	// snippet:end
}

func sealWithSqlx(ctx context.Context, store *postgres.Store, db *sqlx.DB, note string) error {
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.NamedExecContext(ctx, `INSERT INTO orders (note) VALUES (:note)`, map[string]any{"note": note}); err != nil {
		return err
	}
	// snippet:start sqlx
	if err := store.SQLSeal(ctx, tx.Tx); err != nil { // new
		return err
	}
	return tx.Commit()
	// snippet:end
}

func sealWithPgx(ctx context.Context, store *postgres.Store, pool *pgxpool.Pool, note string) error {
	// snippet:start pgx
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders (note) VALUES ($1)`, note); err != nil {
			return err
		}
		return store.Seal(ctx, tx) // new
	})
	// snippet:end
}

// post sends one request with a key through route, behind the middleware.
func (s *shop) post(key string, route http.HandlerFunc) (reply string) {
	s.t.Helper()
	guard, err := httpdedup.Middleware(s.bus.Engine(), "POST /orders", dedup.Idempotent(), httpdedup.Options{Anonymous: true, Logger: testbus.Quiet.Logger})
	require.NoError(s.t, err)
	request, response := httptest.NewRequestWithContext(s.t.Context(), http.MethodPost, "/orders", nil), httptest.NewRecorder()
	request.Header.Set(dedup.DefaultHeader, key)
	guard(route).ServeHTTP(response, request)
	return response.Body.String()
}

func TestARouteThatFailsAfterItsSealedCommitNeverRunsAgain(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	store := s.store.(*postgres.Store)

	for name, place := range map[string]body{
		"sqlc": func(ctx context.Context) error { return sealWithSqlc(ctx, store, s.db, "sqlc") },
		"sqlx": func(ctx context.Context) error { return sealWithSqlx(ctx, store, sqlx.NewDb(s.db, "pgx"), "sqlx") },
		"pgx":  func(ctx context.Context) error { return sealWithPgx(ctx, store, store.Pool(), "pgx") },
	} {
		route := func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, place(r.Context()))
			http.Error(w, "failed after the commit", http.StatusInternalServerError)
		}
		for _, want := range []string{"failed after the commit", "REPLY_UNAVAILABLE"} {
			assert.Contains(t, s.post(name, route), want)
		}
	}
	assert.ElementsMatch(t, []string{"sqlc", "sqlx", "pgx"}, s.orders())
}

// onEachTableSize covers both of the seal's statements. The store learns
// the table's size when it stores a reply, so the shop has served one call.
func onEachTableSize(t *testing.T, test func(t *testing.T, s *shop)) {
	for size, claims := range map[string]int{"small": 0, "large": 4000} {
		t.Run(size, func(t *testing.T) {
			t.Parallel()
			s := postgresShop(t).start()
			store := s.store.(*postgres.Store)
			s.exec(`
				INSERT INTO claims (slot, id, token, state, at_most_once, window_span, claimed_at, expires_at, sweep_at, tenant, caller, operation, client_key)
				SELECT md5(n::text)::uuid, '', 0, 3, false, '1 day', now(), now() + '1 day', now() + '1 day', '', '', '', ''
				FROM generate_series(1, ` + strconv.Itoa(claims) + `) AS n`)
			s.post("earlier", func(_ http.ResponseWriter, r *http.Request) {
				assert.NoError(t, pgx.BeginFunc(r.Context(), store.Pool(), func(tx pgx.Tx) error { return store.Seal(r.Context(), tx) }))
			})
			test(t, s)
		})
	}
}

func TestASealShortensItsTransactionsIdleTimeoutAndNeverLengthensIt(t *testing.T) {
	t.Parallel()
	onEachTableSize(t, func(t *testing.T, s *shop) {
		store := s.store.(*postgres.Store)
		for before, want := range map[string]string{"0": "30s", "1d": "30s", "30001ms": "30s", "29999ms": "29999ms"} {
			var after string
			s.post(before, func(_ http.ResponseWriter, r *http.Request) {
				ctx := r.Context()
				assert.NoError(t, pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error {
					_, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, true)`, before)
					return errors.Join(err, store.Seal(ctx, tx), tx.QueryRow(ctx, `SHOW idle_in_transaction_session_timeout`).Scan(&after))
				}))
			})
			assert.Equal(t, want, after, before)
		}
	})
}

func TestEnginesThatShareAStoreSealWithTheirOwnLeases(t *testing.T) {
	t.Parallel()
	onEachTableSize(t, func(t *testing.T, s *shop) {
		store := s.store.(*postgres.Store)
		for lease, want := range map[time.Duration]string{time.Minute: "1min", 20*time.Second + 1500*time.Microsecond: "20001ms", 1000 * time.Hour: "2147483647ms"} {
			engine := dedup.NewEngine(store, dedup.EngineOptions{Lease: lease})
			guard, err := engine.Guard(dedup.Operation{Name: "route"}, dedup.Idempotent())
			require.NoError(t, err)
			require.NoError(t, engine.Start(t.Context()))
			var timeout string
			_, err = guard.Do(t.Context(), dedup.Call{Key: want}, func(ctx context.Context) ([]byte, error) {
				return nil, pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error {
					return errors.Join(store.Seal(ctx, tx), tx.QueryRow(ctx, `SHOW idle_in_transaction_session_timeout`).Scan(&timeout))
				})
			})
			assert.NoError(t, errors.Join(err, engine.Stop(t.Context())))
			assert.Equal(t, want, timeout)
		}
	})
}

func (s *shop) openWithPQ() *sql.DB {
	connector, err := pq.NewConnector(s.url)
	require.NoError(s.t, err)
	db := sql.OpenDB(connector)
	s.t.Cleanup(func() { assert.NoError(s.t, db.Close()) })
	return db
}

// carelessRoutes commit whatever the seal has said, with each driver and each of pgx's modes.
func carelessRoutes(t *testing.T, s *shop) map[string]func(ctx context.Context, note string) (sealErr error) {
	const insert = `INSERT INTO orders (note) VALUES ($1)`
	store := s.store.(*postgres.Store)
	routes := map[string]func(context.Context, string) error{}
	for name, db := range map[string]*sql.DB{"pgx": s.db, "pq": s.openWithPQ()} {
		routes[name] = func(ctx context.Context, note string) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			defer tx.Commit() //nolint:errcheck // the rows tell
			_, err = tx.ExecContext(ctx, insert, note)
			require.NoError(t, err)
			return store.SQLSeal(ctx, tx)
		}
	}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		pool, err := pgxpool.New(t.Context(), withParameter(t, s.url, "default_query_exec_mode", mode))
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		routes[mode] = func(ctx context.Context, note string) error {
			tx, err := pool.Begin(ctx)
			require.NoError(t, err)
			defer tx.Commit(ctx) //nolint:errcheck // the rows tell
			_, err = tx.Exec(ctx, insert, note)
			require.NoError(t, err)
			return store.Seal(ctx, tx)
		}
	}
	return routes
}

func TestASealChangesOnlyItsOwnRunningClaim(t *testing.T) {
	t.Parallel()
	onEachTableSize(t, func(t *testing.T, s *shop) {
		claims := func() (all string) {
			require.NoError(t, s.db.QueryRow(`SELECT md5(string_agg(claims::text, ' ' ORDER BY slot)) FROM claims`).Scan(&all))
			return all
		}
		routes := carelessRoutes(t, s)
		for name, place := range routes {
			for fate, meanwhile := range map[string]string{
				"gone":              `DELETE FROM claims`,
				"another's":         `UPDATE claims SET token = token # 1`,
				"sealed by another": `UPDATE claims SET token = token # 1, state = 3`,
				"decided":           `UPDATE claims SET state = 3`,
			} {
				key := rand.Text()
				s.post(key, func(w http.ResponseWriter, r *http.Request) {
					s.exec(meanwhile + ` WHERE client_key = '` + key + `'`)
					before := claims()
					assert.ErrorIs(t, place(r.Context(), fate), dedup.ErrClaimLost, "%s, %s", name, fate)
					assert.Equal(t, before, claims(), "%s, %s", name, fate)
					w.WriteHeader(http.StatusInternalServerError)
				})
			}
			for _, want := range []string{"failed after the commit", "REPLY_UNAVAILABLE"} {
				assert.Contains(t, s.post(name, func(w http.ResponseWriter, r *http.Request) {
					assert.NoError(t, place(r.Context(), name))
					http.Error(w, "failed after the commit", http.StatusInternalServerError)
				}), want)
			}
		}
		assert.ElementsMatch(t, slices.Collect(maps.Keys(routes)), s.orders())
	})
}

func TestATakeoverAfterTheSnapshotIsALostClaimWithEveryDriver(t *testing.T) {
	t.Parallel()
	onEachTableSize(t, func(t *testing.T, s *shop) {
		for name, db := range map[string]*sql.DB{"pgx": s.db, "pq": s.openWithPQ()} {
			s.post(name, func(w http.ResponseWriter, r *http.Request) {
				tx, err := db.BeginTx(r.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
				require.NoError(t, err)
				_, err = tx.Exec(`INSERT INTO orders (note) VALUES ('late')`)
				require.NoError(t, err)
				s.exec(`UPDATE claims SET token = token # 1 WHERE client_key = '` + name + `'`)
				assert.ErrorIs(t, s.store.(*postgres.Store).SQLSeal(r.Context(), tx), dedup.ErrClaimLost, name)
				assert.Error(t, tx.Commit())
				w.WriteHeader(http.StatusInternalServerError)
			})
		}
		assert.Empty(t, s.orders())
	})
}
