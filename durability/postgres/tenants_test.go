package postgres_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

// snippet:start homes

// homes has each tenant's bus. Each bus has its own store, and all have the same handlers.
type homes map[string]*bus.Bus

func (h homes) addItem(ctx context.Context, cmd AddItem, key string) (int64, error) {
	home, found := h[message.CallerFrom(ctx).Tenant]
	if !found { // any other store would take a retry for a new request
		return 0, message.Errorf(message.Unavailable, "this tenant has no store now")
	}
	return bus.Invoke[int64](ctx, home, cmd, bus.Key(key))
}

// snippet:end

func TestATenantsKeysMoveToAnotherStoreWithItsClaims(t *testing.T) {
	var runs int64
	start := func(options postgres.Options) (*bus.Bus, *postgres.Store) {
		store := open(t, options)
		b := testbus.New(t, bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
		b.Register(handlers.Request(func(context.Context, AddItem) (int64, error) {
			runs++
			return runs, nil
		}, handlers.Transactional(), handlers.Dedup(dedup.Idempotent())))
		require.NoError(t, b.Start(t.Context()))
		return b, store
	}
	from, to := fresh(t), fresh(t)
	first, source := start(from)
	second, target := start(to)
	tenants := homes{"acme": first, "globex": first}
	add := func(tenant string) int64 {
		id, err := tenants.addItem(message.WithCaller(t.Context(), message.Caller{Tenant: tenant, ID: "ann"}), AddItem{}, "key")
		require.NoError(t, err)
		return id
	}
	require.Equal(t, []int64{1, 2}, []int64{add("acme"), add("globex")})

	var rows strings.Builder
	require.NoError(t, pgx.BeginFunc(t.Context(), source.Pool(), func(tx pgx.Tx) error {
		_, err := tx.Conn().PgConn().CopyTo(t.Context(), &rows, `COPY (SELECT * FROM `+from.Schema+`.claims WHERE tenant = 'acme') TO STDOUT`)
		return err
	}))
	require.NoError(t, pgx.BeginFunc(t.Context(), target.Pool(), func(tx pgx.Tx) error {
		_, err := tx.Conn().PgConn().CopyFrom(t.Context(), strings.NewReader(rows.String()), `COPY `+to.Schema+`.claims FROM STDIN`)
		return err
	}))
	tenants["acme"], tenants["globex"] = second, second
	assert.Equal(t, []int64{1, 3}, []int64{add("acme"), add("globex")}, "only the copied claim answers its repeat")
}
