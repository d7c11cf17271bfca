package redis_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/handlers"
)

type Ship struct{}

func (Ship) MessageName() string { return "orders.ship" }

// Instances that share a Redis server refuse each other's repeats.
func Example() {
	ctx := context.Background()
	// snippet:start open
	claims, err := redis.Open(redis.Options{URL: os.Getenv("REDIS_URL")}) // such as redis://localhost:6379
	if err != nil {
		log.Fatal(err)
	}
	defer claims.Close(ctx)

	b := bus.New(bus.Options{ClaimStore: claims, Durability: durability.Options{EnableMessageDeduplication: true}})
	// snippet:end
	b.Register(handlers.Command(func(context.Context, Ship) error { return nil }, handlers.Dedup(dedup.Deduplicated())))
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = b.Stop(ctx) }()

	for range 2 {
		fmt.Println(b.Execute(ctx, Ship{}, bus.Key("order-1")))
	}
}
