package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
)

type ping struct{}

func (ping) MessageName() string { return "ping" }

// serve starts a bus, and has it claim a key, seal a transaction and deliver a grouped message.
func serve(t *testing.T, store *postgres.Store) error {
	t.Helper()
	handled := make(chan error, 1)
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	b.Register(handlers.Command(func(ctx context.Context, _ ping) error {
		_, err := postgres.Tx(ctx)
		handled <- err
		return err
	}, handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())))
	if err := b.Start(t.Context()); err != nil {
		return err
	}
	defer func() { assert.NoError(t, b.Stop(t.Context())) }()
	require.NoError(t, b.Send(t.Context(), ping{}, bus.Key("k"), bus.Group("g")))
	require.NoError(t, <-handled)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.ErrorIs(t, b.Execute(context.Background(), ping{}, bus.Key("k")), dedup.ErrDuplicate)
	}, 30*time.Second, 10*time.Millisecond)
	return nil
}

func execute(t *testing.T, store *postgres.Store, statements string) {
	t.Helper()
	_, err := store.Pool().Exec(context.Background(), statements)
	require.NoError(t, err)
}

func TestDisabledMigrationsNeedTheExportedSQL(t *testing.T) {
	options := fresh(t)
	options.DisableMigrations = true
	store := open(t, options)
	for _, part := range []durability.Part{durability.Envelopes, durability.Claims} {
		err := serve(t, store)
		require.ErrorContains(t, err, "the "+string(part)+" schema")
		require.ErrorContains(t, err, "MigrationSQL")
		script, err := postgres.MigrationSQL(options.Schema, part)
		require.NoError(t, err)
		execute(t, store, script)
	}
	require.NoError(t, serve(t, store))
}

func TestARoleWithoutDDLRightsServesOnAMigratedSchema(t *testing.T) {
	options := fresh(t)
	owner, role := open(t, options), options.Schema
	execute(t, owner, `CREATE ROLE `+role)
	t.Cleanup(func() { execute(t, owner, `DROP OWNED BY `+role+`; DROP ROLE `+role) })

	config := owner.Pool().Config()
	config.ConnConfig.RuntimeParams["role"] = role
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	limited := open(t, postgres.Options{Pool: pool, Schema: options.Schema})
	require.ErrorContains(t, serve(t, limited), "permission denied")

	require.NoError(t, errors.Join(owner.PrepareEnvelopes(t.Context()), owner.PrepareClaims(t.Context())))
	execute(t, owner, `GRANT USAGE ON SCHEMA `+options.Schema+` TO `+role+`;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA `+options.Schema+` TO `+role)
	require.NoError(t, serve(t, limited))
}

func TestASchemasNameIsTakenLiterally(t *testing.T) {
	options := fresh(t)
	options.Schema += ` A."b' %s;\--é`
	store := open(t, options)
	t.Cleanup(func() { execute(t, store, `DROP SCHEMA `+pgx.Identifier{options.Schema}.Sanitize()+` CASCADE`) })
	require.NoError(t, serve(t, store))
}
