package bustest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type PlaceOrder struct{ SKU string }

func (PlaceOrder) MessageName() string { return "orders.place" }

type OrderPlaced struct{ SKU string }

func (OrderPlaced) MessageName() string { return "orders.placed" }

type Remind struct{ SKU string }

func (Remind) MessageName() string { return "orders.remind" }

var errNoMail = errors.New("the mail server is away")

func orderHandlers(b *bus.Bus) handlers.Set {
	return handlers.Set{
		handlers.Command(func(ctx context.Context, cmd PlaceOrder) error {
			return errors.Join(b.Publish(ctx, OrderPlaced(cmd)), b.Send(ctx, Remind(cmd), bus.Delay(24*time.Hour), bus.Group(cmd.SKU)))
		}, handlers.Dedup(dedup.Deduplicated())),
		handlers.Event("stock", func(context.Context, OrderPlaced) error { return nil }),
		handlers.Command(func(context.Context, Remind) error { return errNoMail }),
	}
}

// snippet:start test
func TestAnOrderSentTwiceIsPlacedOnce(t *testing.T) {
	b := bustest.New(t, bus.Options{}, func(b *bustest.Bus) handlers.Set { return orderHandlers(b.Bus) })
	place := func(ctx context.Context) error { return b.Send(ctx, PlaceOrder{SKU: "tea"}, bus.Key("order-1")) }

	first := b.Track(place)
	assert.Equal(t, []OrderPlaced{{SKU: "tea"}}, bustest.Sent[OrderPlaced](first))
	assert.Len(t, first.Handled, 2) // the command, and the event's subscriber

	again := b.Track(place)
	assert.Len(t, again.Refused, 1)
	assert.Empty(t, again.Handled)

	tomorrow := b.RunScheduled() // the reminder, whose handler always fails
	require.Len(t, tomorrow.Dead, 1)
	assert.ErrorIs(t, tomorrow.Dead[0].Err, errNoMail)
}

// snippet:end

func TestTrackWaitsForMessagesOfTheTestsOwnTransaction(t *testing.T) {
	b := bustest.New(t, bus.Options{}, func(b *bustest.Bus) handlers.Set { return orderHandlers(b.Bus) })
	for range 20 {
		report := b.Track(func(ctx context.Context) error {
			tx, err := b.Store.DB().BeginTx(ctx, nil)
			require.NoError(t, err)
			return errors.Join(b.Publish(ctx, OrderPlaced{}, bus.Through(b.Store.Outbox(tx))), tx.Commit())
		})
		require.NoError(t, report.Err)
		require.Len(t, report.Handled, 1)
		assert.Equal(t, "orders.placed/stock", report.Handled[0].Handler)
	}
}

func TestTrackLeavesWhatWaitsBehindAScheduledMessage(t *testing.T) {
	t.Run("on its own file", func(t *testing.T) { leavesWhatWaits(t, bus.Options{}) })
	t.Run("on PostgreSQL", func(t *testing.T) { leavesWhatWaits(t, bus.Options{Store: openPostgres(t)}) })
}

func openPostgres(t *testing.T) *postgres.Store {
	url, schema := testenv.PostgresSchema(t)
	store, err := postgres.Open(postgres.Options{URL: url, Schema: schema})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	return store
}

func TestHandlersGetTransactionsOfTheTestsOwnStore(t *testing.T) {
	b := bustest.New(t, bus.Options{Store: openPostgres(t)}, func(*bustest.Bus) handlers.Set {
		return handlers.Set{handlers.Command(func(ctx context.Context, _ PlaceOrder) error {
			_, err := postgres.Tx(ctx)
			return err
		}, handlers.Transactional())}
	})
	for delay := range 20 {
		report := b.Track(func(ctx context.Context) error {
			return b.Send(ctx, PlaceOrder{}, bus.Delay(time.Duration(delay)*time.Millisecond))
		})
		require.NoError(t, report.Err)
		require.Len(t, report.Handled, 1)
	}
}

func leavesWhatWaits(t *testing.T, options bus.Options) {
	b := bustest.New(t, options, func(b *bustest.Bus) handlers.Set { return orderHandlers(b.Bus) })
	report := b.Track(func(ctx context.Context) error {
		return errors.Join(b.Execute(ctx, PlaceOrder{SKU: "tea"}, bus.Key("k")), b.Publish(ctx, OrderPlaced{}, bus.Group("tea")))
	})
	assert.Len(t, report.Sent, 3)
	assert.Len(t, report.Handled, 1)

	later := b.RunScheduled()
	assert.Len(t, later.Retried, 9)
	assert.Len(t, later.Handled, 1)
	assert.ErrorIs(t, b.Track(func(ctx context.Context) error { return b.Execute(ctx, PlaceOrder{}, bus.Key("k")) }).Err, dedup.ErrDuplicate)
}
