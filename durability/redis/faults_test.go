package redis_test

import (
	"context"
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func indexKey(key string) string { return "gulo:{" + hex.EncodeToString(dedup.KeyPrefix(key)) + "}" }

func claimKey(claim dedup.Change) string {
	return indexKey(claim.Label.Key) + ":" + claim.ID.String()[16:]
}

func TestAChangeThatTheClientSendsAgainIsAppliedOnce(t *testing.T) {
	t.Parallel()
	proxy := testenv.Proxy(t, testenv.Redis(t))
	store, claim := prepared(t, at(proxy.Addr())), claimOf("k")
	apply(t, store, claimOf("loads the script"))

	for _, change := range []dedup.Change{claim, settlementOf(claim, "reply")} {
		dropped := proxy.DropAnswerTo([]byte(claimKey(claim)))
		apply(t, store, change)
		<-dropped
	}

	assert.Equal(t, replayOf("reply"), write(t, store, repeatOf(claim)))
}

func TestAForcedReleaseIsNeverSentAgain(t *testing.T) {
	t.Parallel()
	proxy := testenv.Proxy(t, testenv.Redis(t))
	store, claim := prepared(t, at(proxy.Addr())), claimOf("k")
	apply(t, store, claim)

	proxy.DropAnswerTo([]byte(claimKey(claim)))
	_, err := store.ForceClaim(t.Context(), claim.ID, dedup.ActionRelease)

	require.Error(t, err, "a second copy would have got an answer")
	apply(t, store, repeatOf(claim))
}

func TestClaimsOutliveAKilledServerThatSyncsItsLog(t *testing.T) {
	t.Parallel()
	server := testenv.RedisServer(t, "--appendonly", "yes", "--appendfsync", "always")
	store, claim := prepared(t, at(server.Addr())), claimOf("k")
	apply(t, store, claim, settlementOf(claim, "reply"))

	server.Kill()
	_, err := store.WriteClaims(t.Context(), []dedup.Change{repeatOf(claim)})
	require.Error(t, err)
	require.NoError(t, server.Start(t.Context()))

	// The server has forgotten the script, and the client may pause before it dials again.
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		answers, err := store.WriteClaims(t.Context(), []dedup.Change{repeatOf(claim)})
		require.NoError(c, err)
		assert.Equal(c, replayOf("reply"), answers[0])
	}, patience, tick)
}

func TestAWholeBatchGoesThroughAfterTheScriptIsFlushed(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, first := prepared(t, at(addr)), claimOf("k")
	apply(t, store, first)
	require.NoError(t, connect(t, addr).ScriptFlush(t.Context()).Err())

	answers, err := store.WriteClaims(t.Context(), []dedup.Change{claimOf("a"), settlementOf(first, "reply"), claimOf("b")})

	require.NoError(t, err)
	applied := dedup.Answer{Verdict: dedup.Applied}
	assert.Equal(t, []dedup.Answer{applied, applied, applied}, answers)
}

func TestAFullServerTakesNoNewClaimsButFinishesAndReplaysItsOwn(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, claim := prepared(t, at(addr)), claimOf("k")
	apply(t, store, claim)
	require.NoError(t, connect(t, addr).ConfigSet(t.Context(), "maxmemory", "1").Err())

	assert.ErrorContains(t, write(t, store, claimOf("new")).Err, "OOM")
	apply(t, store, dedup.Change{Action: dedup.ActionRenew, ID: claim.ID, Token: claim.Token, Lease: time.Hour}, settlementOf(claim, "reply"))
	assert.Equal(t, replayOf("reply"), write(t, prepared(t, at(addr)), repeatOf(claim)))
}

func TestAForeignValueFailsOnlyItsOwnKey(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, client := prepared(t, at(addr)), connect(t, addr)
	badClaim, badIndex := claimOf("a"), claimOf("b")
	require.NoError(t, client.MSet(t.Context(), claimKey(badClaim), "text", indexKey("b"), "text").Err())

	answers, err := store.WriteClaims(t.Context(), []dedup.Change{badClaim, badIndex, claimOf("c")})

	require.NoError(t, err)
	assert.ErrorContains(t, answers[0].Err, "WRONGTYPE")
	assert.ErrorContains(t, answers[1].Err, "WRONGTYPE")
	assert.Equal(t, dedup.Answer{Verdict: dedup.Applied}, answers[2])
	assert.Zero(t, client.Exists(t.Context(), claimKey(badIndex)).Val(), "a change that failed was applied")
}

func TestASilentServerHoldsAWriteOnlyUntilItsDeadline(t *testing.T) {
	t.Parallel()
	proxy := testenv.Proxy(t, testenv.Redis(t))
	store := prepared(t, at(proxy.Addr()+"?read_timeout=1h"))
	apply(t, store, claimOf("a"))
	proxy.Freeze()

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := store.WriteClaims(ctx, []dedup.Change{claimOf("b")})

	require.Error(t, err)
	proxy.Resume()
	apply(t, store, claimOf("c"))
}

func TestNothingButTheMarkerOutlivesItsWindow(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, client := prepared(t, at(addr)), connect(t, addr)
	settled, abandoned, released := claimOf("k"), claimOf("k"), claimOf("k")
	settled.Window, abandoned.Window, abandoned.Lease = tick, tick, tick

	apply(t, store, settled, abandoned, released, settlementOf(settled, "reply"),
		dedup.Change{Action: dedup.ActionRelease, ID: released.ID, Token: released.Token})

	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, []string{"gulo:format"}, client.Keys(t.Context(), "*").Val())
	}, patience, tick)
}

func TestAKeyInConstantUseListsOnlyItsLiveClaims(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, client, brief := prepared(t, at(addr)), connect(t, addr), claimOf("k")
	brief.Lease, brief.Window = tick, tick
	apply(t, store, claimOf("k"), brief)
	require.Eventually(t, func() bool { return client.Exists(t.Context(), claimKey(brief)).Val() == 0 }, patience, tick)

	apply(t, store, claimOf("k"))

	assert.EqualValues(t, 2, client.ZCard(t.Context(), indexKey("k")).Val())
}

func TestARepeatWritesNothing(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, client, claim := prepared(t, at(addr)), connect(t, addr), claimOf("k")
	writes := func() string { return client.InfoMap(t.Context()).Item("Persistence", "rdb_changes_since_last_save") }
	apply(t, store, claim, settlementOf(claim, "reply"))
	before := writes()

	assert.Equal(t, replayOf("reply"), write(t, store, repeatOf(claim)))

	require.NotEmpty(t, before)
	assert.Equal(t, before, writes())
}
