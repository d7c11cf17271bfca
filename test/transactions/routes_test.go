package transactions

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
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

func TestASealShortensItsTransactionsIdleTimeoutAndNeverLengthensIt(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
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
}

func TestASealChangesOnlyItsOwnRunningClaim(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			var routeURL string
			s := postgresShop(t, func(options *postgres.Options) {
				routeURL = withParameter(t, withParameter(t, testenv.PostgresURL(t), "search_path", options.Schema), "default_query_exec_mode", mode)
			}).start()
			store := s.store.(*postgres.Store)
			pool, err := pgxpool.New(t.Context(), routeURL)
			require.NoError(t, err)
			defer pool.Close()
			claims := func() (all string) {
				require.NoError(t, s.db.QueryRow(`SELECT coalesce(string_agg(claims::text, ' ' ORDER BY slot), '') FROM claims`).Scan(&all))
				return all
			}

			for key, meanwhile := range map[string]string{
				"gone":              `DELETE FROM claims`,
				"another's":         `UPDATE claims SET token = token # 1`,
				"sealed by another": `UPDATE claims SET token = token # 1, state = 3`,
				"decided":           `UPDATE claims SET state = 3`,
			} {
				s.post(key, func(w http.ResponseWriter, r *http.Request) {
					s.exec(meanwhile + ` WHERE state = 1`)
					before := claims()
					assert.ErrorIs(t, sealWithPgx(r.Context(), store, pool, key), dedup.ErrClaimLost, key)
					assert.Equal(t, before, claims(), key)
					w.WriteHeader(http.StatusInternalServerError)
				})
			}
			s.post("own", func(_ http.ResponseWriter, r *http.Request) {
				assert.NoError(t, sealWithPgx(r.Context(), store, pool, "own"))
			})

			assert.Equal(t, []string{"own"}, s.orders())
		})
	}
}
