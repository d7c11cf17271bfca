package redis_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func follow(t *testing.T, replica, primary string) {
	t.Helper()
	host, port, err := net.SplitHostPort(primary)
	require.NoError(t, err)
	require.NoError(t, connect(t, replica).Do(t.Context(), "replicaof", host, port).Err())
}

func promote(t *testing.T, addr string) {
	t.Helper()
	require.NoError(t, connect(t, addr).Do(t.Context(), "replicaof", "no", "one").Err())
}

// startPair returns a primary and its replica.
func startPair(t *testing.T) (primary, replica string) {
	primary, replica = testenv.Redis(t, "--repl-diskless-sync-delay", "0"), testenv.Redis(t, "--repl-diskless-sync-delay", "0")
	follow(t, replica, primary)
	return primary, replica
}

func awaitClaim(t *testing.T, addr string, claim dedup.Change) {
	t.Helper()
	client := connect(t, addr)
	require.Eventually(t, func() bool { return client.Exists(t.Context(), claimKey(claim)).Val() == 1 }, patience, tick)
}

func TestTheStoreFollowsASwitchoverBetweenTheServersOfItsURL(t *testing.T) {
	t.Parallel()
	first, second := startPair(t)
	options := at(first + "?addr=" + second)
	store, claim := prepared(t, options), claimOf("k")
	apply(t, store, claim)
	awaitClaim(t, second, claim)

	follow(t, first, second)
	require.ErrorIs(t, store.Ping(t.Context()), durability.ErrUnavailable, "both are replicas")
	promote(t, second)

	apply(t, store, settlementOf(claim, "reply"))
	require.NoError(t, store.Ping(t.Context()))
	assert.Equal(t, replayOf("reply"), write(t, prepared(t, at(second)), repeatOf(claim)))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		late := open(t, options)
		require.NoError(c, late.PrepareClaims(t.Context()))
		released, err := late.ForceClaim(t.Context(), claim.ID, dedup.ActionRelease)
		require.NoError(c, err)
		assert.True(c, released)
	}, patience, tick)
}

func TestTheStoreLeavesASilentPrimaryOnceAnotherIsPromoted(t *testing.T) {
	t.Parallel()
	first, second := startPair(t)
	proxy := testenv.Proxy(t, first)
	store, claim := prepared(t, at(proxy.Addr()+"?read_timeout=1h&addr="+second)), claimOf("k")
	apply(t, store, claim)
	awaitClaim(t, second, claim)
	proxy.Freeze()
	promote(t, second)

	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return store.Ping(ctx) == nil
	}, patience, tick)

	apply(t, store, settlementOf(claim, "reply"))
}

func TestTheStoreFollowsANameThatMovesToTheNewPrimary(t *testing.T) {
	t.Parallel()
	first, second := startPair(t)
	var resolvesTo atomic.Pointer[string]
	resolvesTo.Store(&first)
	client := goredis.NewClient(&goredis.Options{Addr: first, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *resolvesTo.Load())
	}})
	defer client.Close()
	store, claim := prepared(t, redis.Options{Client: client}), claimOf("k")
	apply(t, store, claim)
	awaitClaim(t, second, claim)

	promote(t, second)
	follow(t, first, second)
	require.Error(t, store.Ping(t.Context()))
	resolvesTo.Store(&second)

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		answers, err := store.WriteClaims(t.Context(), []dedup.Change{repeatOf(claim), settlementOf(claim, "reply")})
		require.NoError(c, err)
		assert.Equal(c, dedup.Applied, answers[1].Verdict)
	}, patience, tick)
	assert.NoError(t, store.Ping(t.Context()))
}

type chargeCard struct{}

func (chargeCard) MessageName() string { return "test.charge_card" }

