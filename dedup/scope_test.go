package dedup_test

import (
	"context"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
)

func TestTwoSubscribersOfAnEventCannotShareAScope(t *testing.T) {
	subscriber := func(name, scope string) handlers.Handler {
		return handlers.Event(name, func(context.Context, Charge) error { return nil }, handlers.Dedup(dedup.Deduplicated(dedup.Scope(scope))))
	}
	newBus := func(registered ...handlers.Handler) *bus.Bus {
		b := bus.New(bus.Options{Store: newSQLite(t), Durability: deduplicating, Telemetry: quiet})
		b.Register(registered...)
		return b
	}
	err := newBus(subscriber("mail", "old"), subscriber("ledger", "old")).Start(t.Context())
	require.ErrorContains(t, err, "give each its own dedup.Scope")
	assert.Regexp(t, "ledger.*mail", err.Error())

	startAndStop(t, newBus(subscriber("mail", "old"), subscriber("ledger", "older"),
		handlers.Command(func(context.Context, Checkout) error { return nil }, handlers.Dedup(dedup.Deduplicated(dedup.Scope("old"))))))
}

func TestAHandlerWithTheScopeOfTheRouteAroundItFailsByName(t *testing.T) {
	p := start(t, &inMemory{}, dedup.EngineOptions{})
	route := p.guard(t, dedup.Deduplicated())
	handler, err := p.Guard(dedup.Operation{Name: "payments.charge", Message: reflect.TypeFor[Charge]()}, dedup.Deduplicated(dedup.Scope("pay")))
	require.NoError(t, err)
	charge := func(ctx context.Context) ([]byte, error) {
		_, err := handler.Do(ctx, dedup.Call{Key: "k", Message: Charge{}}, succeed)
		return nil, err
	}
	require.ErrorContains(t, call(t.Context(), route, "k", charge).err, `payments.charge runs within pay, and both store their keys under "pay"`)

	// Side by side, they share their keys.
	_, err = charge(t.Context())
	require.NoError(t, err)
	require.ErrorIs(t, call(t.Context(), route, "k", succeed).err, dedup.ErrDuplicate)
}
