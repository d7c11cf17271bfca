package store_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/storetest"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/test/outside/store"
)

// snippet:start conformance
func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) durability.Store { return store.New() })
}

// snippet:end

type placeOrder struct{ Fail bool }

func (placeOrder) MessageName() string { return "orders.place" }

type shipOrder struct{}

func (shipOrder) MessageName() string { return "orders.ship" }

type addGift struct{}

func (addGift) MessageName() string { return "orders.add_gift" }

var errRefused = errors.New("refused")

func count(ctx context.Context, name string) error {
	tx, err := store.Tx(ctx)
	if err != nil {
		return err
	}
	return tx.Add(name, 1)
}

func start(t *testing.T, s *store.Store, setup func(*bus.Bus) handlers.Set) *bus.Bus {
	b := bus.New(bus.Options{Store: s, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(setup(b)...)
	require.NoError(t, b.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, b.Stop(context.Background())) })
	return b
}

func TestWritesSendsAndTheClaimCommitTogether(t *testing.T) {
	s := store.New()
	b := start(t, s, func(b *bus.Bus) handlers.Set {
		return handlers.Set{
			handlers.Request(func(ctx context.Context, order placeOrder) (string, error) {
				err := errors.Join(count(ctx, "placed"), b.Send(ctx, shipOrder{}))
				if order.Fail {
					return "", errRefused
				}
				return "placed", err
			}, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())),
			handlers.Command(func(ctx context.Context, _ shipOrder) error { return count(ctx, "shipped") }, handlers.Transactional()),
		}
	})

	_, err := bus.Invoke[string](t.Context(), b, placeOrder{Fail: true}, bus.Key("order-1"))
	require.ErrorIs(t, err, errRefused)
	for range 2 {
		reply, err := bus.Invoke[string](t.Context(), b, placeOrder{}, bus.Key("order-1"))
		require.NoError(t, err)
		assert.Equal(t, "placed", reply)
	}

	require.Eventually(t, func() bool {
		queues, err := s.QueueStats(t.Context())
		return err == nil && len(queues) == 0
	}, time.Minute, time.Millisecond)
	assert.Equal(t, 1, s.Counter("placed"))
	assert.Equal(t, 1, s.Counter("shipped"))
}

func TestANestedHandlerThatFailsUndoesOnlyItsOwnWrites(t *testing.T) {
	s := store.New()
	b := start(t, s, func(b *bus.Bus) handlers.Set {
		return handlers.Set{
			handlers.Request(func(ctx context.Context, _ placeOrder) (string, error) {
				err := count(ctx, "placed")
				_, giftErr := bus.Invoke[string](ctx, b, addGift{})
				assert.ErrorIs(t, giftErr, errRefused)
				return "placed", err
			}, handlers.Transactional()),
			handlers.Request(func(ctx context.Context, _ addGift) (string, error) {
				assert.NoError(t, count(ctx, "gifts"))
				return "", errRefused
			}, handlers.Transactional()),
		}
	})

	_, err := bus.Invoke[string](t.Context(), b, placeOrder{})

	require.NoError(t, err)
	assert.Equal(t, 1, s.Counter("placed"))
	assert.Zero(t, s.Counter("gifts"))
}

func TestOnlyARunningHandlerHasATransaction(t *testing.T) {
	var kept store.Counters
	b := start(t, store.New(), func(*bus.Bus) handlers.Set {
		return handlers.Set{handlers.Request(func(ctx context.Context, _ placeOrder) (_ string, err error) {
			kept, err = store.Tx(ctx)
			return "placed", err
		}, handlers.Transactional())}
	})
	_, err := bus.Invoke[string](t.Context(), b, placeOrder{})
	require.NoError(t, err)

	assert.ErrorIs(t, kept.Add("late", 1), sql.ErrTxDone)
	assert.ErrorContains(t, count(t.Context(), "outside"), "handlers.Transactional()")
}
