package bus_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

func describe(_ context.Context, o order) (string, error) {
	return fmt.Sprintf("%d %s", o.Quantity, o.SKU), nil
}

func TestInvokeTakesAMessageByValueOrByPointer(t *testing.T) {
	t.Parallel()
	var jobs journal[*job]
	b := inMemory(t, handlers.Request(describe), handlers.Command(jobs.handle))

	for _, msg := range []message.Message{order{"tea", 2}, &order{"tea", 2}} {
		reply, err := bus.Invoke[string](t.Context(), b, msg)
		require.NoError(t, err)
		assert.Equal(t, "2 tea", reply)
	}
	require.NoError(t, b.Execute(t.Context(), job{"a"}))
	assert.Equal(t, []*job{{"a"}}, jobs.all())
}

func TestPlainInvokeTakesAtMostFourAllocations(t *testing.T) {
	b := inMemory(t, handlers.Request(func(_ context.Context, o order) (order, error) { return o, nil }))
	ctx, msg := t.Context(), order{"tea", 1000}

	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() {
		if _, err := bus.Invoke[order](ctx, b, msg); err != nil {
			t.Error(err)
		}
	}), 4.0)
}

func TestMisdirectedCallsNameTheirRemedy(t *testing.T) {
	t.Parallel()
	b := inMemory(t, handlers.Request(describe), handlers.Command(ignore[job]), handlers.Event("audit", ignore[placed]))
	ctx := t.Context()

	_, err := bus.Invoke[int](ctx, b, order{})
	require.ErrorContains(t, err, "replies with string, but a int is expected")
	_, err = bus.Invoke[int](ctx, b, job{})
	require.ErrorContains(t, err, "is a Command, which has no reply")
	require.ErrorContains(t, b.Execute(ctx, charge{}), "cards.charge has no handler")
	require.ErrorContains(t, b.Send(ctx, charge{}), "cards.charge has no handler")
	require.ErrorContains(t, b.Send(ctx, placed{}), "use Publish")
	require.ErrorContains(t, b.Publish(ctx, job{}), "use Send")
	require.ErrorContains(t, b.Execute(ctx, nil), "the message is nil")
	require.ErrorContains(t, b.Execute(ctx, (*job)(nil)), "the message is nil")
	require.ErrorContains(t, b.Send(ctx, (*job)(nil)), "the message is nil")
	require.ErrorContains(t, b.Execute(ctx, struct{}{}), "give it a MessageName")
	require.NoError(t, b.Publish(ctx, charge{}), "an event that nobody takes is dropped")
}

func TestValidationAndAuthorizationComeBeforeTheHandler(t *testing.T) {
	t.Parallel()
	var orders journal[order]
	b := inMemory(t, handlers.Command(orders.handle, handlers.Authorize(func(ctx context.Context, _ order) error {
		if message.CallerFrom(ctx).ID == "" {
			return errors.New("a secret of the policy")
		}
		return nil
	})))
	known := message.WithCaller(t.Context(), message.Caller{ID: "user-1"})

	for _, err := range []error{b.Execute(known, order{Quantity: -1}), b.Send(known, order{Quantity: -1})} {
		assert.Equal(t, message.InvalidArgument, message.Public(err).Code)
		assert.Equal(t, "the quantity is negative", message.Public(err).Text)
	}
	denied := message.Public(b.Execute(t.Context(), order{}))
	assert.Equal(t, message.PermissionDenied, denied.Code)
	assert.NotContains(t, denied.Text, "secret")
	assert.Empty(t, orders.all())
	require.NoError(t, b.Execute(known, order{}))
}

func TestAPanicIsInternalAndItsTextGoesOnlyToTheLog(t *testing.T) {
	t.Parallel()
	var log logbook
	b := start(t, newBus(t, bus.Options{Telemetry: telemetry.Options{Logger: log.logger()}}),
		handlers.Command(func(context.Context, job) error { panic("a secret") }))

	public := message.Public(b.Execute(t.Context(), job{}))

	assert.Equal(t, message.Internal, public.Code)
	assert.NotContains(t, public.Text, "secret")
	assert.Contains(t, log.String(), "a secret")
}

func TestTimeoutCancelsAnInvokedHandler(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := inMemory(t, handlers.Command(func(ctx context.Context, _ job) error {
			<-ctx.Done()
			return ctx.Err()
		}, handlers.Timeout(time.Hour)))
		began := time.Now()

		assert.Equal(t, message.DeadlineExceeded, message.Public(b.Execute(t.Context(), job{})).Code)
		assert.Equal(t, time.Hour, time.Since(began))
	})
}

func TestProtobufMessagesTravelInTheirBinaryForm(t *testing.T) {
	t.Parallel()
	var seen journal[string]
	b := inMemory(t, handlers.Command(func(ctx context.Context, value *wrapperspb.StringValue) error {
		envelope, _ := message.EnvelopeFrom(ctx)
		seen.add(envelope.Name + " " + envelope.ContentType + " " + value.GetValue())
		return nil
	}))

	require.NoError(t, b.Send(t.Context(), wrapperspb.String("tea")))

	assert.Equal(t, []string{"google.protobuf.StringValue application/protobuf tea"}, seen.await(t, 1))
}

func TestSendsLeaveOnlyIfTheirHandlerSucceeds(t *testing.T) {
	t.Parallel()
	var events journal[placed]
	b := newBus(t, bus.Options{})
	start(t, b, handlers.Event("audit", events.handle), handlers.Command(func(ctx context.Context, o order) error {
		if err := b.Publish(ctx, placed{o.SKU}); err != nil || o.SKU == "good" {
			return err
		}
		return errBoom
	}))

	require.ErrorIs(t, b.Execute(t.Context(), order{SKU: "bad"}), errBoom)
	require.NoError(t, b.Execute(t.Context(), order{SKU: "good"}))
	require.NoError(t, stop(b, patience))

	assert.Equal(t, []placed{{"good"}}, events.all())
}

func TestAContextThatOutlivesItsHandlerSendsOnlyAfterASuccess(t *testing.T) {
	t.Parallel()
	var events journal[placed]
	sent := make(chan error, 1)
	b := newBus(t, bus.Options{})
	var leaked context.Context
	start(t, b, handlers.Event("audit", events.handle),
		handlers.Command(func(ctx context.Context, _ order) error {
			go func() { sent <- b.Publish(ctx, placed{}) }() // races with the handler's end
			return nil
		}),
		handlers.Command(func(ctx context.Context, _ job) error {
			leaked = ctx
			return errBoom
		}))

	for range 500 {
		require.NoError(t, b.Execute(t.Context(), order{}))
		require.NoError(t, <-sent)
	}
	require.ErrorIs(t, b.Execute(t.Context(), job{}), errBoom)
	require.ErrorContains(t, b.Publish(leaked, placed{}), "has ended, but its context is still in use")
	require.NoError(t, stop(b, patience))
	assert.Len(t, events.all(), 500)
}
