package testbus

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// SharedPostgres returns the stores of several instances, in one new schema.
func SharedPostgres(t testing.TB, instances int) (stores []*postgres.Store) {
	t.Helper()
	url, schema := testenv.PostgresSchema(t)
	for range instances {
		stores = append(stores, openPostgres(t, url, schema))
	}
	return stores
}

// PostgresWithPool returns a store in a new schema, and a pool such as an existing service has on the same database.
func PostgresWithPool(t testing.TB) (*postgres.Store, *pgxpool.Pool) {
	t.Helper()
	url, schema := testenv.PostgresSchema(t)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return openPostgres(t, url, schema), pool
}

func openPostgres(t testing.TB, url, schema string) *postgres.Store {
	t.Helper()
	store, err := postgres.Open(postgres.Options{URL: url, Schema: schema})
	require.NoError(t, err)
	atCleanup(t, store.Close)
	return store
}
