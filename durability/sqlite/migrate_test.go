package sqlite_test

import (
	"context"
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
