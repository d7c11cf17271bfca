package postgres

import (
	"context"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

// Format1SQL returns a script that makes the first release's tables.
func Format1SQL(schemaName string) (string, error) {
	name, err := newSchema(schemaName)
	script := createSchema
	for _, part := range []durability.Part{durability.Envelopes, durability.Claims} {
		first := migrations.Steps(part)[0]
		script += createBaseTable(part) + first.SQL + recordStep(part, first)
	}
	return name.fill(script), err
}

// withPendingStep returns a store that has a table named things, and a second migration still to apply.
// It replaces the package's migrations, so its test must not be parallel.
func withPendingStep(t *testing.T, step string) *Store {
	actual := migrations
	t.Cleanup(func() { migrations = actual })
	url := testenv.PostgresDatabase(t) // an index's build waits for the whole database's transactions
	store, err := Open(Options{URL: url})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })

	files := fstest.MapFS{"migrations/claims/00001_things.sql": {Data: []byte(`CREATE TABLE {schema}.things (n integer);`)}}
	migrations = migration.MustLoad(files)
	require.NoError(t, store.PrepareClaims(t.Context()))
	files["migrations/claims/00002_step.sql"] = &fstest.MapFile{Data: []byte(step)}
	migrations = migration.MustLoad(files)
	return store
}

func TestAMigrationThatWaitsForATransactionHoldsUpNoWriter(t *testing.T) {
	for name, step := range map[string]string{
		"a column": `ALTER TABLE {schema}.things ADD COLUMN note text;`,
		"an index": `CREATE INDEX CONCURRENTLY things_n ON {schema}.things (n);`,
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			store := withPendingStep(t, step)
			slow, err := store.Pool().Begin(ctx)
			require.NoError(t, err)
			defer func() { _ = slow.Rollback(context.Background()) }()
			_, err = slow.Exec(ctx, `INSERT INTO gulo.things VALUES (1)`)
			require.NoError(t, err)

			migrated := make(chan error, 1)
			go func() { migrated <- store.Migrate(ctx, durability.Claims) }()
			for waiting := false; !waiting; time.Sleep(5 * time.Millisecond) {
				require.NoError(t, store.Pool().QueryRow(ctx, `
					SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')`).Scan(&waiting))
			}
			_, err = store.Pool().Exec(ctx, `INSERT INTO gulo.things VALUES (2)`)
			require.NoError(t, err)
			require.Empty(t, migrated)

			require.NoError(t, slow.Commit(ctx))
			require.NoError(t, <-migrated)
			assert.True(t, store.migrated(durability.Claims, 2))
		})
	}
}

func TestAnIndexWhoseBuildWasCutShortIsRebuilt(t *testing.T) {
	store := withPendingStep(t, `CREATE INDEX CONCURRENTLY things_n ON {schema}.things (n);`)
	_, err := store.Pool().Exec(t.Context(), `INSERT INTO gulo.things VALUES (1), (1)`)
	require.NoError(t, err)
	_, err = store.Pool().Exec(t.Context(), `CREATE UNIQUE INDEX CONCURRENTLY things_n ON gulo.things (n)`)
	require.ErrorContains(t, err, codeUniqueViolation)

	require.NoError(t, store.Migrate(t.Context(), durability.Claims))
	var valid bool
	require.NoError(t, store.Pool().QueryRow(t.Context(), `SELECT indisvalid FROM pg_index WHERE indexrelid = 'gulo.things_n'::regclass`).Scan(&valid))
	assert.True(t, valid)
}

func TestAStartLeavesASlowMigrationToTheBackground(t *testing.T) {
	store := withPendingStep(t, `CREATE INDEX CONCURRENTLY things_n ON {schema}.things (n);`)
	slow, err := store.Pool().Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = slow.Rollback(context.Background()) }()
	_, err = slow.Exec(t.Context(), `INSERT INTO gulo.things VALUES (1)`)
	require.NoError(t, err)

	starting, cancel := context.WithTimeout(t.Context(), 9*time.Second)
	defer cancel()
	require.NoError(t, store.PrepareClaims(starting))
	cancel()
	require.ErrorIs(t, store.needMigration(t.Context(), durability.Claims, 2), durability.ErrNeedsMigration)

	require.NoError(t, slow.Commit(t.Context()))
	store.upgrades.running.Wait()
	assert.NoError(t, store.needMigration(t.Context(), durability.Claims, 2))
}
