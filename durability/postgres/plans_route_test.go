package postgres_test

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
)

// sealingRoute returns a function that makes one call with a new key, and seals it.
func sealingRoute(t *testing.T, store *postgres.Store) func() {
	t.Helper()
	engine := dedup.NewEngine(store, dedup.EngineOptions{})
	guard, err := engine.Guard(dedup.Operation{Name: "route"}, dedup.Idempotent(dedup.SealedByRoute()))
	require.NoError(t, err)
	require.NoError(t, engine.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, engine.Stop(context.Background())) })
	return func() {
		_, err := guard.Do(t.Context(), dedup.Call{Key: rand.Text()}, func(ctx context.Context) ([]byte, error) {
			return []byte("reply"), pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error { return store.Seal(ctx, tx) })
		})
		require.NoError(t, err)
	}
}

func TestTheCostOfASealingRouteDoesNotDependOnStatistics(t *testing.T) {
	t.Parallel()
	m := newMeter(t)
	store := storeWithTables(t, m.options(t))
	call := sealingRoute(t, store)
	// The server settles on one plan for a statement after five runs.
	warm := func(call func()) {
		for range 8 {
			call()
		}
	}
	// Reading the table whole takes more than 500 buffers.
	check := func(statistics string, call func()) {
		warm(call)
		assert.Less(t, m.buffers(t, call), 100, "with statistics from %s", statistics)
	}

	runSQL(t, m.conn, `VACUUM ANALYZE`)
	warm(call)
	write(t, store, newClaims(30_000)...)
	check("an empty table, and plans made then", call)
	check("an empty table", sealingRoute(t, open(t, m.options(t))))
	runSQL(t, m.conn, `ANALYZE`)
	check("a full table", call)

	for _, shrink := range []string{`VACUUM ANALYZE gulo.claims`, `VACUUM FULL gulo.claims`} {
		runSQL(t, m.conn, `DELETE FROM gulo.claims`, shrink)
		warm(call)
		write(t, store, newClaims(30_000)...)
		check("a table that shrank under a busy route, by "+shrink, call)
	}

	upserts := `SELECT count(*) FROM pg_stat_statements WHERE query LIKE '%ON CONFLICT (slot) DO UPDATE%'`
	assert.Zero(t, numberFrom(t, m.conn, upserts), "a large table needs only a plain UPDATE")
}
