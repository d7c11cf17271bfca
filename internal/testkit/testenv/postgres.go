package testenv

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/testkit/servers"
)

// PostgresURL returns the URL of the server that all tests share.
func PostgresURL(t testing.TB) string {
	t.Helper()
	shared := os.Getenv("GULO_TEST_DATABASE_URL")
	if shared == "" {
		missing(t, "no PostgreSQL server: run make test, or set GULO_TEST_DATABASE_URL")
	}
	return shared
}

// PostgresSchema returns the shared server's URL and an unused schema name. It
// does not create the schema, but drops it at cleanup.
func PostgresSchema(t testing.TB) (url, schema string) {
	t.Helper()
	url, schema = PostgresURL(t), uniqueName()
	t.Cleanup(func() { assert.NoError(t, execute(url, "DROP SCHEMA IF EXISTS "+schema+" CASCADE")) })
	return url, schema
}

// PostgresDatabase creates a database on the shared server, drops it at
// cleanup, and returns its URL. A schema is much cheaper.
func PostgresDatabase(t testing.TB) string {
	t.Helper()
	shared, name := PostgresURL(t), uniqueName()
	fresh, err := url.Parse(shared)
	require.NoError(t, err)
	require.NotEmpty(t, fresh.Scheme, "GULO_TEST_DATABASE_URL must be a postgres:// URL")
	query := fresh.Query()
	query.Del("dbname")
	fresh.Path, fresh.RawQuery = "/"+name, query.Encode()

	require.NoError(t, execute(shared, "CREATE DATABASE "+name+" TEMPLATE template0"))
	t.Cleanup(func() { assert.NoError(t, execute(shared, "DROP DATABASE "+name+" WITH (FORCE)")) })
	return fresh.String()
}

// PgBouncer starts a pooler in transaction mode in front of upstreamURL, and
// returns the URL that leads through it. Each setting is a "name = value" line.
func PgBouncer(t testing.TB, upstreamURL string, settings ...string) string {
	t.Helper()
	pooler, err := servers.StartPgBouncer(t.Context(), upstreamURL, settings...)
	adopt(t, pooler, err)
	return pooler.URL()
}

// PostgresProxy starts a [Proxy] in front of upstreamURL, and returns it with
// the URL that leads through it.
func PostgresProxy(t testing.TB, upstreamURL string) (*servers.Proxy, string) {
	t.Helper()
	addr, err := servers.PostgresAddr(upstreamURL)
	require.NoError(t, err)
	proxy := Proxy(t, addr)
	proxied, err := servers.PostgresURLAt(upstreamURL, proxy.Addr())
	require.NoError(t, err)
	return proxy, proxied
}

// uniqueName returns an identifier that needs no quoting.
func uniqueName() string { return "gulo_test_" + strings.ToLower(rand.Text()[:16]) }

// execute has a context of its own, since the test's has ended by cleanup.
func execute(url, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, statement).Close()
}

// PostgresServer starts a server that the test may stop or reconfigure. Each setting is "name=value".
func PostgresServer(t testing.TB, settings ...string) *servers.Postgres {
	t.Helper()
	server, err := servers.StartPostgres(t.Context(), settings...)
	adopt(t, server, err)
	return server
}

// PostgresPair starts a primary with a synchronous standby.
func PostgresPair(t testing.TB, settings ...string) *servers.PostgresPair {
	t.Helper()
	pair, err := servers.StartPostgresPair(t.Context(), settings...)
	adopt(t, pair, err)
	return pair
}
