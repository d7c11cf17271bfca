package sqlite_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

type Pay struct{ Cents int }

func (Pay) MessageName() string { return "payments.pay" }

// The handler's row commits together with its key, so a repeat adds no other.
func ExampleSQLTx() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "payments")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "payments.db")})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close(ctx)
	if _, err := store.DB().ExecContext(ctx, `CREATE TABLE payments (cents integer)`); err != nil {
		log.Fatal(err)
	}

	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Request(func(ctx context.Context, pay Pay) (id int64, _ error) {
		tx, err := sqlite.SQLTx(ctx)
		if err != nil {
			return 0, err
		}
		err = tx.QueryRowContext(ctx, `INSERT INTO payments VALUES (?) RETURNING rowid`, pay.Cents).Scan(&id)
		return id, err
	}, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())))
	if err := b.Start(ctx); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = b.Stop(ctx) }()

	for _, key := range []string{"invoice-1", "invoice-1", "invoice-2"} {
		fmt.Println(bus.Invoke[int64](ctx, b, Pay{Cents: 500}, bus.Key(key)))
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// 2 <nil>
}
