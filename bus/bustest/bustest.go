// Package bustest gives tests a real bus, on a temporary SQLite file or a store of
// their own, and waits for what an action causes, so that they need no sleeps.
package bustest

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/port"
)

const (
	patience = 30 * time.Second
	// immediateRetry is the pause after a failure that no rule of the test's matches.
	immediateRetry = time.Millisecond
)

// Bus is a started bus, which stops when the test ends. Give its Bus field to bus.Invoke.
type Bus struct {
	*bus.Bus
	// Store is the temporary file, or nil if the options named a store. Make the application's tables through its DB.
	Store *sqlite.Store

	t       testing.TB
	queues  port.Queues
	watched *watchedStore
	// events counts what the bus has told.
	events atomic.Int64
	report atomic.Pointer[recorder]
}

// New starts a bus with the handlers that setup returns. setup may also make
// tables and attach transports. Deduplication is on, every queue is stored and
// worked, the log goes to the test's output, and a failure that no rule matches is retried without a pause.
//
// Handlers that call postgres.Tx need options.Store, which [Postgres] gives. No
// other bus may use that store's schema meanwhile, and the bus does not close it.
func New(t testing.TB, options bus.Options, setup func(*Bus) handlers.Set) *Bus {
	t.Helper()
	b := &Bus{t: t}
	if options.Store == nil {
		var err error
		if b.Store, err = sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "bus.db")}); err != nil {
			t.Fatal(err)
		}
		atCleanup(t, b.Store.Close)
		options.Store = b.Store
	}
	b.watched = &watchedStore{Store: options.Store, changed: make(chan struct{}, 1)}
	options.Store = b.watched
	options.Durability.EnableMessageDeduplication = true
	options.Retry = append(slices.Clone(options.Retry), handlers.RetryRule{Delay: immediateRetry, MaxDelay: immediateRetry})
	options.Queues = maps.Clone(options.Queues)
	for name, queue := range options.Queues {
		queue.InMemory, queue.SendOnly = false, false
		options.Queues[name] = queue
	}
	if options.Telemetry.Logger == nil {
		options.Telemetry.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	b.Bus = bus.New(options)
	b.queues = port.Of(b.Bus).Queues()
	b.queues.Watch(b.hear)
	atCleanup(t, b.Stop)

	b.Register(setup(b)...)
	if err := b.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return b
}

func atCleanup(t testing.TB, stop func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := stop(ctx); err != nil {
			t.Error(err)
		}
	})
}
