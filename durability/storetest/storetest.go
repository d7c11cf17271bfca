// Package storetest is the conformance suite that every store passes. Call
// [Run] or [RunClaims] from a test of your own store.
package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

const (
	// long outlasts any test, and brief ends before patience does.
	long     = time.Hour
	brief    = 20 * time.Millisecond
	patience = 30 * time.Second
)

// Run proves a store of envelopes and claims. newStore returns one that shares
// nothing with any other and is not yet prepared. It is called from parallel subtests.
//
// The tests of an optional interface, such as [durability.SelectiveFetcher], run
// if the store has it, also behind a decorator's Unwrap, and are skipped otherwise.
func Run(t *testing.T, newStore func(*testing.T) durability.Store) {
	t.Run("claims", func(t *testing.T) { RunClaims(t, func(t *testing.T) dedup.Store { return newStore(t) }) })
	for _, tests := range []map[string]func(queueSuite){queueTests, groupTests, transactionTests, inspectorTests, registryTests, abilityTests, flowTests} {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				store := newStore(t)
				require.NoError(t, store.PrepareEnvelopes(t.Context()))
				require.NoError(t, store.PrepareClaims(t.Context()))
				test(queueSuite{T: t, store: store, claims: claimSuite{t, store}})
			})
		}
	}
}

// RunClaims proves a store that keeps only claims. newStore is as for [Run].
func RunClaims(t *testing.T, newStore func(*testing.T) dedup.Store) {
	for _, tests := range []map[string]func(claimSuite){claimTests, historyTests} {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				store := newStore(t)
				require.NoError(t, store.PrepareClaims(t.Context()))
				require.NoError(t, store.Ping(t.Context()))
				test(claimSuite{t, store})
			})
		}
	}
}

// await waits for the store's clock to make something true.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(giveUp), "never happened: %s", what)
	}
}

// must returns a function that fails the test if err is set, and otherwise returns value.
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
