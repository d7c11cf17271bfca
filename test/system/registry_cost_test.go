package system

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/manifest"
)

var countingSpan = flag.Duration("count-for", 6*time.Second, "how long the registry's statements are counted")

// The server does the counting. A slow machine can only lower the count.
func TestAHundredInstancesCostTheStoreLittle(t *testing.T) {
	const instances, builds = 100, 2
	server := testenv.PostgresServer(t, "shared_preload_libraries=pg_stat_statements")
	store := closing(postgres.Open(postgres.Options{URL: server.URL()}))(t)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	members := make([]*registry.Registry, instances)
	for i := range members {
		var err error
		members[i], err = registry.Join(ctx, registry.Options{Store: store, StoreTimeout: time.Minute, Manifest: manifest.Manifest{
			Operations: []manifest.Operation{{Kind: manifest.KindHandler, Name: fmt.Sprint("paid/", i%builds), Message: "paid", Queue: "default"}},
		}})
		require.NoError(t, err)
	}
	for _, member := range members {
		require.NoError(t, member.Refresh(ctx))
		require.Len(t, member.View().Takers("paid"), builds)
	}

	_, err := store.Pool().Exec(ctx, `CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()`)
	require.NoError(t, err)
	began := time.Now()
	for _, member := range members {
		running.Go(func() { member.Run(ctx) })
	}
	time.Sleep(*countingSpan)
	rows, err := store.Pool().Query(ctx, `
		SELECT calls, total_exec_time, left(regexp_replace(query, '\s+', ' ', 'g'), 90)
		FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%' ORDER BY calls DESC`)
	require.NoError(t, err)
	statements, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Calls, Milliseconds float64
		Text                string
	}])
	require.NoError(t, err)

	var calls, milliseconds float64
	seconds := time.Since(began).Seconds()
	for _, statement := range statements {
		t.Logf("%6.1f/s  %s", statement.Calls/seconds, statement.Text)
		calls, milliseconds = calls+statement.Calls, milliseconds+statement.Milliseconds
	}
	t.Logf("%6.1f/s  in all, which took the server %.1f ms a second", calls/seconds, milliseconds/seconds)
	assert.Positive(t, calls)
	assert.Less(t, calls/seconds, 3.0*instances)
}
