// Orders is a small shop that takes orders and refunds over HTTP, gRPC and NATS,
// and gives each one effect however often it is sent. Its authentication is for demonstration only.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

type config struct {
	http, grpc, database, nats  string
	paymentDelay, lease, window time.Duration
}

func main() {
	var c config
	flag.StringVar(&c.http, "http", "127.0.0.1:8080", "HTTP `address`")
	flag.StringVar(&c.grpc, "grpc", "127.0.0.1:9090", "gRPC `address`")
	flag.StringVar(&c.database, "database", "orders.db", "a postgres:// `URL`, or else a SQLite file")
	flag.StringVar(&c.nats, "nats", "", "`URL` of a NATS server with JetStream (default: an embedded one that opens no port)")
	flag.DurationVar(&c.paymentDelay, "payment-delay", 0, "how long the simulated payment takes")
	flag.DurationVar(&c.lease, "lease", 0, "lease on claims and queued messages (default: the library's)")
	flag.DurationVar(&c.window, "window", 0, "how long both policies remember a key (default: the library's)")
	flag.Parse()

	if err := run(c); err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func shop(c config) fx.Option {
	return fx.Options(
		fx.Supply(c),
		databaseModule(c.database),
		bus.Module(bus.Options{Durability: durability.Options{EnableMessageDeduplication: true, Lease: c.lease, DeduplicationWindow: c.window}}),
		fx.Provide(newService),
		handlers.Provide((*service).handlers),
		httpModule(c),
		grpcModule(c),
		natsModule(c.nats),
		metricsModule(),
	)
}

func run(c config) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var web *gulohttp.Server
	var rpc *gulogrpc.Server
	app := fx.New(shop(c), fx.Populate(&web, &rpc), fx.NopLogger)

	starting, cancel := context.WithTimeout(context.Background(), app.StartTimeout())
	defer cancel()
	if err := app.Start(starting); err != nil {
		return err
	}
	slog.Info("serving, with demonstration authentication", "http", web.Addr(), "grpc", rpc.Addr())
	<-interrupted.Done()

	stopping, cancel := context.WithTimeout(context.Background(), app.StopTimeout())
	defer cancel()
	if err := app.Stop(stopping); err != nil {
		slog.Warn("some work was left for another instance", "error", err)
	}
	return nil
}
