package bustest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability/postgres"
)

// Postgres returns a store in a new schema of the database at url, for
// bus.Options.Store. That schema comes first in its pool's search_path, so
// parallel tests each get their own copy of the tables that they make through
// the store's Pool. It is dropped when the test ends.
func Postgres(t testing.TB, url string) *postgres.Store {
	t.Helper()
	schema := "gulo_test_" + strings.ToLower(rand.Text())
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SELECT set_config('search_path', concat_ws(', ', $1::text, nullif(current_setting('search_path'), '')), false)`, schema)
		return err
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), `CREATE SCHEMA `+schema)
	if err != nil {
		t.Fatal(err)
	}
	store, err := postgres.Open(postgres.Options{Pool: pool, Schema: schema, StoreConnections: 3, DisableListen: true})
	if err != nil {
		t.Fatal(err)
	}
	atCleanup(t, func(ctx context.Context) error {
		closeErr := store.Close(ctx)
		_, err := pool.Exec(ctx, `DROP SCHEMA `+schema+` CASCADE`)
		return errors.Join(closeErr, err)
	})
	return store
}
