package postgres_test

import (
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
)

// atFormat1 returns a store whose schema has only the first release's tables, and which has not read it yet.
func atFormat1(t *testing.T) (*postgres.Store, postgres.Options) {
	t.Helper()
	options := fresh(t)
	store := open(t, options)
	script, err := postgres.Format1SQL(options.Schema)
	require.NoError(t, err)
	execute(t, store, script)
	return store, options
}

func pendingSteps(t *testing.T, store *postgres.Store) (pending int) {
	t.Helper()
	steps, err := store.Migrations(t.Context())
	require.NoError(t, err)
	for _, step := range steps {
		if !step.Applied {
			pending++
		}
	}
	return pending
}

func assertNoRegistry(t *testing.T, store *postgres.Store) {
	t.Helper()
	ctx := t.Context()
	second := func(_ any, err error) error { return err }
	for method, err := range map[string]error{
		"RegisterInstance": store.RegisterInstance(ctx, durability.Instance{ID: "a"}, []byte("{}")),
		"Heartbeat":        second(store.Heartbeat(ctx, "a")),
		"StopInstance":     store.StopInstance(ctx, "a"),
		"RegistryRevision": second(store.RegistryRevision(ctx)),
		"Roster":           second(store.Roster(ctx)),
		"InstanceManifest": second(store.InstanceManifest(ctx, "m")),
		"ForgetInstances":  second(store.ForgetInstances(ctx, []string{"a"}, time.Now())),
		"ForgetHandler":    store.ForgetHandler(ctx, "h"),
		"SaveBookmark":     store.SaveBookmark(ctx, "b", []byte("1")),
		"Bookmark":         second(store.Bookmark(ctx, "b")),
	} {
		assert.ErrorIs(t, err, durability.ErrNeedsMigration, method)
	}
}

func TestARoleThatWasGrantedOnlyTheEarlierTablesServesWithoutTheRegistry(t *testing.T) {
	owner, options := atFormat1(t)
	schema, role := options.Schema, options.Schema
	grantAll := `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ` + schema + ` TO ` + role
	execute(t, owner, `CREATE ROLE `+role+`; GRANT USAGE ON SCHEMA `+schema+` TO `+role+`;`+grantAll)
	t.Cleanup(func() { execute(t, owner, `DROP OWNED BY `+role+`; DROP ROLE `+role) })
	config := owner.Pool().Config()
	config.ConnConfig.RuntimeParams["role"] = role
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	limited := open(t, postgres.Options{Pool: pool, Schema: schema})

	require.NoError(t, limited.PrepareEnvelopes(t.Context()))
	assertNoRegistry(t, limited)
	require.ErrorContains(t, limited.Migrate(t.Context(), durability.Envelopes), "permission denied")

	require.NoError(t, owner.Migrate(t.Context(), durability.Envelopes))
	require.NoError(t, limited.PrepareEnvelopes(t.Context()))
	assertNoRegistry(t, limited)

	execute(t, owner, `GRANT SELECT ON `+schema+`.envelopes_migrations TO `+role)
	require.NoError(t, serve(t, limited))
	assertNoRegistry(t, limited)

	execute(t, owner, grantAll)
	assert.NoError(t, limited.SaveBookmark(t.Context(), "b", []byte("1")))
}

func TestTheExportedSQLUpgradesFormat1AndCanBeAppliedTwice(t *testing.T) {
	_, options := atFormat1(t)
	options.DisableMigrations = true
	store := open(t, options)
	require.NoError(t, serve(t, store))
	assertNoRegistry(t, store)
	require.ErrorContains(t, store.Migrate(t.Context(), durability.Envelopes), "DisableMigrations")

	script, err := postgres.MigrationSQL(options.Schema)
	require.NoError(t, err)
	execute(t, store, script)
	require.NoError(t, store.SaveBookmark(t.Context(), "b", []byte("kept")))
	execute(t, store, script)

	assert.Zero(t, pendingSteps(t, store))
	position, err := store.Bookmark(t.Context(), "b")
	require.NoError(t, err)
	assert.Equal(t, "kept", string(position))
}

func TestInstancesThatStartTogetherUpgradeFormat1(t *testing.T) {
	store, options := atFormat1(t)
	var starts sync.WaitGroup
	for range 4 {
		other := open(t, options)
		starts.Go(func() { assert.NoError(t, other.Migrate(t.Context(), durability.Envelopes)) })
	}
	starts.Wait()
	assert.Zero(t, pendingSteps(t, store))
}

func TestALaterSchemaIsRefusedOnlyIfItSaysSo(t *testing.T) {
	options := fresh(t)
	store := open(t, options)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	execute(t, store, `INSERT INTO `+options.Schema+`.envelopes_migrations VALUES (98, 1)`)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	execute(t, store, `INSERT INTO `+options.Schema+`.envelopes_migrations VALUES (99, 98)`)
	assert.ErrorContains(t, store.PrepareEnvelopes(t.Context()), "upgrade Gulo")
}
