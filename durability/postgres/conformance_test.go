package postgres_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/storetest"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, options postgres.Options) *postgres.Store {
	t.Helper()
	store, err := postgres.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	return store
}

func fresh(t *testing.T) (options postgres.Options) {
	t.Helper()
	options.URL, options.Schema = testenv.PostgresSchema(t)
	return options
}

func with(t *testing.T, connection, name, value string) string {
	t.Helper()
	parsed, err := url.Parse(connection)
	require.NoError(t, err)
	query := parsed.Query()
	query.Set(name, value)
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) durability.Store { return open(t, fresh(t)) })
}

func TestConformanceWhereTheDefaultLevelIsSerializable(t *testing.T) {
	storetest.Run(t, func(t *testing.T) durability.Store {
		options := fresh(t)
		options.URL = with(t, options.URL, "default_transaction_isolation", "serializable")
		return open(t, options)
	})
}

func TestConformanceThroughPgBouncerInTransactionMode(t *testing.T) {
	pooled := with(t, testenv.PgBouncer(t, testenv.PostgresURL(t)), "default_query_exec_mode", "cache_describe")
	storetest.Run(t, func(t *testing.T) durability.Store {
		return open(t, postgres.Options{URL: pooled, Schema: fresh(t).Schema, DisableListen: true})
	})
}
