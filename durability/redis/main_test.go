package redis_test

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/redis"
)

const (
	patience = time.Minute
	tick     = 10 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func at(addr string) redis.Options { return redis.Options{URL: "redis://" + addr} }

func open(t *testing.T, options redis.Options) *redis.Store {
	t.Helper()
	store, err := redis.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	return store
}

func prepared(t *testing.T, options redis.Options) *redis.Store {
	t.Helper()
	store := open(t, options)
	require.NoError(t, store.PrepareClaims(t.Context()))
	return store
}

func connect(t *testing.T, addr string) *goredis.Client {
	t.Helper()
	client := goredis.NewClient(&goredis.Options{Addr: addr, ReadTimeout: patience})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// claimOf returns a claim on a new identity made with key.
func claimOf(key string) dedup.Change {
	change := dedup.Change{Action: dedup.ActionClaim, Token: 1, Lease: time.Hour, Window: time.Hour, Label: dedup.Label{Key: key}}
	_, _ = rand.Read(change.ID[:])
	copy(change.ID[:], dedup.KeyPrefix(key))
	return change
}

func settlementOf(claim dedup.Change, reply string) dedup.Change {
	return dedup.Change{Action: dedup.ActionSettle, ID: claim.ID, Token: claim.Token, State: dedup.StateReplied, Reply: []byte(reply)}
}

func repeatOf(claim dedup.Change) dedup.Change {
	claim.Token++
	return claim
}

func write(t *testing.T, store dedup.Store, change dedup.Change) dedup.Answer {
	t.Helper()
	answers, err := store.WriteClaims(t.Context(), []dedup.Change{change})
	require.NoError(t, err)
	return answers[0]
}

func apply(t *testing.T, store dedup.Store, changes ...dedup.Change) {
	t.Helper()
	for _, change := range changes {
		require.Equal(t, dedup.Answer{Verdict: dedup.Applied}, write(t, store, change))
	}
}

func replayOf(reply string) dedup.Answer {
	return dedup.Answer{Verdict: dedup.Refused, Record: dedup.Record{State: dedup.StateReplied, Reply: []byte(reply)}}
}
