package gulonats_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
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
	err := app.Start(ctx)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = app.Stop(ctx) }()

	fmt.Println(b.Send(ctx, Ship{Order: "order-1"}), <-shipped)
	fmt.Println(bus.Invoke[int](ctx, b, Quote{SKU: "tea"}))
	// Output:
	// <nil> order-1
	// 500 <nil>
}

// A program in another language publishes plain JSON, and As says what it is.
func ExampleAs() {
	ctx, shipped := context.Background(), make(chan string)
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "example.db")})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = store.Close(ctx) }()
	server := natsserver.New(natsserver.Options{})
	err = server.Start(ctx)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = server.Stop(ctx) }()

	// snippet:start foreign
	b := bus.New(bus.Options{Store: store})
	b.Register(handlers.Command(func(_ context.Context, s Ship) error { shipped <- s.Order; return nil }))
	transport := gulonats.New(b,
		gulonats.Options{InProcess: server, Streams: []jetstream.StreamConfig{{Name: "ORDERS", Subjects: []string{"orders.>"}}}},
		gulonats.Listen("ORDERS", "imports", gulonats.Subjects("orders.import"), gulonats.As[Ship]()),
	)
	err = b.Start(ctx)
	// snippet:end
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = b.Stop(ctx) }()

	err = transport.Conn().PublishMsg(&nats.Msg{Subject: "orders.import", Data: []byte(`{"Order": "order-2"}`)})
	fmt.Println(err, <-shipped)
	// Output: <nil> order-2
}

// A request that is repeated with its key gets the first reply, and the handler does not run again.
func ExampleServe() {
	ctx := context.Background()
	var runs atomic.Int32
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	price := func(context.Context, Quote) (int, error) {
		runs.Add(1)
		return 500, nil
	}
	var b *bus.Bus
	app := fx.New(
		sqlite.Module(sqlite.Options{Path: filepath.Join(dir, "example.db")}),
		bus.Module(bus.Options{Durability: durability.Options{EnableMessageDeduplication: true}}),
		natsserver.Module(natsserver.Options{}), gulonats.Module(gulonats.Options{}),
		// snippet:start serve
		handlers.Supply(handlers.Request(price, handlers.Dedup(dedup.Idempotent()))),
		gulonats.Endpoints(gulonats.Serve[Quote]("prices.quote", gulonats.Trusted())),
		// snippet:end
		gulonats.Endpoints(gulonats.Remote[Quote]("prices.quote")),
		fx.Populate(&b), fx.NopLogger,
	)
	err := app.Start(ctx)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = app.Stop(ctx) }()

	for range 2 {
		// snippet:start invoke
		asCheckout := message.WithCaller(ctx, message.Caller{ID: "checkout"})
		cents, err := bus.Invoke[int](asCheckout, b, Quote{SKU: "tea"}, bus.Key("quote-1"))
		// snippet:end
		fmt.Println(cents, err)
	}
	fmt.Println("runs:", runs.Load())
	// Output:
	// 500 <nil>
	// 500 <nil>
	// runs: 1
}
