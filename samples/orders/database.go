package main

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
)

const tables = `
	CREATE TABLE IF NOT EXISTS products (sku text PRIMARY KEY);
	CREATE TABLE IF NOT EXISTS orders (
		id       text    PRIMARY KEY,
		sku      text    NOT NULL,
		quantity bigint  NOT NULL,
		refunded bigint  NOT NULL DEFAULT 0,
		receipts integer NOT NULL DEFAULT 0
	);
	CREATE INDEX IF NOT EXISTS orders_sku ON orders (sku, id);`

// database hides which store the sample runs on. A real service would pick one, and call its Tx in the handlers.
type database struct {
	reads *sql.DB
	// write makes a statement part of the handler's commit.
	write func(ctx context.Context, statement string, args ...any) error
	// exists is a look-up before a write.
	exists func(ctx context.Context, query string, args ...any) (bool, error)
}

func databaseModule(location string) fx.Option {
	if strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://") {
		return fx.Options(postgres.Module(postgres.Options{URL: location}), fx.Provide(onPostgres))
	}
	return fx.Options(sqlite.Module(sqlite.Options{Path: location}), fx.Provide(onSQLite))
}

func onPostgres(store *postgres.Store, lifecycle fx.Lifecycle) *database {
	db := &database{
		reads: stdlib.OpenDBFromPool(store.Pool()),
		// No handler reads what it has written. Those that look nothing up hold no connection, and share their commits.
		write: postgres.Defer,
		exists: func(ctx context.Context, query string, args ...any) (found bool, err error) {
			tx, err := postgres.Tx(ctx)
			if err == nil {
				err = tx.QueryRow(ctx, `SELECT EXISTS (`+query+`)`, args...).Scan(&found)
			}
			return found, err
		},
	}
	lifecycle.Append(fx.StartStopHook(func(ctx context.Context) error {
		// Only the first instance makes the tables. For the others, CREATE INDEX would wait for running handlers.
		_, err := store.Pool().Exec(ctx, `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('orders sample'));
			DO $$ BEGIN IF to_regclass('orders_sku') IS NULL THEN`+tables+` END IF; END $$; COMMIT`)
		return err
	}, db.reads.Close))
	return db
}

func onSQLite(store *sqlite.Store, lifecycle fx.Lifecycle) *database {
	lifecycle.Append(fx.StartHook(func(ctx context.Context) error {
		_, err := store.DB().ExecContext(ctx, tables)
		return err
	}))
	return &database{
		reads: store.DB(),
		write: func(ctx context.Context, statement string, args ...any) error {
			tx, err := sqlite.Tx(ctx)
			if err == nil {
				_, err = tx.ExecContext(ctx, statement, args...)
			}
			return err
		},
		// Outside the transaction, which would hold SQLite's one write lock through the payment.
		exists: func(ctx context.Context, query string, args ...any) (found bool, err error) {
			err = store.DB().QueryRowContext(ctx, `SELECT EXISTS (`+query+`)`, args...).Scan(&found)
			return found, err
		},
	}
}

func (db *database) orders(ctx context.Context, condition, value string) ([]Order, error) {
	rows, err := db.reads.QueryContext(ctx, `SELECT id, sku, quantity, refunded, receipts FROM orders WHERE `+condition+` ORDER BY id`, value)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	orders := []Order{}
	for rows.Next() {
		var o Order
		if err := rows.Scan(&o.ID, &o.SKU, &o.Quantity, &o.Refunded, &o.Receipts); err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	return orders, rows.Err()
}
