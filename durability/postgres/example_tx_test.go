package postgres_test

import (
	"context"
	"net/http"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
)

type Pay struct{ Cents int }

func (Pay) MessageName() string { return "payments.pay" }

// The bus commits the handler's row together with its key.
func ExampleSQLTx() {
	var b *bus.Bus // on a PostgreSQL store

	b.Register(handlers.Command(func(ctx context.Context, pay Pay) error {
		tx, err := postgres.SQLTx(ctx)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO payments (cents) VALUES ($1)`, pay.Cents)
		return err
	}, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())))
}

// The row commits with the key, in one transaction with the other calls that are ready.
func ExampleDefer() {
	var b *bus.Bus // on a PostgreSQL store

	// snippet:start defer
	pay := func(ctx context.Context, cmd Pay) error {
		return postgres.Defer(ctx, `INSERT INTO payments (cents) VALUES ($1)`, cmd.Cents)
	}
	b.Register(handlers.Command(pay, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())))
	// snippet:end
}

// A route under httpdedup.Middleware commits its key together with its row.
func ExampleStore_Seal() {
	var (
		store *postgres.Store
		guard func(http.Handler) http.Handler // from httpdedup.Middleware
	)

	http.Handle("POST /payments", guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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
	})))
}
