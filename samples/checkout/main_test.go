package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/saga"
)

func TestEveryOrderEndsAndStockAndMoneyAddUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out strings.Builder
	require.NoError(t, run(ctx, &out, 8*time.Second)) // long enough for the paid order on a busy machine
	for _, want := range []string{
		"order paid is finished", "order never-paid is aborted", "late      payments.taken -> payments.refund",
		"aborted   there is no jam", "9 of 10 teas are left, and the shop has taken 500 cents",
	} {
		assert.Contains(t, out.String(), want)
	}
}

func TestAnUnpaidOrderIsUndoneAfterThreeDays(t *testing.T) {
	// snippet:start advance
	var checkout *saga.Saga[Checkout]
	b := bustest.New(t, bus.Options{}, func(b *bustest.Bus) handlers.Set {
		checkout = (&Flow{bus: b.Bus, deadline: 72 * time.Hour}).checkout()
		return append(checkout.Handlers(), accept[ReserveStock](), accept[ReleaseStock]())
	})
	b.Track(func(ctx context.Context) error { return b.Publish(ctx, OrderPlaced{Order: "A1"}) })

	report := b.Advance(72 * time.Hour)
	assert.Equal(t, []ReleaseStock{{Order: "A1"}}, bustest.Sent[ReleaseStock](report))
	order, err := checkout.Load(t.Context(), b.Bus, "A1")
	require.NoError(t, err)
	assert.Equal(t, saga.Aborted, order.Status)
	// snippet:end
}

func accept[M any]() handlers.Handler {
	return handlers.Command(func(context.Context, M) error { return nil })
}

func TestTheDeadlineAborts(t *testing.T) {
	// snippet:start plain
	order := &saga.Instance[Checkout]{ID: "A1", State: Checkout{Cents: 500}}
	require.NoError(t, new(Flow).overdue(t.Context(), order, PaymentOverdue{}))
	assert.True(t, order.Requests().Aborted)
	// snippet:end
}
