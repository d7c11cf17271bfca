package postgres_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// An example with an expected output could not be skipped where there is no server.
func TestEachExampleWritesOneRow(t *testing.T) {
	url := testenv.PostgresDatabase(t)
	t.Setenv("DATABASE_URL", url)
	pool := open(t, postgres.Options{URL: url}).Pool()
	for name, example := range map[string]func(){
		"Open": ExampleOpen, "SQLTx": ExampleSQLTx, "Defer": ExampleDefer, "Seal": ExampleStore_Seal, "Outbox": ExampleStore_Outbox,
	} {
		_, err := pool.Exec(t.Context(), `
			DROP SCHEMA IF EXISTS gulo CASCADE; DROP TABLE IF EXISTS items, payments;
			CREATE TABLE items (id bigserial, sku text); CREATE TABLE payments (cents integer)`)
		require.NoError(t, err)
		example()
		var rows int
		require.NoError(t, pool.QueryRow(t.Context(), `SELECT (SELECT count(*) FROM items) + (SELECT count(*) FROM payments)`).Scan(&rows))
		assert.Equal(t, 1, rows, name)
	}
}
