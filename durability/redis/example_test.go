package redis_test

import (
	"context"
	"log"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/redis"
)

// Instances that share a Redis server refuse each other's repeats.
func Example() {
	ctx := context.Background()
	// snippet:start open
	claims, err := redis.Open(redis.Options{URL: "redis://localhost:6379"})
	if err != nil {
		log.Fatal(err)
	}
	defer claims.Close(ctx)

	b := bus.New(bus.Options{ClaimStore: claims, Durability: durability.Options{EnableMessageDeduplication: true}})
	// snippet:end
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = b.Stop(ctx) }()
}
