package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

// withSQLite runs use on a store in a temporary file.
func withSQLite(use func(context.Context, *sqlite.Store) error) {
	dir, err := os.MkdirTemp("", "gulo")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "shop.db")})
	if err != nil {
		log.Panic(err)
	}
	ctx := context.Background()
	err = errors.Join(use(ctx, store), store.Close(ctx))
	if err != nil {
		log.Panic(err)
	}
}

func ExampleBus_Send_durably() {
	withSQLite(func(ctx context.Context, store *sqlite.Store) error {
		handled := make(chan Remind, 1)
		sendReminder := func(_ context.Context, r Remind) error {
			handled <- r
			return nil
		}
		// snippet:start durable
		b := bus.New(bus.Options{Store: store}) // from postgres.Open or sqlite.Open
		b.Register(handlers.Command(sendReminder))
		err := b.Start(ctx)
		if err != nil {
			return err
		}
		err = b.Send(ctx, Remind{Order: "order-1"}) // stored now, and handled in the background
		// snippet:end
		if err == nil {
			fmt.Println(<-handled)
		}
		return errors.Join(err, b.Stop(ctx))
	})
	// Output: {order-1}
}

func ExampleGroup_byCustomer() {
	ctx, b := context.Background(), bus.New(bus.Options{})
	b.Register(handlers.Command(printReminder))
	send := func() error {
		// snippet:start group
		for _, order := range []string{"order-1", "order-2", "order-3"} {
			err := b.Send(ctx, Remind{Order: order}, bus.Group("customer-7"))
			if err != nil {
				return err
			}
		}
		// snippet:end
		return nil
	}
	err := errors.Join(b.Start(ctx), send(), b.Stop(ctx))
	if err != nil {
		log.Panic(err)
	}
	// Output:
	// reminding of order-1
	// reminding of order-2
	// reminding of order-3
}

func ExampleOptions_queues() {
	withSQLite(func(ctx context.Context, store *sqlite.Store) error {
		// snippet:start options
		b := bus.New(bus.Options{
			Store: store,
			Durability: durability.Options{
				EnableMessageDeduplication: true,
				DeduplicationWindow:        72 * time.Hour,
			},
			Queues: map[string]bus.QueueOptions{"mail": {Concurrency: 4}},
		})
		b.Register(handlers.Command(printReminder, handlers.Queue("mail")))
		// snippet:end
		err := b.Start(ctx)
		for _, queue := range b.Manifest().Queues {
			fmt.Println(queue.Name, queue.Concurrency)
		}
		return errors.Join(err, b.Stop(ctx))
	})
	// Output: mail 4
}

func ExampleBus_Register_guarded() {
	withSQLite(func(ctx context.Context, store *sqlite.Store) error {
		b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
		remind := printReminder
		// snippet:start attributes
		b.Register(handlers.Command(remind, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())))
		// snippet:end
		err := b.Start(ctx)
		for _, operation := range b.Manifest().Operations {
			fmt.Println(operation.Name, operation.Guarantee)
		}
		return errors.Join(err, b.Stop(ctx))
	})
	// Output: orders.remind exactly-once
}
