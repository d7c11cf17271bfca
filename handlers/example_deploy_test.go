package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

// snippet:start versions
type Shipped struct{ Parcel string }

func (Shipped) MessageName() string { return "orders.shipped" }

type ShippedV2 struct{ Parcels []string }

func (ShippedV2) MessageName() string { return "orders.shipped.v2" }

// snippet:end

func notify(_ context.Context, s Shipped) error {
	fmt.Println("on its way:", s.Parcel)
	return nil
}

func notifyV2(_ context.Context, s ShippedV2) error {
	fmt.Println("on their way:", s.Parcels)
	return nil
}

// afterAnOldBuild returns a bus on a store in which an earlier build has left one
// Shipped for its subscriber "mail". run starts the bus, and stops it once nothing waits.
func afterAnOldBuild() (b *bus.Bus, run func()) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "deploy")
	panicIf(err)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "shop.db")})
	panicIf(err)
	old := bus.New(bus.Options{Store: store, Queues: map[string]bus.QueueOptions{"default": {SendOnly: true}}})
	old.Register(handlers.Event("mail", notify))
	panicIf(errors.Join(old.Start(ctx), old.Publish(ctx, Shipped{"parcel-1"}), old.Stop(ctx)))

	b = bus.New(bus.Options{Store: store, Durability: durability.Options{HandlerGrace: time.Second}})
	return b, func() {
		panicIf(b.Start(ctx))
		for waiting := 1; waiting > 0; time.Sleep(10 * time.Millisecond) {
			panicIf(store.DB().QueryRowContext(ctx, `SELECT count(*) FROM gulo_envelopes`).Scan(&waiting))
		}
		panicIf(errors.Join(b.Stop(ctx), store.Close(ctx), os.RemoveAll(dir)))
	}
}

func panicIf(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func ExampleRetired() {
	b, run := afterAnOldBuild()
	// snippet:start retired
	b.Register(
		handlers.Event("push", notify),
		handlers.Retired[Shipped]("mail"), // was handlers.Event("mail", notify)
	)
	// snippet:end
	run()
	fmt.Println("dropped what waited for", b.Manifest().Retired)
	// Output: dropped what waited for [orders.shipped/mail]
}

func ExampleStoredAs() {
	b, run := afterAnOldBuild()
	// snippet:start stored-as
	b.Register(handlers.Event("customer-notice", notify, handlers.StoredAs("mail")))
	// snippet:end
	run()
	// Output: on its way: parcel-1
}

func ExampleUpgrade() {
	b, run := afterAnOldBuild()
	// snippet:start upgrade
	b.Register(
		handlers.Event("mail", notifyV2),
		handlers.Upgrade(func(old Shipped) ShippedV2 {
			return ShippedV2{Parcels: []string{old.Parcel}}
		}),
	)
	// snippet:end
	run()
	// Output: on their way: [parcel-1]
}

// A new subscriber gets what is published once it has started, by any build.
func Example_addASubscriber() {
	b, run := afterAnOldBuild()
	// snippet:start add
	b.Register(
		handlers.Event("mail", notify),
		handlers.Event("push", notify), // new in this build
	)
	// snippet:end
	run()
	// Output: on its way: parcel-1
}

// What waits on a handler's old queue is handled once nobody has worked that queue for the grace.
func Example_moveToAnotherQueue() {
	b, run := afterAnOldBuild()
	// snippet:start move
	b.Register(handlers.Event("mail", notify, handlers.Queue("notices"))) // was on "default"
	// snippet:end
	run()
	// Output: on its way: parcel-1
}
