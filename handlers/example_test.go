package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"net"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

type Ship struct{ Order string }

func (Ship) MessageName() string { return "orders.ship" }

// withBus runs use on a bus in memory, and then drains it.
func withBus(handler handlers.Handler, use func(context.Context, *bus.Bus) error) {
	ctx, b := context.Background(), bus.New(bus.Options{Telemetry: telemetry.Options{Logger: slog.New(slog.DiscardHandler)}})
	b.Register(handler)
	if err := errors.Join(b.Start(ctx), use(ctx, b), b.Stop(ctx)); err != nil {
		log.Panic(err)
	}
}

var errBusy, errGone = errors.New("the carrier is busy"), errors.New("the order is gone")

func ExampleRetry() {
	ship := func(context.Context, Ship) error {
		fmt.Println("trying")
		return errBusy
	}
	// snippet:start retry
	handler := handlers.Command(ship, handlers.Retry(
		handlers.RetryRule{When: handlers.Is(errBusy), Attempts: 3, Delay: 10 * time.Millisecond},
		handlers.RetryRule{When: handlers.As[net.Error](), Attempts: 20, MaxDelay: time.Minute},
		handlers.RetryRule{When: handlers.Is(errGone), Attempts: 1, Discard: true},
	))
	// snippet:end
	withBus(handler, func(ctx context.Context, b *bus.Bus) error { return b.Send(ctx, Ship{}) })
	// Output:
	// trying
	// trying
	// trying
}

func ExampleUse() {
	// snippet:start middleware
	announce := func(next handlers.Func) handlers.Func {
		return func(ctx context.Context, msg message.Message) (handlers.Reply, error) {
			envelope, _ := message.EnvelopeFrom(ctx)
			fmt.Println("handling", envelope.Name, "for", envelope.Caller.ID)
			return next(ctx, msg)
		}
	}
	// snippet:end
	withBus(handlers.Command(func(context.Context, Ship) error { return nil }, handlers.Use(announce)), func(ctx context.Context, b *bus.Bus) error {
		return b.Execute(message.WithCaller(ctx, message.Caller{ID: "ann"}), Ship{})
	})
	// Output: handling orders.ship for ann
}

func ExampleClientStream() {
	// snippet:start stream
	count := handlers.ClientStream(func(_ context.Context, orders iter.Seq2[Ship, error]) (n int, _ error) {
		for _, err := range orders {
			if err != nil {
				return 0, err
			}
			n++
		}
		return n, nil
	})
	// snippet:end
	withBus(count, func(ctx context.Context, b *bus.Bus) error {
		n, err := bus.InvokeClientStream[int](ctx, b, func(yield func(Ship, error) bool) { _ = yield(Ship{"1"}, nil) && yield(Ship{"2"}, nil) })
		fmt.Println(n)
		return err
	})
	// Output: 2
}
