package sqlite_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/durability/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, options sqlite.Options) *sqlite.Store {
	t.Helper()
	store, err := sqlite.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	return store
}

func fresh(t *testing.T) sqlite.Options {
	return sqlite.Options{Path: filepath.Join(t.TempDir(), "a b?c=#%é.db")}
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) durability.Store { return open(t, fresh(t)) })
}
