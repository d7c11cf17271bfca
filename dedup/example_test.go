package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

type Charge struct {
	Invoice string `json:"invoice"`
	Cents   int64  `json:"cents"`
}

func (Charge) MessageName() string { return "payments.charge" }

// withBus runs use on a bus with one handler, in a temporary SQLite file.
func withBus(handler handlers.Handler, use func(context.Context, *bus.Bus)) {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "gulo-example-")
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "example.db")})
	if err != nil {
		log.Panic(err)
	}
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handler)
	err = b.Start(ctx)
	if err == nil {
		use(ctx, b)
	}
	err = errors.Join(err, b.Stop(ctx), store.Close(ctx))
	if err != nil {
		log.Panic(err)
	}
}

func takePayment(_ context.Context, c Charge) (string, error) {
	fmt.Println("charging", c.Cents)
	return "receipt for " + c.Invoice, nil
}

func ExampleIdempotent() {
	// snippet:start policy
	handler := handlers.Request(takePayment, handlers.Dedup(dedup.Idempotent()))
	// snippet:end
	withBus(handler, func(ctx context.Context, b *bus.Bus) {
		// snippet:start retry
		for range 2 { // takePayment runs once, and both calls get its receipt
			fmt.Println(bus.Invoke[string](ctx, b, Charge{Invoice: "A1", Cents: 500}, bus.Key("8e03978e")))
		}
		// snippet:end
	})
	// Output:
	// charging 500
	// receipt for A1 <nil>
	// receipt for A1 <nil>
}

func ExampleKeyFrom() {
	// snippet:start keyfrom
	byInvoice := dedup.Deduplicated(dedup.KeyFrom(func(c Charge) string { return c.Invoice }))
	handler := handlers.Request(takePayment, handlers.Dedup(byInvoice))
	// snippet:end
	withBus(handler, func(ctx context.Context, b *bus.Bus) {
		fmt.Println(b.Execute(ctx, Charge{Invoice: "A1", Cents: 500}))
		fmt.Println(b.Execute(ctx, Charge{Invoice: "A1", Cents: 900}))
	})
	// Output:
	// charging 500
	// <nil>
	// a request with this key has already taken effect
}

func chargeCard(key string, _ int64) error {
	fmt.Println("charging under a key of", len(key), "digits")
	return nil
}

func reserveStock(context.Context) error { return errors.New("sold out") }

func ExampleKeep() {
	// snippet:start keep
	pay := func(ctx context.Context, c Charge) error {
		err := chargeCard(dedup.DownstreamKey(ctx, "charge"), c.Cents)
		if err != nil {
			return err // the key is freed, and the retry gives the provider the same key
		}
		err = reserveStock(ctx)
		if err != nil {
			return dedup.Keep(message.Errorf(message.FailedPrecondition, "charged, but %w", err))
		}
		return nil
	}
	// snippet:end
	withBus(handlers.Command(pay, handlers.Dedup(dedup.Idempotent())), func(ctx context.Context, b *bus.Bus) {
		fmt.Println(b.Execute(ctx, Charge{}, bus.Key("k")))
		fmt.Println(b.Execute(ctx, Charge{}, bus.Key("k")))
	})
	// Output:
	// charging under a key of 64 digits
	// charged, but sold out
	// charged, but sold out
}

func ExampleAtMostOnce() {
	timeOut := func(context.Context, Charge) error { return errors.New("the provider did not answer") }
	withBus(handlers.Command(timeOut, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))), func(ctx context.Context, b *bus.Bus) {
		fmt.Println(b.Execute(ctx, Charge{}, bus.Key("k")))
		fmt.Println(errors.Is(b.Execute(ctx, Charge{}, bus.Key("k")), dedup.ErrOutcomeUnknown))
	})
	// Output:
	// the provider did not answer
	// true
}
