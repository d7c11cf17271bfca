package postgres_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

type Pay struct{ Cents int }

func (Pay) MessageName() string { return "payments.pay" }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// openBus needs a database with a table payments (cents integer).
func openBus() (*bus.Bus, *postgres.Store) {
	store, err := postgres.Open(postgres.Options{URL: os.Getenv("DATABASE_URL")})
	check(err)
	return bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}}), store
}

// payTwice prints the answers to a call and its repeat.
func payTwice(ctx context.Context, b *bus.Bus) {
	check(b.Start(ctx))
	for range 2 {
		fmt.Println(b.Execute(ctx, Pay{Cents: 500}, bus.Key("invoice-1")))
	}
	check(b.Stop(ctx))
}

// The bus commits the handler's row together with its key.
func ExampleSQLTx() {
	ctx := context.Background()
	b, store := openBus()
	defer store.Close(ctx)

	b.Register(handlers.Command(func(ctx context.Context, pay Pay) error {
		tx, err := postgres.SQLTx(ctx)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO payments (cents) VALUES ($1)`, pay.Cents)
		return err
	}, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())))
	payTwice(ctx, b)
}

// The row commits with the key, in one transaction with the other calls that are ready.
func ExampleDefer() {
	ctx := context.Background()
	b, store := openBus()
	defer store.Close(ctx)

	// snippet:start defer
	pay := func(ctx context.Context, cmd Pay) error {
		return postgres.Defer(ctx, `INSERT INTO payments (cents) VALUES ($1)`, cmd.Cents)
	}
	b.Register(handlers.Command(pay, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())))
	// snippet:end
	payTwice(ctx, b)
}

// A route under httpdedup.Middleware commits its key together with its row.
func ExampleStore_Seal() {
	ctx := context.Background()
	b, store := openBus()
	defer store.Close(ctx)
	guard, err := httpdedup.Middleware(b.Engine(), "POST /payments", dedup.Idempotent(), httpdedup.Options{Anonymous: true})
	check(err)

	route := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		err := pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `INSERT INTO payments (cents) VALUES (500)`); err != nil {
				return err
			}
			return store.Seal(ctx, tx)
		})
		if err != nil {
			http.Error(w, "the payment failed", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
	}))

	check(b.Start(ctx))
	for range 2 {
		request, response := httptest.NewRequestWithContext(ctx, http.MethodPost, "/payments", nil), httptest.NewRecorder()
		request.Header.Set("Idempotency-Key", "invoice-1")
		route.ServeHTTP(response, request)
		fmt.Println(response.Code)
	}
	check(b.Stop(ctx))
}

type SendReceipt struct{ Cents int }

func (SendReceipt) MessageName() string { return "payments.send_receipt" }

// The message is stored by the application's own commit.
func ExampleStore_Outbox() {
	ctx, sent := context.Background(), make(chan SendReceipt, 1)
	b, store := openBus()
	defer store.Close(ctx)
	b.Register(handlers.Command(func(_ context.Context, receipt SendReceipt) error {
		sent <- receipt
		return nil
	}))
	check(b.Start(ctx))

	// snippet:start through
	err := pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO payments (cents) VALUES (500)`); err != nil {
			return err
		}
		return b.Send(ctx, SendReceipt{Cents: 500}, bus.Through(store.Outbox(tx)))
	})
	// snippet:end
	check(err)
	fmt.Println(<-sent)
	check(b.Stop(ctx))
}
