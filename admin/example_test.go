package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

// A client asks whether its request ran, and the operator looks up its key.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "shop.db")})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close(ctx)

	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Request(func(context.Context, chargeCard) (string, error) { return "paid", nil }, handlers.Dedup(dedup.Idempotent())))
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = b.Stop(ctx) }()
	if _, err := bus.Invoke[string](ctx, b, chargeCard{Card: "visa"}, bus.Key("order-1042")); err != nil {
		log.Fatal(err)
	}

	// snippet:start find
	operator, err := admin.New(admin.Options{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	claims, err := operator.FindKey(ctx, "order-1042", 10)
	if err != nil {
		log.Fatal(err)
	}
	for _, claim := range claims {
		fmt.Printf("%s: %s\n", claim.Operation, claim.Explain())
	}
	// snippet:end

	// Output: cards.charge: It ran and succeeded. A retry gets the stored reply.
}
