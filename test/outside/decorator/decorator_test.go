package decorator_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/test/outside/decorator"
)

type placeOrder struct{}

func (placeOrder) MessageName() string { return "orders.place" }

type reserveStock struct{}

func (reserveStock) MessageName() string { return "stock.reserve" }

func openSQLite(t *testing.T) *sqlite.Store {
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "shop.db")})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	_, err = store.DB().ExecContext(t.Context(), `CREATE TABLE steps (name TEXT)`)
	require.NoError(t, err)
	return store
}

func record(ctx context.Context, step string) error {
	tx, err := sqlite.Tx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO steps VALUES (?)`, step)
	return err
}

// placeTwice runs a handler twice that, with its transaction open, invokes a deduplicated one.
// Unless the bus finds SQLite's dedup.SingleWriter, the nested claim waits for its own caller's lock.
func placeTwice(t *testing.T, store durability.Store) {
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(
		handlers.Request(func(ctx context.Context, _ placeOrder) (string, error) {
			if err := record(ctx, "placed"); err != nil {
				return "", err
			}
			return bus.Invoke[string](ctx, b, reserveStock{}, bus.Key("stock-1"))
		}, handlers.Transactional()),
		handlers.Request(func(ctx context.Context, _ reserveStock) (string, error) {
			return "reserved", record(ctx, "reserved")
		}, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())),
	)
	require.NoError(t, b.Start(t.Context()))
	defer func() { assert.NoError(t, b.Stop(context.Background())) }()

	for range 2 {
		reply, err := bus.Invoke[string](t.Context(), b, placeOrder{})
		require.NoError(t, err)
		assert.Equal(t, "reserved", reply)
	}
}

func TestSQLitesAbilitiesAndTransactionAreFoundBehindTwoDecorators(t *testing.T) {
	store := openSQLite(t)
	inner := &decorator.Counting{Store: store}
	outer := &decorator.Counting{Store: inner}

	placeTwice(t, outer)

	var steps string
	require.NoError(t, store.DB().QueryRowContext(t.Context(), `SELECT group_concat(name, ' ' ORDER BY rowid) FROM steps`).Scan(&steps))
	assert.Equal(t, "placed reserved placed", steps)
	assert.EqualValues(t, 2, outer.Commits.Load())
	assert.EqualValues(t, 2, inner.Commits.Load())
}

// writerSpy is a dedup.SingleWriter of its own, in front of SQLite's.
type writerSpy struct {
	durability.Store
	asked atomic.Bool
}

func (s *writerSpy) Unwrap() durability.Store { return s.Store }

func (s *writerSpy) InTransaction(ctx context.Context) bool {
	s.asked.Store(true)
	return s.Store.(dedup.SingleWriter).InTransaction(ctx)
}

func TestTheOutermostLayerWithAnAbilityIsAsked(t *testing.T) {
	spy := &writerSpy{Store: openSQLite(t)}

	placeTwice(t, &decorator.Counting{Store: spy})

	assert.True(t, spy.asked.Load())
}

// opaque embeds a store, and has no Unwrap.
type opaque struct{ durability.Store }

type opaqueTx struct{ durability.Tx }

func (o opaque) Begin(ctx context.Context, isolation sql.IsolationLevel) (durability.Tx, error) {
	tx, err := o.Store.Begin(ctx, isolation)
	return opaqueTx{tx}, err
}

func TestATransactionWithoutUnwrapIsToldWhatItLacks(t *testing.T) {
	b := bus.New(bus.Options{Store: opaque{openSQLite(t)}})
	b.Register(handlers.Request(func(ctx context.Context, _ placeOrder) (string, error) {
		return "", record(ctx, "placed")
	}, handlers.Transactional()))
	require.NoError(t, b.Start(t.Context()))
	defer func() { assert.NoError(t, b.Stop(context.Background())) }()

	_, err := bus.Invoke[string](t.Context(), b, placeOrder{})

	assert.ErrorContains(t, err, "Unwrap() durability.Tx")
}
