package gulorabbit_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testrabbit"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

type Ship struct{ Order string }

func (Ship) MessageName() string { return "orders.ship" }

func Example() {
	server, err := testrabbit.Node() // stands in for your server
	if err != nil {
		fmt.Println(err)
		return
	}
	url := server.URL()

	ctx, shipped := context.Background(), make(chan string)
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	var b *bus.Bus
	app := fx.New(
		sqlite.Module(sqlite.Options{Path: filepath.Join(dir, "example.db")}),
		bus.Module(bus.Options{}),
		handlers.Supply(handlers.Command(func(_ context.Context, s Ship) error { shipped <- s.Order; return nil })),
		// snippet:start endpoints
		gulorabbit.Module(gulorabbit.Options{URL: url, Exchanges: []gulorabbit.Exchange{{Name: "orders"}}}),
		gulorabbit.Endpoints(
			gulorabbit.Route[Ship]("orders", "orders.ship"),                       // in the service that sends
			gulorabbit.Listen("warehouse", gulorabbit.Bind("orders", "orders.*")), // in the one that handles
		),
		// snippet:end
		fx.Populate(&b), fx.NopLogger,
	)
	err = app.Start(ctx)
	if err != nil {
		panic(err)
	}
	defer func() { _ = app.Stop(ctx) }()

	err = b.Send(ctx, Ship{Order: "order-1"})
	if err != nil {
		panic(err)
	}
	fmt.Println("shipped", <-shipped)
	// Output: shipped order-1
}
