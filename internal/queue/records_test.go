package queue

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/internal/work"
)

type countingStore struct {
	durability.Store
	counts int
}

func (s *countingStore) Unwrap() durability.Store { return s.Store }

func (s *countingStore) QueueStats(ctx context.Context) ([]durability.QueueStats, error) {
	s.counts++
	return s.Store.QueueStats(ctx)
}

func TestOneOfManyInstancesMeasuresTheQueuesInAMinute(t *testing.T) {
	ctx := t.Context()
	url, schema := testenv.PostgresSchema(t)
	onPostgres, err := postgres.Open(postgres.Options{URL: url, Schema: schema})
	require.NoError(t, err)
	defer onPostgres.Close(ctx)
	onSQLite, err := sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "gulo.db")})
	require.NoError(t, err)
	defer onSQLite.Close(ctx)

	for _, store := range []*countingStore{{Store: onPostgres}, {Store: onSQLite}} {
		require.NoError(t, store.PrepareEnvelopes(ctx))
		hourAgo := time.Now().Add(-time.Hour)
		require.NoError(t, store.Enqueue(ctx, []durability.Entry{{Queue: "late", At: hourAgo}, {Queue: "late"}, {Queue: "idle", Delay: time.Hour}}))
		set := NewSet(Config{Config: work.Config{Store: store}})
		for range 10 {
			require.NoError(t, set.measureLevels(ctx))
		}
		assert.Contains(t, []int{1, 2}, store.counts, "twice only if a minute began meanwhile")
		levels, err := set.records.Levels(ctx, time.Hour)
		require.NoError(t, err)
		require.NotEmpty(t, levels)
		assert.Equal(t, []any{"late", 2}, []any{levels[0].Queue, levels[0].Ready})
		assert.InDelta(t, time.Hour, levels[0].OldestAge, float64(time.Minute))
	}
}
