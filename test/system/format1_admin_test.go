package system

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestAnOperatorWorksOnFormat1WithoutMigratingIt(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, os.WriteFile(path, fixture(t, "sqlite.sqlite3"), 0o600))
	onPostgres := closing(postgres.Open(postgres.Options{URL: testenv.PostgresDatabase(t)}))(t)
	_, err := onPostgres.Pool().Exec(ctx, string(fixture(t, "postgres.sql")))
	require.NoError(t, err)
	onPostgres.Pool().Reset() // the dump changes its session's settings

	for _, store := range []durability.Store{onPostgres, closing(sqlite.Open(sqlite.Options{Path: path}))(t)} {
		operator, err := admin.New(admin.Options{Store: store})
		require.NoError(t, err)
		dead, err := operator.DeadLetters(ctx, durability.DeadFilter{}, 1)
		require.NoError(t, err)
		letter := dead.Letters[0]
		_, err = operator.ExplainDead(ctx, letter)
		require.NoError(t, err)
		replayed, err := operator.ReplayDead(ctx, durability.DeadFilter{IDs: []int64{letter.ID}}, nil)
		require.Equal(t, []any{1, nil}, []any{replayed, err})

		found, err := operator.Search(ctx, letter.Envelope.ID, 10)
		require.NoError(t, err)
		require.NoError(t, operator.CancelMessage(ctx, found.Messages[0].ID))
		_, err = operator.Queue(ctx, letter.Queue, 10)
		require.NoError(t, err)
		_, err = operator.Erase(ctx, admin.Erasure{Tenant: letter.Envelope.Caller.Tenant, Caller: "anyone"})
		require.NoError(t, err)
		_, err = operator.Audit(ctx, 0, 1)
		assert.ErrorIs(t, err, durability.ErrNeedsMigration)
	}
}
