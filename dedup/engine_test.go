package dedup_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/sqlite"
)

// gatedStore is a real store whose claims of a key wait for that key's gate.
type gatedStore struct {
	dedup.Store
	gates   map[string]chan struct{}
	entered chan string
}

func (h gatedStore) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	if key := changes[0].Label.Key; h.gates[key] != nil {
		h.entered <- key
		<-h.gates[key]
	}
	return h.Store.WriteClaims(ctx, changes)
}

func atMostOnce(t *testing.T, store *gatedStore) (*dedup.Engine, *dedup.Guard) {
	file, err := sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "claims.db")})
	require.NoError(t, err)
	store.Store = file
	engine := dedup.NewEngine(store, dedup.EngineOptions{})
	require.NoError(t, engine.Start(t.Context()))
	t.Cleanup(func() {
		assert.NoError(t, engine.Stop(context.Background()))
		assert.NoError(t, file.Close(context.Background()))
	})
	guard, err := engine.Guard(dedup.Operation{Name: "pay"}, dedup.Deduplicated(dedup.AtMostOnce()))
	require.NoError(t, err)
	return engine, guard
}

func succeed(context.Context) ([]byte, error) { return nil, nil }

func TestStopReleasesAClaimThatIsWrittenAfterItsCallerHasGone(t *testing.T) {
	store := &gatedStore{gates: map[string]chan struct{}{"first": make(chan struct{}), "gone": make(chan struct{})}, entered: make(chan string)}
	engine, guard := atMostOnce(t, store)
	ctx, giveUp := context.WithCancel(t.Context())
	ended := make(chan error)
	call := func(ctx context.Context, key string) {
		go func() {
			_, err := guard.Do(ctx, dedup.Call{Key: key}, succeed)
			ended <- err
		}()
		<-store.entered
	}
	call(t.Context(), "first")
	call(ctx, "gone") // beside the first, it is written by a goroutine that outlives it
	close(store.gates["first"])
	require.NoError(t, <-ended)
	giveUp()
	require.ErrorIs(t, <-ended, context.Canceled)

	opened := make(chan struct{})
	time.AfterFunc(100*time.Millisecond, func() {
		close(opened)
		close(store.gates["gone"])
	})
	require.NoError(t, engine.Stop(t.Context()))
	select {
	case <-opened:
	default:
		require.Fail(t, "Stop returned while a claim was being written")
	}
	claims, err := store.FindClaims(t.Context(), "gone", 1)
	require.NoError(t, err)
	assert.Empty(t, claims)
}

// foreignContext makes package context watch it from a goroutine.
type foreignContext struct {
	context.Context
	done chan struct{}
}

func (f foreignContext) Done() <-chan struct{} { return f.done }

// lockless grants every change. A real store's locks would hide a data race from the detector.
type lockless struct{ dedup.Store }

func (lockless) PrepareClaims(context.Context) error { return nil }

func (lockless) WriteClaims(_ context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	return slices.Repeat([]dedup.Answer{{Verdict: dedup.Applied}}, len(changes)), nil
}

func TestAContextOfAnotherKindCausesNoDataRace(t *testing.T) {
	engine := dedup.NewEngine(lockless{}, dedup.EngineOptions{})
	require.NoError(t, engine.Start(t.Context()))
	defer func() { assert.NoError(t, engine.Stop(t.Context())) }()
	guard, err := engine.Guard(dedup.Operation{Name: "pay"}, dedup.Deduplicated())
	require.NoError(t, err)
	for i := range 500 {
		_, err := guard.Do(foreignContext{t.Context(), make(chan struct{})}, dedup.Call{Key: fmt.Sprint(i)}, succeed)
		require.NoError(t, err)
	}
}
