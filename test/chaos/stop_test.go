package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// endlessLease keeps a lapse from passing for a release or a settlement.
const endlessLease = time.Hour

func orderThrough(through door) shop.Order { return shop.Order{Key: "over " + string(through)} }

func TestSIGTERMLetsAHandlerOnEachTransportFinish(t *testing.T) {
	s := newScene(t)
	a := s.start(shop.Config{Pace: shop.Slow, Lease: endlessLease})
	outcomes := map[door]func() (answer, error){}
	for _, through := range allDoors {
		outcomes[through] = s.begin(through, a, orderThrough(through))
	}

	require.NoError(t, stop(t.Context(), a, 0))

	left, err := s.backlog(t.Context())
	require.NoError(t, err)
	assert.Zero(t, left)
	_, err = s.consumed(t.Context())
	require.NoError(t, err)
	b, receipts := s.start(shop.Config{}), map[string]string{}
	for through, outcome := range outcomes {
		got, err := outcome()
		require.NoError(t, err, through)
		repeat, err := s.order(overHTTP, b, orderThrough(through))
		require.NoError(t, err, through)
		assert.True(t, repeat.replayed, through)
		receipts[orderThrough(through).Key] = got.receipt
	}
	s.requireOneEffectEach(receipts)
}

func TestSIGTERMEndsTheProcessAndKeepsTheClaimsOfHandlersThatIgnoreIt(t *testing.T) {
	s := newScene(t)
	a := s.start(shop.Config{Pace: shop.Deaf, Lease: endlessLease, StopTimeout: time.Second})
	for _, through := range allDoors {
		s.begin(through, a, orderThrough(through))
	}

	require.NoError(t, stop(t.Context(), a, shop.ExitUnfinished))

	b := s.start(shop.Config{})
	for _, through := range allDoors {
		_, err := s.order(overHTTP, b, orderThrough(through))
		assert.ErrorIs(t, err, dedup.ErrInFlight, through)
	}
	left, err := s.backlog(t.Context())
	require.NoError(t, err)
	assert.Equal(t, durability.QueueStats{Running: 1}, left)
	books, err := shop.ReadBooks(t.Context(), s.store.Pool(), s.schema)
	require.NoError(t, err)
	assert.Empty(t, books.Effects)
}
