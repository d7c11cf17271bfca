// Checkout runs the saga of docs/sagas.md for four orders, and prints what became of each.
// It needs no server: its store is a temporary SQLite file, and its NATS runs in the process.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/saga"
	gulonats "github.com/gulobus/gulo/transports/nats"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

func shop(dir string, deadline time.Duration) fx.Option {
	return fx.Options(
		sqlite.Module(sqlite.Options{Path: filepath.Join(dir, "shop.db")}),
		natsserver.Module(natsserver.Options{Dir: dir}),
		bus.Module(bus.Options{}),
		// snippet:start fx
		fx.Provide(func(b *bus.Bus) *Flow { return &Flow{bus: b, deadline: deadline} }),
		saga.Provide((*Flow).checkout), // without fx: b.Register(flow.checkout().Handlers()...)
		// snippet:end
		handlers.Provide(func(b *bus.Bus) handlers.Set { return services{bus: b, slowness: deadline * 3 / 2}.handlers() }),

		// The payment service could be another program. Here it listens in this one.
		gulonats.Module(gulonats.Options{Streams: []jetstream.StreamConfig{{Name: "PAYMENTS", Subjects: []string{"payments.>"}}}}),
		gulonats.Endpoints(gulonats.Route[TakePayment]("payments.take"), gulonats.Listen("PAYMENTS", "payments")),
	)
}

var orders = []OrderPlaced{
	{Order: "paid", SKU: "tea", Cents: 500},
	{Order: "never-paid", SKU: "tea", Cents: 500, Card: silentCard},
	{Order: "paid-late", SKU: "tea", Cents: 500, Card: slowCard},
	{Order: "sold-out", SKU: "jam", Cents: 300},
}

func run(ctx context.Context, out io.Writer, deadline time.Duration) (err error) {
	dir, err := os.MkdirTemp("", "gulo-checkout-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var (
		b        *bus.Bus
		store    *sqlite.Store
		operator *admin.Admin
	)
	app := fx.New(shop(dir, deadline), admin.Module(admin.Options{}), fx.Populate(&b, &store, &operator), fx.NopLogger)
	err = app.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, app.Stop(context.WithoutCancel(ctx))) }()

	_, err = store.DB().ExecContext(ctx, tables)
	for i := 0; i < len(orders) && err == nil; i++ {
		err = b.Publish(ctx, orders[i])
	}
	if err == nil {
		err = awaitTheEnd(ctx, store, operator)
	}
	if err != nil {
		return err
	}
	return report(ctx, out, store, operator)
}

// awaitTheEnd waits for the refund, which comes last, and for every undo.
func awaitTheEnd(ctx context.Context, store *sqlite.Store, operator *admin.Admin) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		var refunds int
		err := store.DB().QueryRowContext(ctx, `SELECT count(*) FROM payments WHERE cents < 0`).Scan(&refunds)
		if err != nil {
			return err
		}
		aborted, err := operator.Sagas(ctx, admin.SagaFilter{Status: admin.SagaAborted}, len(orders))
		if err != nil || (refunds > 0 && len(aborted.Instances) >= len(orders)-1) {
			return err
		}
	}
}

func report(ctx context.Context, out io.Writer, store *sqlite.Store, operator *admin.Admin) error {
	for _, order := range orders {
		instance, err := operator.Saga(ctx, admin.SagaRef{Saga: "checkout", ID: order.Order})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "order %s is %s\n", instance.ID, instance.Status)
		for _, event := range instance.History {
			words := strings.Fields(event.Message + " " + event.Detail)
			if len(event.Sent) > 0 {
				words = append(append(words, "->"), event.Sent...)
			}
			fmt.Fprintln(out, strings.TrimRight(fmt.Sprintf("  %-9s %s", event.Kind, strings.Join(words, " ")), " "))
		}
	}
	var tea, cents int
	err := store.DB().QueryRowContext(ctx, `SELECT items, (SELECT sum(cents) FROM payments) FROM stock WHERE sku = 'tea'`).Scan(&tea, &cents)
	if err == nil {
		fmt.Fprintf(out, "%d of 10 teas are left, and the shop has taken %d cents\n", tea, cents)
	}
	return err
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelError)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, os.Stdout, 2*time.Second)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}
