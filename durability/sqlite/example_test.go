package sqlite_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

type AddItem struct{ SKU string }

func (AddItem) MessageName() string { return "basket.add_item" }

// snippet:start handler
func addItem(ctx context.Context, cmd AddItem) (int64, error) {
	tx, err := sqlite.Tx(ctx) // the bus commits it if the handler succeeds
	if err != nil {
		return 0, err
	}
	result, err := tx.ExecContext(ctx, `INSERT INTO items (sku) VALUES (?)`, cmd.SKU)
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}

// snippet:end

// A request that is sent twice with one key adds one row.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	// snippet:start open
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "shop.db")})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close(ctx)

	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Request(addItem, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())))
	// snippet:end
	if _, err := store.DB().ExecContext(ctx, `CREATE TABLE items (sku TEXT)`); err != nil {
		log.Fatal(err)
	}
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = b.Stop(ctx) }()

	for _, key := range []string{"first", "first", "second"} {
		fmt.Println(bus.Invoke[int64](ctx, b, AddItem{SKU: "tea"}, bus.Key(key)))
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// 2 <nil>
}
