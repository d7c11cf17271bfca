package gulonats_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	gulonats "github.com/gulobus/gulo/transports/nats"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

type Ship struct{ Order string }

func (Ship) MessageName() string { return "orders.ship" }

type Quote struct{ SKU string }

func (Quote) MessageName() string { return "prices.quote" }

func Example() {
	ctx, shipped := context.Background(), make(chan string)
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	var b *bus.Bus
	app := fx.New(
		sqlite.Module(sqlite.Options{Path: filepath.Join(dir, "example.db")}),
		bus.Module(bus.Options{}),
		handlers.Supply(
			handlers.Command(func(_ context.Context, s Ship) error { shipped <- s.Order; return nil }),
			handlers.Request(func(context.Context, Quote) (int, error) { return 500, nil }),
		),
		// snippet:start endpoints
		natsserver.Module(natsserver.Options{}), // or leave it out, and set Options.URL
		gulonats.Module(gulonats.Options{Streams: []jetstream.StreamConfig{{Name: "ORDERS", Subjects: []string{"orders.>"}}}}),
		gulonats.Endpoints(
			gulonats.Route[Ship]("orders.ship"),    // in the service that sends
			gulonats.Listen("ORDERS", "warehouse"), // in the one that handles
			gulonats.Remote[Quote]("prices.quote"), // in the service that invokes
			gulonats.Serve[Quote]("prices.quote"),  // in the one that replies
		),
		// snippet:end
		fx.Populate(&b), fx.NopLogger,
	)
	if err := app.Start(ctx); err != nil {
		log.Panic(err)
	}
	defer func() { _ = app.Stop(ctx) }()

	fmt.Println(b.Send(ctx, Ship{Order: "order-1"}), <-shipped)
	fmt.Println(bus.Invoke[int](ctx, b, Quote{SKU: "tea"}))
	// Output:
	// <nil> order-1
	// 500 <nil>
}
