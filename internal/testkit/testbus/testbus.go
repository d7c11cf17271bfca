// Package testbus gives the transports' tests buses on real stores.
package testbus

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/telemetry"
)

// Patience bounds waits that end much sooner, unless the machine is starved.
const Patience = 30 * time.Second

// Quiet logs nowhere.
var Quiet = telemetry.Options{Logger: slog.New(slog.DiscardHandler)}

// SQLite returns a store in a new file.
func SQLite(t testing.TB) *sqlite.Store {
	t.Helper()
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "test.db")})
	require.NoError(t, err)
	atCleanup(t, store.Close)
	return store
}

// Postgres returns a store in a new schema, behind a proxy that the test can break.
func Postgres(t testing.TB) (*postgres.Store, *servers.Proxy) {
	t.Helper()
	url, schema := testenv.PostgresSchema(t)
	proxy, proxied := testenv.PostgresProxy(t, url)
	store, err := postgres.Open(postgres.Options{URL: proxied, Schema: schema})
	require.NoError(t, err)
	atCleanup(t, store.Close)
	return store, proxy
}

// EachStore runs test on SQLite and on PostgreSQL.
func EachStore(t *testing.T, test func(*testing.T, durability.Store)) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, SQLite(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		store, _ := Postgres(t)
		test(t, store)
	})
}

// New returns a bus with deduplication that has not started, and is stopped at
// cleanup. Unless options say otherwise, it is on SQLite and logs nowhere.
func New(t testing.TB, options bus.Options) *bus.Bus {
	t.Helper()
	if options.Store == nil {
		options.Store = SQLite(t)
	}
	if options.Telemetry.Logger == nil {
		options.Telemetry.Logger = Quiet.Logger
	}
	options.Durability.EnableMessageDeduplication = true
	b := bus.New(options)
	atCleanup(t, b.Stop)
	return b
}

// Eventually waits for something to hold.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	EventuallyWithin(t, Patience, what, holds)
}

// EventuallyWithin is Eventually for what takes longer than Patience.
func EventuallyWithin(t testing.TB, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(limit); !holds(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(giveUp), "never happened: %s", what)
	}
}

// Receive waits for a value.
func Receive[T any](t testing.TB, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(Patience):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

func atCleanup(t testing.TB, stop func(context.Context) error) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		assert.NoError(t, stop(ctx))
	})
}
