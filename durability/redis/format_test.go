package redis_test

import (
	"context"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
)

// loadFormat1 fills a server with what format 1 stored. The file is a promise: never change it.
// Its windows and its live lease last 150 years.
func loadFormat1(t *testing.T) *redis.Store {
	t.Helper()
	content, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var commands [][]string
	require.NoError(t, json.Unmarshal(content, &commands))

	addr := testenv.Redis(t)
	client := connect(t, addr)
	for _, command := range commands {
		args := make([]any, len(command))
		for i, arg := range command {
			args[i] = latin1(arg)
		}
		require.NoError(t, client.Do(t.Context(), args...).Err())
	}
	return prepared(t, at(addr))
}

// latin1 reads each character as one byte, which is how the file holds binary values.
func latin1(text string) (raw []byte) {
	for _, character := range text {
		raw = append(raw, byte(character))
	}
	return raw
}

var fixtureCaller = message.Caller{Tenant: "acme", ID: "user-1"}

func fixtureCall(key string, payload byte) dedup.Call {
	return dedup.Call{Key: key, Fingerprint: func() ([32]byte, error) { return [32]byte{payload, 0xff}, nil }}
}

func TestClaimsOfFormat1StillAnswerForTheirKeys(t *testing.T) {
	t.Parallel()
	engine := dedup.NewEngine(loadFormat1(t), dedup.EngineOptions{StoreTimeout: patience})
	require.NoError(t, engine.Start(t.Context()))
	defer func() { assert.NoError(t, engine.Stop(t.Context())) }()
	do := func(policy dedup.Policy, call dedup.Call) (dedup.Result, error) {
		guard, err := engine.Guard(dedup.Operation{Name: "orders.place"}, policy)
		require.NoError(t, err)
		return guard.Do(message.WithCaller(t.Context(), fixtureCaller), call, func(context.Context) ([]byte, error) { return []byte("ran"), nil })
	}
	strict := dedup.Idempotent(dedup.RejectChangedPayload())

	for key, policy := range map[string]dedup.Policy{"replied": dedup.Idempotent(), "strict": strict} {
		result, err := do(policy, fixtureCall(key, 1))
		require.NoError(t, err)
		assert.Equal(t, dedup.Result{Reply: []byte("order\x00\xff"), Replayed: true}, result)
	}
	_, err := do(strict, fixtureCall("strict", 2))
	assert.ErrorIs(t, err, dedup.ErrKeyReused)

	for key, want := range map[string]error{
		"done": dedup.ErrDuplicate, "running": dedup.ErrInFlight, "unknown": dedup.ErrOutcomeUnknown, "abandoned": dedup.ErrOutcomeUnknown,
	} {
		_, err := do(dedup.Deduplicated(), fixtureCall(key, 1))
		assert.ErrorIs(t, err, want, key)
	}
	_, err = do(dedup.Deduplicated(), fixtureCall("failed", 1))
	assert.Equal(t, "the card was declined", message.Public(err).Text)

	result, err := do(dedup.Deduplicated(), fixtureCall("lapsed", 1))
	require.NoError(t, err)
	assert.Equal(t, dedup.Result{Reply: []byte("ran")}, result)
}

func TestClaimsOfFormat1AreStillFound(t *testing.T) {
	t.Parallel()
	store := loadFormat1(t)
	for key, want := range map[string]dedup.State{
		"replied": dedup.StateReplied, "done": dedup.StateDone, "failed": dedup.StateFailed, "running": dedup.StateRunning,
		"lapsed": dedup.StateLapsed, "unknown": dedup.StateUnknown, "abandoned": dedup.StateUnknown,
	} {
		found, err := store.FindClaims(t.Context(), key, 10)
		require.NoError(t, err)
		require.Len(t, found, 1, key)
		assert.Equal(t, want, found[0].State, key)
		assert.Equal(t, dedup.Label{Tenant: "acme", Caller: "user-1", Operation: "orders.place", Key: key}, found[0].Label)
		assert.Equal(t, 2024, found[0].ClaimedAt.Year())
	}
}

func TestANewerFormatIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	for stored, want := range map[string]string{"2": "format 2, which is newer than this build's 1", "other": "choose another Options.Prefix"} {
		require.NoError(t, connect(t, addr).Set(t.Context(), "gulo:format", stored, 0).Err())
		assert.ErrorContains(t, open(t, at(addr)).PrepareClaims(t.Context()), want)
	}
}

func TestARunningBuildLeavesANewerClaimAlone(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t)
	store, client, claim := prepared(t, at(addr)), connect(t, addr), claimOf("k")
	require.NoError(t, client.HSet(t.Context(), claimKey(claim), "format", "2").Err())

	assert.ErrorContains(t, write(t, store, claim).Err, "format 2, which is newer than this build's 1")
	assert.Equal(t, map[string]string{"format": "2"}, client.HGetAll(t.Context(), claimKey(claim)).Val())
}
