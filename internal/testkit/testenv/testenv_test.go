package testenv_test

import (
	"bufio"
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, url string) *pgconn.PgConn {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// query returns the first value of the last statement's result.
func query(t *testing.T, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	require.NoError(t, err)
	return string(results[len(results)-1].Rows[0][0])
}

func TestSchemasAndDatabasesAreDroppedAtCleanup(t *testing.T) {
	t.Parallel()
	conn := connect(t, testenv.PostgresURL(t))
	var schema, database string
	t.Run("use", func(t *testing.T) {
		_, schema = testenv.PostgresSchema(t)
		query(t, conn, "CREATE SCHEMA "+schema+"; SELECT 1")
		database = query(t, connect(t, testenv.PostgresDatabase(t)), "SELECT current_database()")
	})
	assert.Equal(t, "0", query(t, conn, "SELECT count(*) FROM pg_namespace WHERE nspname = '"+schema+"'"))
	assert.Equal(t, "0", query(t, conn, "SELECT count(*) FROM pg_database WHERE datname = '"+database+"'"))
}

func TestPgBouncerSharesOneServerConnectionBetweenClients(t *testing.T) {
	t.Parallel()
	url := testenv.PgBouncer(t, testenv.PostgresURL(t), "default_pool_size = 1")
	const backend = "SELECT pg_backend_pid()"
	assert.Equal(t, query(t, connect(t, url), backend), query(t, connect(t, url), backend))
}

func TestPostgresKeepsCommitsAcrossEveryKindOfStop(t *testing.T) {
	t.Parallel()
	testenv.PostgresURL(t) // skips where there are no servers
	server, err := servers.StartPostgres(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })

	query(t, connect(t, server.URL()), "CREATE TABLE kept AS SELECT 7; SELECT 1")
	for _, stop := range []func(){server.StopImmediate, server.Kill, server.Stop} {
		stop()
		_, err := pgconn.Connect(t.Context(), server.URL())
		require.Error(t, err)
		require.NoError(t, server.Start(t.Context()))
		assert.Equal(t, "7", query(t, connect(t, server.URL()), "TABLE kept"))
	}
}

func redisAnswer(t *testing.T, addr, command string) string {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte(command + "\r\n"))
	require.NoError(t, err)
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	return line
}

func TestRedisTakesArguments(t *testing.T) {
	t.Parallel()
	assert.Contains(t, redisAnswer(t, testenv.Redis(t, "--maxmemory", "1"), "SET k v"), "-OOM")
}

func TestRedisClusterServesAKeyOnOneOfThreeNodes(t *testing.T) {
	t.Parallel()
	var answers []string
	for _, addr := range testenv.RedisCluster(t) {
		answers = append(answers, redisAnswer(t, addr, "SET k v")[:3])
	}
	assert.ElementsMatch(t, []string{"+OK", "-MO", "-MO"}, answers)
}

func TestProxyLosesTheAnswerToACommitThatTookEffect(t *testing.T) {
	t.Parallel()
	url, schema := testenv.PostgresSchema(t)
	proxy, proxied := testenv.PostgresProxy(t, url)
	conn := connect(t, proxied)

	dropped := proxy.DropAnswerTo([]byte("COMMIT"))
	query(t, conn, "BEGIN; CREATE SCHEMA "+schema+"; SELECT 1")
	require.Error(t, conn.Exec(t.Context(), "COMMIT").Close())
	<-dropped
	assert.Equal(t, "1", query(t, connect(t, proxied), "SELECT count(*) FROM pg_namespace WHERE nspname = '"+schema+"'"))
}

func TestProxyCutsRefusesFreezesAndResumes(t *testing.T) {
	t.Parallel()
	proxy, url := testenv.PostgresProxy(t, testenv.PostgresURL(t))
	conn := connect(t, url)

	proxy.Refuse()
	_, err := pgconn.Connect(t.Context(), url)
	require.Error(t, err)
	assert.Equal(t, "1", query(t, conn, "SELECT 1"))
	proxy.Cut()
	require.Error(t, conn.Ping(t.Context()))

	proxy.Resume()
	conn = connect(t, url)
	proxy.Freeze()
	answer := make(chan error, 1)
	go func() { answer <- conn.Ping(t.Context()) }()
	select {
	case err := <-answer:
		t.Fatalf("a frozen proxy answered: %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	proxy.Resume()
	require.NoError(t, <-answer)
}
