package gulokafka_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kfake"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
)

type Ship struct{ Order string }

func (Ship) MessageName() string { return "orders.ship" }

func Example() {
	cluster, err := kfake.NewCluster(kfake.SeedTopics(3, "orders")) // stands in for your cluster
	if err != nil {
		panic(err)
	}
	defer cluster.Close()
	brokers := cluster.ListenAddrs()

	ctx, shipped := context.Background(), make(chan string)
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	var b *bus.Bus
	app := fx.New(
		sqlite.Module(sqlite.Options{Path: filepath.Join(dir, "example.db")}),
		bus.Module(bus.Options{}),
		handlers.Supply(handlers.Command(func(_ context.Context, s Ship) error { shipped <- s.Order; return nil })),
		// snippet:start endpoints
		gulokafka.Module(gulokafka.Options{Brokers: brokers}),
		gulokafka.Endpoints(
			gulokafka.Route[Ship]("orders"),         // in the service that sends
			gulokafka.Listen("warehouse", "orders"), // in the one that handles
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
