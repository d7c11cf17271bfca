package sqlite_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
)

func TestDisabledMigrationsNeedTheExportedSQLWhichMakesTheSameSchema(t *testing.T) {
	options := fresh(t)
	options.DisableMigrations = true
	manual, automatic := open(t, options), open(t, fresh(t))

	for part, prepare := range map[durability.Part]func(*sqlite.Store, context.Context) error{
		durability.Envelopes: (*sqlite.Store).PrepareEnvelopes, durability.Claims: (*sqlite.Store).PrepareClaims,
	} {
		require.ErrorContains(t, prepare(manual, t.Context()), "MigrationSQL")
		script, err := sqlite.MigrationSQL(part)
		require.NoError(t, err)
		_, err = manual.DB().ExecContext(t.Context(), script)
		require.NoError(t, err)
		require.NoError(t, prepare(manual, t.Context()))
		require.NoError(t, prepare(automatic, t.Context()))
	}

	objects := func(store *sqlite.Store) (names string) {
		require.NoError(t, store.DB().QueryRowContext(t.Context(), `SELECT group_concat(name, ' ' ORDER BY name) FROM sqlite_schema`).Scan(&names))
		return names
	}
	assert.Equal(t, objects(automatic), objects(manual))
}

func TestTheExportedSQLUpgradesFormat1AndCanBeAppliedTwice(t *testing.T) {
	options := fresh(t)
	options.DisableMigrations = true
	store := open(t, options)
	for _, part := range []string{"envelopes", "claims"} {
		first, err := os.ReadFile("migrations/" + part + "/00001_" + part + ".sql")
		require.NoError(t, err)
		runSQL(t, store, string(first)+`CREATE TABLE gulo_`+part+`_version AS SELECT 1 AS version_id, 1 AS is_applied`)
	}
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	_, err := store.Roster(t.Context())
	require.ErrorIs(t, err, durability.ErrNeedsMigration)
	require.ErrorIs(t, store.SaveBookmark(t.Context(), "b", nil), durability.ErrNeedsMigration)

	script, err := sqlite.MigrationSQL()
	require.NoError(t, err)
	runSQL(t, store, script)
	require.NoError(t, store.SaveBookmark(t.Context(), "b", []byte("kept")))
	runSQL(t, store, script)

	require.NoError(t, store.Migrate(t.Context(), durability.Envelopes))
	position, err := store.Bookmark(t.Context(), "b")
	require.NoError(t, err)
	assert.Equal(t, "kept", string(position))
}

func TestALaterSchemaIsRefusedOnlyIfItSaysSo(t *testing.T) {
	store := openPrepared(t, fresh(t))
	runSQL(t, store, `INSERT INTO gulo_envelopes_migrations (version, oldest_format) VALUES (98, 1)`)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	runSQL(t, store, `INSERT INTO gulo_envelopes_migrations (version, oldest_format) VALUES (99, 98)`)
	assert.ErrorContains(t, store.PrepareEnvelopes(t.Context()), "upgrade Gulo")
}
