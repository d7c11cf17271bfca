package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

type Ship struct{ Order string }

func (Ship) MessageName() string { return "orders.ship" }

// startOnSQLite runs a bus on a temporary file, until stop is called.
func startOnSQLite(options bus.Options, set ...handlers.Handler) (b *bus.Bus, stop func()) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "gulo")
	check(err)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "bus.db")})
	check(err)
	options.Store, options.Telemetry.Logger = store, slog.New(slog.DiscardHandler)
	b = bus.New(options)
	b.Register(set...)
	check(b.Start(ctx))
	return b, func() { check(errors.Join(b.Stop(ctx), store.Close(ctx), os.RemoveAll(dir))) }
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example_onDead() {
	told := make(chan string)
	ship := func(ctx context.Context, _ Ship) error {
		return fmt.Errorf("no carrier on attempt %d", handlers.Attempt(ctx))
	}
	// snippet:start on-dead
	handler := handlers.Command(ship,
		handlers.Retry(handlers.RetryRule{Attempts: 1}),
		handlers.OnDead(func(_ context.Context, s Ship, cause error) error {
			told <- fmt.Sprintf("%s will not ship: %v", s.Order, cause)
			return nil
		}))
	// snippet:end
	b, stop := startOnSQLite(bus.Options{}, handler)
	defer stop()
	check(b.Send(context.Background(), Ship{Order: "order-1"}))
	fmt.Println(<-told)
	// Output: order-1 will not ship: no carrier on attempt 1
}

func ExampleRate() {
	shipped := make(chan string)
	ship := func(_ context.Context, s Ship) error {
		shipped <- s.Order
		return nil
	}
	// snippet:start limits
	options := bus.Options{Queues: map[string]bus.QueueOptions{"partner": {
		Rate:              bus.Rate{Count: 100, Per: time.Second},
		GlobalConcurrency: 4,
	}}}
	handler := handlers.Command(ship, handlers.Queue("partner"))
	// snippet:end
	b, stop := startOnSQLite(options, handler)
	defer stop()
	check(b.Send(context.Background(), Ship{Order: "order-1"}))
	fmt.Println(<-shipped, "at", b.Manifest().Queues[0].Rate)
	// Output: order-1 at {100 1s}
}

func ExampleBreaker() {
	// snippet:start breaker
	options := bus.Options{Queues: map[string]bus.QueueOptions{"partner": {
		Breaker: bus.Breaker{Failures: 10, Pause: 30 * time.Second},
	}}}
	// snippet:end
	b, stop := startOnSQLite(options, handlers.Command(func(context.Context, Ship) error { return nil }, handlers.Queue("partner")))
	defer stop()
	fmt.Println("open:", b.Manifest().Queues[0].Breaker.Open)
	// Output: open: false
}

type Reindex struct{ Product, Title string }

func (Reindex) MessageName() string { return "search.reindex" }

func ExampleDebounce() {
	ctx, indexed := context.Background(), make(chan string, 3)
	b, stop := startOnSQLite(bus.Options{}, handlers.Command(func(_ context.Context, r Reindex) error {
		indexed <- r.Title
		return nil
	}))
	defer stop()
	// snippet:start debounce
	for _, title := range []string{"T", "Te", "Tea"} { // one run, for "Tea"
		check(b.Send(ctx, Reindex{Product: "42", Title: title}, bus.Debounce("product-42", 2*time.Second)))
	}
	// snippet:end
	fmt.Println(<-indexed)
	// Output: Tea
}

func Example_batch() {
	printed := make(chan int)
	printLabels := func(_ context.Context, parcels []Ship) error {
		printed <- len(parcels)
		return nil
	}
	// snippet:start batch
	handler := handlers.Batch(printLabels, 3, time.Minute) // func(ctx, []Ship) error
	// snippet:end
	b, stop := startOnSQLite(bus.Options{}, handler)
	defer stop()
	for _, order := range []string{"order-1", "order-2", "order-3"} {
		check(b.Send(context.Background(), Ship{Order: order}))
	}
	fmt.Println(<-printed, "labels")
	// Output: 3 labels
}
