// Command service is what the system tests deploy in two builds. It uses only
// the first release's API, apart from seal.go, which the tag "released" leaves out.
//
// It prints its address once it has started, and stops when its input ends.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

var (
	postgresURL       = flag.String("postgres", "", "the database's URL")
	sqlitePath        = flag.String("sqlite", "", "or else its path")
	disableMigrations = flag.Bool("disable-migrations", false, "leave the schema as it is")
	lease             = flag.Duration("lease", 0, "how long a dead instance keeps a claim")
)

type pay struct {
	ID string `json:"id"`
}

func (pay) MessageName() string { return "payments.pay" }

type paid pay

func (paid) MessageName() string { return "payments.paid" }

// The test makes this table. It has no key, so that a doubled effect shows.
const insertEffect = `INSERT INTO effects (kind, id, build) VALUES ($1, $2, '` + build + `')`

type service struct {
	bus   *bus.Bus
	store durability.Store
	db    *sql.DB
	// record adds an effect to a handler's transaction.
	record func(ctx context.Context, kind, id string) error
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	open := openSQLite
	if *postgresURL != "" {
		open = openPostgres
	}
	s, err := open()
	if err != nil {
		return err
	}
	// Each build works the queue with its name, and both work the default one.
	s.bus = bus.New(bus.Options{
		Store:      s.store,
		Durability: durability.Options{EnableMessageDeduplication: true, Lease: *lease},
		Queues:     map[string]bus.QueueOptions{"released": {SendOnly: build != "released"}, "main": {SendOnly: build != "main"}},
	})
	s.bus.Register(handlers.Request(s.pay, handlers.Transactional()), s.subscriber("released"), s.subscriber("main"), s.subscriber("default"))
	web := gulohttp.NewServer(s.bus, gulohttp.Options{
		Addr:   "127.0.0.1:0",
		Caller: func(*http.Request) (message.Caller, error) { return message.Caller{ID: "ann", Tenant: "acme"}, nil },
	})
	web.Register(
		gulohttp.Post[pay, string]("/payments", gulohttp.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))),
		gulohttp.Handle("POST /transfers", http.HandlerFunc(s.transfer), gulohttp.Dedup(dedup.Idempotent())),
	)
	err = s.bus.Start(ctx)
	if err != nil {
		return err
	}
	fmt.Println(web.Addr())

	_, err = io.Copy(io.Discard, os.Stdin)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return errors.Join(err, s.bus.Stop(ctx))
}

func openPostgres() (*service, error) {
	store, err := postgres.Open(postgres.Options{URL: *postgresURL, DisableMigrations: *disableMigrations})
	if err != nil {
		return nil, err
	}
	return &service{store: store, db: stdlib.OpenDBFromPool(store.Pool()), record: func(ctx context.Context, kind, id string) error {
		tx, err := postgres.Tx(ctx)
		if err == nil {
			_, err = tx.Exec(ctx, insertEffect, kind, id)
		}
		return err
	}}, nil
}

func openSQLite() (*service, error) {
	store, err := sqlite.Open(sqlite.Options{Path: *sqlitePath, DisableMigrations: *disableMigrations})
	if err != nil {
		return nil, err
	}
	return &service{store: store, db: store.DB(), record: func(ctx context.Context, kind, id string) error {
		tx, err := sqlite.Tx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, insertEffect, kind, id)
		}
		return err
	}}, nil
}

func (s *service) pay(ctx context.Context, p pay) (string, error) {
	err := s.record(ctx, "payment", p.ID)
	if err != nil {
		return "", err
	}
	return build, s.bus.Publish(ctx, paid(p))
}

func (s *service) subscriber(queue string) handlers.Handler {
	return handlers.Event(queue, func(ctx context.Context, p paid) error {
		return s.record(ctx, "queue "+queue, p.ID)
	}, handlers.Transactional(), handlers.Queue(queue))
}

// transfer owns its transaction. Its headers say whether to seal, and what goes wrong after the commit.
func (s *service) transfer(w http.ResponseWriter, r *http.Request) {
	err := s.commitTransfer(r.Context(), r.Header.Get("Idempotency-Key"), r.Header.Get("Seal") == "true")
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadGateway)
	case r.Header.Get("Then") == "die":
		os.Exit(1)
	case r.Header.Get("Then") == "fail":
		w.WriteHeader(http.StatusInternalServerError)
	default:
		fmt.Fprint(w, build)
	}
}

func (s *service) commitTransfer(ctx context.Context, id string, sealed bool) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, insertEffect, "transfer", id)
	if err == nil && sealed {
		err = seal(ctx, s.store, tx)
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}
