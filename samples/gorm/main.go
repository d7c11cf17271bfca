// Gorm is a plain net/http and GORM service whose payments take effect exactly
// once for each Idempotency-Key. It uses neither the bus nor fx.
//
//	go run ./samples/gorm -database postgres://localhost/shop
//	curl localhost:8080/payments -H 'Idempotency-Key: 1' -d '{"account":"a","cents":500}'
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/telemetry"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

const stopTimeout = 15 * time.Second

// serve runs the service until ctx ends. db must be on the database at url.
func serve(ctx context.Context, db *gorm.DB, url string, listener net.Listener) error {
	if err := db.WithContext(ctx).AutoMigrate(&Payment{}); err != nil {
		return err
	}
	mux := http.NewServeMux()

	// snippet:start setup
	store, err := postgres.Open(postgres.Options{URL: url}) // the service's own database
	if err != nil {
		return err
	}
	defer store.Close(context.Background())
	claims := durability.NewDeduplicator(store, durability.Options{EnableMessageDeduplication: true}, telemetry.Options{})
	policy := dedup.Idempotent(dedup.SealedByRoute())
	guard, err := httpdedup.Middleware(claims.Engine(), "POST /payments", policy, httpdedup.Options{Anonymous: true})
	if err != nil {
		return err
	}
	mux.Handle("POST /payments", guard(http.HandlerFunc(payments{db, store}.create)))
	if err := claims.Start(ctx); err != nil {
		return err
	}
	// snippet:end

	server, failed := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}, make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// The server stops first, so that its requests' claims can be settled.
	stopping, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	return errors.Join(err, server.Shutdown(stopping), claims.Stop(stopping))
}

func run(addr, url string) error {
	if url == "" {
		return errors.New("name a PostgreSQL database with -database or DATABASE_URL")
	}
	db, err := gorm.Open(gormpostgres.Open(url))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return serve(ctx, db, url, listener)
}

func main() {
	addr := flag.String("http", "127.0.0.1:8080", "HTTP `address`")
	url := flag.String("database", "", "PostgreSQL `URL` (default: $DATABASE_URL)")
	flag.Parse()
	if err := run(*addr, cmp.Or(*url, os.Getenv("DATABASE_URL"))); err != nil {
		log.Fatal(err)
	}
}
