package admin_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

type chargeCard struct{ Card string }

func (chargeCard) MessageName() string { return "cards.charge" }

// site is a store that has no tables yet, and its Admin.
type site struct {
	*testing.T
	store durability.Store
	admin *admin.Admin
}

type closingStore interface {
	durability.Store
	Close(context.Context) error
}

func onEachStore(t *testing.T, test func(site)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) (closingStore, error){
		"postgres": func(t *testing.T) (closingStore, error) {
			url, schema := testenv.PostgresSchema(t)
			return postgres.Open(postgres.Options{URL: url, Schema: schema})
		},
		"sqlite": func(t *testing.T) (closingStore, error) {
			return sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "gulo.db")})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := must(open(t))(t)
			t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
			test(site{t, store, must(admin.New(admin.Options{Store: store}))(t)})
		})
	}
}

func (s site) start(options bus.Options, set ...handlers.Handler) *bus.Bus {
	s.Helper()
	options.Store, options.Telemetry.Logger = s.store, slog.New(slog.DiscardHandler)
	options.Durability.EnableMessageDeduplication = true
	b := bus.New(options)
	b.Register(set...)
	require.NoError(s, b.Start(s.Context()))
	s.Cleanup(func() { assert.NoError(s, b.Stop(context.Background())) })
	return b
}

// bury stores n dead letters whose envelopes cannot be decoded.
func (s site) bury(n int, failure string) {
	s.Helper()
	require.NoError(s, s.admin.Migrate(s.Context(), durability.Envelopes))
	entries := make([]durability.Entry, n)
	for i := range entries {
		entries[i] = durability.Entry{Queue: "mail", Envelope: []byte("junk"), Failure: &durability.Failure{Reason: "BROKEN", Error: failure}}
	}
	require.NoError(s, s.store.Enqueue(s.Context(), entries))
}

func (s site) dead() int {
	s.Helper()
	return must(s.admin.SelectDead(s.Context(), durability.DeadFilter{}))(s).Count
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
