package redis_test

import (
	"context"
	"sync/atomic"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestOpenNamesWhatIsWrongWithItsOptions(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	client, ring := connect(t, addr), goredis.NewRing(&goredis.RingOptions{})
	defer ring.Close()
	for _, test := range []struct {
		options redis.Options
		want    string
	}{
		{redis.Options{}, "set one of"},
		{redis.Options{URL: "redis://" + addr, Client: client}, "set one of"},
		{redis.Options{Client: client, Cluster: true}, "pass a ClusterClient"},
		{redis.Options{Client: client, Prefix: "{app}"}, "holds a brace"},
		{redis.Options{Client: ring}, "a Ring moves keys"},
		{redis.Options{URL: "http://" + addr}, "invalid URL scheme"},
		{redis.Options{URL: "redis://user:secret@" + addr + "x"}, "invalid port"},
		{redis.Options{URL: "redis://user:secret@" + addr + "x", Cluster: true}, "invalid port"},
	} {
		_, err := redis.Open(test.options)
		require.ErrorContains(t, err, test.want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestCloseEndsOnlyTheStoresOwnClient(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	client := connect(t, addr)
	borrowing, owning := prepared(t, redis.Options{Client: client}), prepared(t, at(addr))

	require.NoError(t, borrowing.Close(t.Context()))
	require.NoError(t, owning.Close(t.Context()))

	assert.NoError(t, client.Ping(t.Context()).Err())
	assert.ErrorIs(t, owning.Ping(t.Context()), goredis.ErrClosed)
}

func TestAnEvictingServerIsRefused(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	for _, policy := range []string{"allkeys-lru", "volatile-lru", "volatile-ttl"} {
		require.NoError(t, connect(t, addr).ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
		assert.ErrorContains(t, open(t, at(addr)).PrepareClaims(t.Context()), "maxmemory-policy is "+policy)
	}
}

func TestThePolicyIsReadWhereConfigIsDisabled(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t, "--maxmemory-policy", "allkeys-lfu", "--rename-command", "CONFIG", "")
	assert.ErrorContains(t, open(t, at(addr)).PrepareClaims(t.Context()), "maxmemory-policy is allkeys-lfu")
}

func TestAUserConfinedToThePrefixAndDeniedInfoIsServed(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	require.NoError(t, connect(t, addr).Do(t.Context(), "acl", "setuser", "app", "on", ">pw", "~gulo:*", "+@all", "-@dangerous").Err())
	store, claim := prepared(t, redis.Options{URL: "redis://app:pw@" + addr}), claimOf("k")

	apply(t, store, claim, settlementOf(claim, "reply"))

	assert.Equal(t, replayOf("reply"), write(t, store, repeatOf(claim)))
}

func TestPrefixesShareNoClaims(t *testing.T) {
	t.Parallel()
	url, claim := "redis://"+testenv.Redis(t), claimOf("k")
	apply(t, prepared(t, redis.Options{URL: url, Prefix: "one"}), claim)
	apply(t, prepared(t, redis.Options{URL: url, Prefix: "two"}), repeatOf(claim))
}

type charge struct{ Cents int }

func (charge) MessageName() string { return "payments.charge" }

func TestTwoApplicationsWithTheModuleRunAKeyOnce(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	var runs atomic.Int64
	handle := func(context.Context, charge) (int64, error) { return runs.Add(1), nil }
	for range 2 {
		var b *bus.Bus
		app := fxtest.New(t, fx.NopLogger, fx.StartTimeout(patience),
			redis.Module(at(addr)),
			bus.Module(bus.Options{Durability: durability.Options{EnableMessageDeduplication: true, StoreTimeout: patience}}),
			handlers.Supply(handlers.Request(handle, handlers.Dedup(dedup.Idempotent()))),
			fx.Populate(&b),
		).RequireStart()
		reply, err := bus.Invoke[int64](t.Context(), b, charge{Cents: 100}, bus.Key("k"))
		app.RequireStop()
		require.NoError(t, err)
		assert.EqualValues(t, 1, reply)
	}
	assert.EqualValues(t, 1, runs.Load())
}
