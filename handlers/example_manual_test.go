package handlers_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

// snippet:start request

type Quote struct{ Parcels int }

func (Quote) MessageName() string { return "shipping.quote" }

func priceInCents(_ context.Context, q Quote) (int, error) { return 450 * q.Parcels, nil }

// snippet:end

func ExampleRequest_invoke() {
	ctx := context.Background()
	// snippet:start invoke
	b := bus.New(bus.Options{})
	b.Register(handlers.Request(priceInCents))
	err := b.Start(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(bus.Invoke[int](ctx, b, Quote{Parcels: 2})) // 900 <nil>
	// snippet:end
	err = b.Stop(ctx)
	if err != nil {
		panic(err)
	}
	// Output: 900 <nil>
}

func ExampleAuthorize_byTenant() {
	ship := func(context.Context, Ship) error { return nil }
	// snippet:start authorize
	handler := handlers.Command(ship, handlers.Authorize(func(ctx context.Context, _ Ship) error {
		if message.CallerFrom(ctx).Tenant != "warehouse" {
			return message.Errorf(message.PermissionDenied, "only the warehouse ships orders")
		}
		return nil
	}))
	// snippet:end
	withBus(handler, func(ctx context.Context, b *bus.Bus) error {
		fmt.Println(b.Execute(ctx, Ship{}))
		fmt.Println(b.Execute(message.WithCaller(ctx, message.Caller{Tenant: "warehouse"}), Ship{}))
		return nil
	})
	// Output:
	// only the warehouse ships orders
	// <nil>
}

func ExampleCommand_errors() {
	book := func(_ context.Context, order string) error {
		if order == "A-42" {
			return errGone
		}
		return errBusy
	}
	// snippet:start coded
	ship := func(ctx context.Context, cmd Ship) error {
		err := book(ctx, cmd.Order)
		if errors.Is(err, errGone) {
			return message.Errorf(message.NotFound, "there is no order %s", cmd.Order) // 404, with this text
		}
		return err // any other error is 500, with the text "internal error"
	}
	// snippet:end
	withBus(handlers.Command(ship), func(ctx context.Context, b *bus.Bus) error {
		for _, order := range []string{"A-42", "A-43"} {
			public := message.Public(b.Execute(ctx, Ship{Order: order}))
			fmt.Println(public.Code, public.Text)
		}
		return nil
	})
	// Output:
	// NOT_FOUND there is no order A-42
	// INTERNAL internal error
}
