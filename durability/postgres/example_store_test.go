package postgres_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
)

type AddItem struct{ SKU string }

func (AddItem) MessageName() string { return "basket.add_item" }

// snippet:start handler
func addItem(ctx context.Context, cmd AddItem) (id int64, _ error) {
	tx, err := postgres.Tx(ctx) // the bus commits it if the handler succeeds
	if err != nil {
		return 0, err
	}
	err = tx.QueryRow(ctx, `INSERT INTO items (sku) VALUES ($1) RETURNING id`, cmd.SKU).Scan(&id)
	return id, err
}

// snippet:end

// A request that is sent twice with one key adds one row to the table items (id bigserial, sku text).
func ExampleOpen() {
	ctx := context.Background()
	// snippet:start open
	store, err := postgres.Open(postgres.Options{URL: os.Getenv("DATABASE_URL")})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close(ctx)

	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Request(addItem, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())))
	// snippet:end
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = b.Stop(ctx) }()

	for range 2 {
		fmt.Println(bus.Invoke[int64](ctx, b, AddItem{SKU: "tea"}, bus.Key("first")))
	}
}
