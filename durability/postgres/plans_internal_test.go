package postgres

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// A join filter compares every row of a batch with every other, which no count of buffers shows.
func TestABatchOfSealedClaimsTakesOneLookUpForEach(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	url, schema := testenv.PostgresSchema(t)
	store, err := Open(Options{URL: url, Schema: schema, DisableListen: true})
	require.NoError(t, err)
	defer func() { assert.NoError(t, store.Close(context.Background())) }()
	require.NoError(t, store.PrepareClaims(ctx))
	conn, err := store.own.Acquire(ctx)
	require.NoError(t, err)
	defer conn.Release()

	for _, statement := range []string{replaceMarkers.many, replaceMarkers.alike, renewMarkers.many, overdueMarkers.many} {
		name := "p" + strings.ToLower(rand.Text())
		prepared, err := conn.Conn().Prepare(ctx, name, store.sql(statement))
		require.NoError(t, err)
		rows, err := conn.Query(ctx, `EXPLAIN EXECUTE `+name+` (NULL`+strings.Repeat(", NULL", len(prepared.ParamOIDs)-1)+`)`)
		require.NoError(t, err)
		lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(t, err)

		plan := strings.Join(lines, "\n")
		assert.Contains(t, plan, "Index Scan using claims_pkey")
		assert.NotContains(t, plan, "Join Filter")
	}
}
