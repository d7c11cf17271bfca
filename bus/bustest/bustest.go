// Package bustest gives tests a real bus on a temporary SQLite file, and waits
// for what an action causes, so that they need no sleeps.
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
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/port"
)

const patience = 30 * time.Second

// Bus is a started bus, which stops when the test ends. Give its Bus field to bus.Invoke.
type Bus struct {
	*bus.Bus
	// Store is the bus's own. Make the application's tables through its DB.
	Store *sqlite.Store

	t testing.TB
	// inHand counts the deliveries that were fetched, and whose end has not been told.
	inHand atomic.Int64
	told   chan struct{}
	report atomic.Pointer[recorder]
}

// New starts a bus with the handlers that setup returns. setup may also make
// tables and attach transports. Deduplication is on, every queue is stored and
// worked, the log goes to the test's output, and a failure that no rule matches is retried without a pause.
func New(t testing.TB, options bus.Options, setup func(*Bus) handlers.Set) *Bus {
	t.Helper()
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "bus.db")})
	if err != nil {
		t.Fatal(err)
	}
	b := &Bus{Store: store, t: t, told: make(chan struct{}, 1)}
	options.Store = countingStore{store, &b.inHand}
	options.Durability.EnableMessageDeduplication = true
	options.Retry = append(slices.Clone(options.Retry), handlers.RetryRule{Delay: time.Millisecond, MaxDelay: time.Millisecond})
	options.Queues = maps.Clone(options.Queues)
	for name, queue := range options.Queues {
		queue.InMemory, queue.SendOnly = false, false
		options.Queues[name] = queue
	}
	if options.Telemetry.Logger == nil {
		options.Telemetry.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	b.Bus = bus.New(options)
	port.Of(b.Bus).Watch(b.hear)
	t.Cleanup(b.close)

	b.Register(setup(b)...)
	if err := b.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *Bus) close() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, stop := range []func(context.Context) error{b.Stop, b.Store.Close} {
		if err := stop(ctx); err != nil {
			b.t.Error(err)
		}
	}
}

// countingStore sees every delivery start, also of messages that a broker or the test's own transaction stored.
type countingStore struct {
	*sqlite.Store
	inHand *atomic.Int64
}

func (s countingStore) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	fetched, err := s.Store.Fetch(ctx, queue, limit, lease)
	s.inHand.Add(int64(len(fetched)))
	return fetched, err
}
