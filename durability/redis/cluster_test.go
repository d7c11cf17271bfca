package redis_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// These share one cluster, which is slow to form, and change it in turn.
func TestCluster(t *testing.T) {
	t.Parallel()
	addrs := testenv.RedisCluster(t)
	options := redis.Options{URL: "redis://" + addrs[0], Cluster: true}

	t.Run("a standalone client is refused", func(t *testing.T) {
		assert.ErrorContains(t, open(t, at(addrs[0])).PrepareClaims(t.Context()), "set Options.Cluster")
	})

	t.Run("an evicting policy on any master is refused", func(t *testing.T) {
		for _, addr := range addrs {
			node := connect(t, addr)
			require.NoError(t, node.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
			assert.ErrorContains(t, open(t, options).PrepareClaims(t.Context()), "node "+addr+": maxmemory-policy is volatile-lru")
			require.NoError(t, node.ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
		}
	})

	t.Run("one batch spans every node, even one that has lost the script", func(t *testing.T) {
		store := prepared(t, options)
		for range 2 {
			var changes []dedup.Change
			for i := range 60 {
				changes = append(changes, claimOf(strconv.Itoa(i)))
			}
			answers, err := store.WriteClaims(t.Context(), changes)
			require.NoError(t, err)
			for _, answer := range answers {
				require.Equal(t, dedup.Answer{Verdict: dedup.Applied}, answer)
			}
			require.NoError(t, connect(t, addrs[1]).ScriptFlush(t.Context()).Err())
		}
		for _, addr := range addrs {
			assert.Greater(t, connect(t, addr).DBSize(t.Context()).Val(), int64(1))
		}
	})

	t.Run("a claim follows its slot to another node", func(t *testing.T) {
		store, claim := prepared(t, options), claimOf("moved")
		apply(t, store, claim)
		moveSlot(t, addrs, claimKey(claim))

		apply(t, store, settlementOf(claim, "reply"))
		assert.Equal(t, replayOf("reply"), write(t, store, repeatOf(claim)))

		moveSlot(t, addrs, claimKey(claim))
		released, err := store.ForceClaim(t.Context(), claim.ID, dedup.ActionRelease)
		require.NoError(t, err)
		assert.True(t, released)
	})
}

// moveSlot migrates the slot of key, as a resharding does.
func moveSlot(t *testing.T, addrs []string, key string) {
	t.Helper()
	ctx, from := t.Context(), 0
	for connect(t, addrs[from]).Exists(ctx, key).Val() == 0 {
		from++
	}
	to := (from + 1) % len(addrs)
	source, target := connect(t, addrs[from]), connect(t, addrs[to])
	slot, targetID := source.ClusterKeySlot(ctx, key).Val(), target.ClusterMyID(ctx).Val()

	require.NoError(t, target.Do(ctx, "cluster", "setslot", slot, "importing", source.ClusterMyID(ctx).Val()).Err())
	require.NoError(t, source.Do(ctx, "cluster", "setslot", slot, "migrating", targetID).Err())
	for _, name := range source.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
		require.NoError(t, source.Migrate(ctx, "127.0.0.1", addrs[to][len("127.0.0.1:"):], name, 0, patience).Err())
	}
	for i := range addrs {
		require.NoError(t, connect(t, addrs[(to+i)%len(addrs)]).Do(ctx, "cluster", "setslot", slot, "node", targetID).Err())
	}
}