func TestAReplyOutlivesASpellAsAReplicaWhileItsHandlerFinishes(t *testing.T) {
	t.Parallel()
	addr, away := testenv.Redis(t), testenv.Proxy(t, testenv.Redis(t))
	away.Freeze()
	var runs atomic.Int32
	b := bus.New(bus.Options{ClaimStore: open(t, at(addr)), Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Request(func(context.Context, chargeCard) (int32, error) {
		follow(t, addr, away.Addr())
		return runs.Add(1), nil
	}, handlers.Dedup(dedup.Idempotent(dedup.Wait(patience)))))
	require.NoError(t, b.Start(t.Context()))
	defer func() { assert.NoError(t, b.Stop(context.Background())) }()
	replies := make(chan int32, 2)
	charge := func() {
		reply, err := bus.Invoke[int32](t.Context(), b, chargeCard{}, bus.Key("k"))
		assert.NoError(t, err)
		replies <- reply
	}

	go charge()
	client := connect(t, addr)
	require.Eventually(t, func() bool {
		return strings.Contains(client.Info(t.Context(), "errorstats").Val(), "READONLY")
	}, patience, tick)
	require.Eventually(t, func() bool { return !b.Health(t.Context()).Ready }, patience, tick)
	promote(t, addr)

	assert.EqualValues(t, 1, <-replies)
	charge()
	assert.EqualValues(t, 1, <-replies)
	assert.Eventually(t, func() bool { return b.Health(t.Context()).Ready }, patience, tick)
}

func TestAReplicaThatLagsNeverSaysThatAClaimIsLost(t *testing.T) {
	t.Parallel()
	primary, stale := testenv.Redis(t), testenv.Redis(t)
	store, claim := prepared(t, at(stale)), claimOf("k")
	link := testenv.Proxy(t, primary)
	link.Freeze()
	follow(t, stale, link.Addr())
	apply(t, prepared(t, at(primary)), claim)

	for _, action := range []dedup.Action{dedup.ActionSettle, dedup.ActionRenew, dedup.ActionRelease} {
		_, err := store.WriteClaims(t.Context(), []dedup.Change{{Action: action, ID: claim.ID, Token: claim.Token}})
		assert.ErrorContains(t, err, "READONLY")
	}
}

func TestAServerThatTakesNoClaimsIsUnreadyUntilItIsMended(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, client := prepared(t, at(addr)), connect(t, addr)
	for setting, cause := range map[string]string{"maxmemory": "OOM", "min-replicas-to-write": "NOREPLICAS"} {
		require.NoError(t, client.ConfigSet(t.Context(), setting, "1").Err())
		err := store.Ping(t.Context())
		require.ErrorIs(t, err, durability.ErrUnavailable)
		require.ErrorContains(t, err, cause)

		require.NoError(t, client.ConfigSet(t.Context(), setting, "0").Err())
		require.NoError(t, store.Ping(t.Context()))
	}
	assert.Equal(t, []string{"gulo:format"}, client.Keys(t.Context(), "*").Val())
}

func TestASlotOrNodeThatIsDownFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	addrs := testenv.RedisCluster(t)
	store := prepared(t, redis.Options{URL: "redis://" + addrs[0], Cluster: true})
	var claims []dedup.Change
	for i := range 30 {
		claims = append(claims, claimOf(strconv.Itoa(i)))
	}
	apply(t, store, claims...)
	slot := connect(t, addrs[0]).ClusterKeySlot(t.Context(), claimKey(claims[0])).Val()
	for _, addr := range addrs {
		node := connect(t, addr)
		require.NoError(t, node.ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
		require.NoError(t, node.ConfigSet(t.Context(), "cluster-node-timeout", "600000").Err())
	}
	for _, addr := range addrs {
		require.NoError(t, connect(t, addr).ClusterDelSlots(t.Context(), int(slot)).Err())
	}

	answers, err := store.WriteClaims(t.Context(), append([]dedup.Change{settlementOf(claims[0], "reply")}, claims...))
	require.NoError(t, err)
	assert.Equal(t, dedup.Answer{Verdict: dedup.Busy}, answers[0], "a settlement must be tried again with its reply")
	require.Error(t, answers[1].Err)
	for _, answer := range answers[2:] {
		assert.Equal(t, dedup.Answer{Verdict: dedup.Applied}, answer)
	}
	require.NoError(t, store.Ping(t.Context()))

	silent, claims := connect(t, addrs[1]), claims[1:]
	onSilent := make([]bool, len(claims))
	for i, claim := range claims {
		onSilent[i] = silent.Exists(t.Context(), claimKey(claim)).Val() == 1
	}
	require.Contains(t, onSilent, true)
	require.NoError(t, silent.Do(t.Context(), "client", "pause", 600_000, "write").Err())
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		answers, err := store.WriteClaims(ctx, claims)
		require.NoError(c, err)
		require.NoError(c, ctx.Err())
		for i, answer := range answers {
			assert.Equal(c, onSilent[i], answer.Err != nil)
		}
	}, patience, tick)
}

func TestABatchOfRepeatsBringsBackABoundedSizeOfReplies(t *testing.T) {
	t.Parallel()
	store, reply := prepared(t, at(testenv.Redis(t))), strings.Repeat("x", 1<<20)
	var repeats []dedup.Change
	for i := range 20 {
		claim := claimOf(strconv.Itoa(i))
		apply(t, store, claim, settlementOf(claim, reply))
		repeats = append(repeats, repeatOf(claim))
	}

	answers, err := store.WriteClaims(t.Context(), append(repeats, claimOf("new")))

	require.NoError(t, err)
	assert.Len(t, answers[7].Record.Reply, len(reply))
	assert.Equal(t, dedup.Answer{Verdict: dedup.Busy}, answers[8])
	assert.Equal(t, dedup.Applied, answers[20].Verdict)
	assert.Len(t, write(t, store, repeats[8]).Record.Reply, len(reply))
}

// It is not parallel, since it replaces the default logger.
func TestAMultiDBClientStartsWithAWarning(t *testing.T) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))

	open(t, redis.Options{Client: new(goredis.MultiDBClient)})

	assert.Contains(t, logged.String(), "may switch to a database that lacks the claims")
}
