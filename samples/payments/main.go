// Payments is the service of docs/getting-started.md: one transactional handler
// on the application's own pgx pool, composed with fx or, with -plain, by hand.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

func withFx(pool *pgxpool.Pool, addr string) fx.Option {
	// snippet:start fx
	return fx.Options(
		postgres.Module(postgres.Options{Pool: pool}), // or URL: "postgres://..."
		bus.Module(bus.Options{Durability: durability.Options{EnableMessageDeduplication: true}}),

		fx.Provide(func(b *bus.Bus) *payments { return &payments{bus: b} }),
		handlers.Provide((*payments).handlers),

		gulohttp.Module(gulohttp.Options{Addr: addr, Caller: callerOf}),
		gulohttp.Endpoints(gulohttp.Post[Pay, Payment]("/payments")),
	)
	// snippet:end
}

// byHand serves until ctx ends.
func byHand(ctx context.Context, pool *pgxpool.Pool, addr string) error {
	// snippet:start plain
	store, err := postgres.Open(postgres.Options{Pool: pool})
	if err != nil {
		return err
	}
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register((&payments{bus: b}).handlers()...)
	web := gulohttp.NewServer(b, gulohttp.Options{Addr: addr, Caller: callerOf})
	web.Register(gulohttp.Post[Pay, Payment]("/payments"))

	if err = b.Start(ctx); err == nil { // checks everything, migrates, and opens the port
		<-ctx.Done()
	}
	stopping, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return errors.Join(err, b.Stop(stopping), store.Close(stopping))
	// snippet:end
}

func run(ctx context.Context, url, addr string, plain bool) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	_, err = pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS payments (id bigserial PRIMARY KEY, invoice text NOT NULL, cents bigint NOT NULL)`)
	if err != nil {
		return err
	}
	if plain {
		return byHand(ctx, pool, addr)
	}
	app := fx.New(withFx(pool, addr), fx.NopLogger)
	if err := app.Start(ctx); err != nil {
		return err
	}
	<-ctx.Done()
	stopping, cancel := context.WithTimeout(context.Background(), app.StopTimeout())
	defer cancel()
	return app.Stop(stopping)
}

func main() {
	url := flag.String("database", "", "a postgres:// `URL`")
	addr := flag.String("http", "127.0.0.1:8080", "HTTP `address`")
	plain := flag.Bool("plain", false, "compose the service without fx")
	flag.Parse()
	if *url == "" {
		log.Fatal("name a PostgreSQL database with -database")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *url, *addr, *plain)
	if stop(); err != nil {
		log.Fatal(err)
	}
}
