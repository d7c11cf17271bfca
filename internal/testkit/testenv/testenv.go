// Package testenv gives tests real servers, and cleans up after them.
//
// A test whose server is missing is skipped, unless GULO_TEST_REQUIRE_SERVERS
// is set, as it is under scripts/with-servers: then the test fails.
package testenv

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/testkit/servers"
)

// Redis starts a server of the test's own, with args such as
// "--maxmemory-policy", "allkeys-lru", and returns its address.
func Redis(t testing.TB, args ...string) string {
	t.Helper()
	return RedisServer(t, args...).Addr()
}

// RedisServer is [Redis] for a test that stops and starts its server.
func RedisServer(t testing.TB, args ...string) *servers.Redis {
	t.Helper()
	server, err := servers.StartRedis(t.Context(), args...)
	adopt(t, server, err)
	return server
}

// RedisCluster starts a cluster of three nodes, which takes a few seconds, and
// returns their addresses.
func RedisCluster(t testing.TB) []string {
	t.Helper()
	cluster, err := servers.StartRedisCluster(t.Context())
	adopt(t, cluster, err)
	return cluster.Addrs()
}

// Proxy starts a proxy to upstreamAddr whose connections the test can break.
func Proxy(t testing.TB, upstreamAddr string) *servers.Proxy {
	t.Helper()
	proxy, err := servers.StartProxy(upstreamAddr)
	adopt(t, proxy, err)
	return proxy
}

// adopt ends the test if server did not start, and otherwise closes it at cleanup.
func adopt(t testing.TB, server io.Closer, err error) {
	t.Helper()
	Require(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
}

// Require fails on the error of starting a server, or skips the test if the server is missing and may be.
func Require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrNotInstalled) {
		missing(t, err.Error())
	}
	require.NoError(t, err)
}

func missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("GULO_TEST_REQUIRE_SERVERS") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}
