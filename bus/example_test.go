package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

type Remind struct{ Order string }

func (Remind) MessageName() string { return "orders.remind" }

func printReminder(_ context.Context, r Remind) error {
	fmt.Println("reminding of", r.Order)
	return nil
}

func ExampleBus_Send() {
	ctx, b := context.Background(), bus.New(bus.Options{})
	b.Register(handlers.Command(printReminder))
	if err := errors.Join(b.Start(ctx), remind(ctx, b), b.Send(ctx, Remind{"order-2"}), b.Stop(ctx)); err != nil {
		log.Panic(err)
	}
	// Output: reminding of order-2
}

func remind(ctx context.Context, b *bus.Bus) error {
	// snippet:start delay
	err := b.Send(ctx, Remind{Order: "order-1"}, bus.Delay(24*time.Hour), bus.Ticket("remind order-1"))
	if err != nil {
		return err
	}
	_, err = b.Cancel(ctx, "remind order-1") // once it is paid
	// snippet:end
	return err
}

func ExampleSchedule() {
	// snippet:start schedule
	options := bus.Options{Schedules: []bus.Schedule{{
		Name: "weekday-reminder", Cron: "30 9 * * MON-FRI", Location: time.UTC,
		Message: func(at time.Time) message.Message { return Remind{Order: at.Format(time.DateOnly)} },
	}}}
	// snippet:end
	ctx, b := context.Background(), bus.New(options)
	b.Register(handlers.Command(func(context.Context, Remind) error { return nil }))
	if err := errors.Join(b.Start(ctx), b.Stop(ctx)); err != nil {
		log.Panic(err)
	}
	stored := b.Manifest().Schedules[0]
	fmt.Println(stored.Name, "sends", stored.Message, "at", stored.Cron, stored.TimeZone)
	// Output: weekday-reminder sends orders.remind at 30 9 * * MON-FRI UTC
}

// Of two transactions, only the one that commits sends its message.
func ExampleThrough() {
	ctx, reminded := context.Background(), make(chan string, 2)
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "orders.db")})
	if err != nil {
		log.Panic(err)
	}
	defer store.Close(ctx)
	b := bus.New(bus.Options{Store: store})
	b.Register(handlers.Command(func(_ context.Context, r Remind) error {
		reminded <- r.Order
		return nil
	}))

	send := func(order string, end func(*sql.Tx) error) error {
		tx, err := store.DB().BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		return errors.Join(b.Send(ctx, Remind{order}, bus.Through(store.Outbox(tx))), end(tx))
	}
	if err := errors.Join(b.Start(ctx), send("order-1", (*sql.Tx).Rollback), send("order-2", (*sql.Tx).Commit)); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-reminded, b.Stop(ctx))
	// Output: order-2 <nil>
}
