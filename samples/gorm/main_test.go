package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gulobus/gulo/internal/testkit/testenv"
)

const payment = `{"account":"a","cents":500}`

// startService gives GORM the database at gormURL, which may lead through a proxy.
func startService(t *testing.T, url, gormURL string, prepare bool) (db *gorm.DB, pay func(key, body string) (int, string)) {
	db, err := gorm.Open(gormpostgres.Open(gormURL), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error, 1)
	go func() {
		defer listener.Close()
		served <- serve(t.Context(), db, url, listener)
	}()
	t.Cleanup(func() {
		assert.NoError(t, <-served)
		assert.NoError(t, pool.Close())
	})

	return db, func(key, body string) (int, string) {
		request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "http://"+listener.Addr().String()+"/payments", strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Idempotency-Key", key)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(reply)
	}
}

func countPayments(t *testing.T, db *gorm.DB) (n int64) {
	require.NoError(t, db.Model(&Payment{}).Count(&n).Error)
	return n
}

func TestAKeyPaysOnceEvenIfTheAnswerToItsCommitIsLost(t *testing.T) {
	for name, prepare := range map[string]bool{"plain": false, "with prepared statements": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testenv.PostgresDatabase(t)
			proxy, proxied := testenv.PostgresProxy(t, url)
			db, pay := startService(t, url, proxied, prepare)

			status, _ := pay("first", `{"account":"a"}`)
			assert.Equal(t, http.StatusBadRequest, status)
			for range 2 {
				status, reply := pay("first", payment)
				assert.Equal(t, http.StatusCreated, status)
				assert.JSONEq(t, `{"id":1,"account":"a","cents":500}`, reply)
			}

			// The route takes this payment for failed. Without the seal, its retry would pay again.
			proxy.DropAnswerTo([]byte("commit"))
			status, _ = pay("second", payment)
			assert.Equal(t, http.StatusInternalServerError, status)
			_, reply := pay("second", payment)
			assert.Contains(t, reply, "REPLY_UNAVAILABLE")
			assert.EqualValues(t, 2, countPayments(t, db))
		})
	}
}

func TestNoOtherPackageLinksGORMOrSqlx(t *testing.T) {
	t.Parallel()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.ImportPath}} {{.Deps}}", "./...")
	list.Dir = "../.."
	packages, err := list.Output()
	require.NoError(t, err)

	var linking []string
	for line := range strings.Lines(string(packages)) {
		name, deps, _ := strings.Cut(strings.TrimPrefix(line, "github.com/gulobus/gulo/"), " ")
		if !strings.HasPrefix(name, "test/") && (strings.Contains(deps, "gorm.io/") || strings.Contains(deps, "jmoiron/sqlx")) {
			linking = append(linking, name)
			assert.NotContains(t, deps, "gulobus/gulo/bus")
		}
	}
	assert.Equal(t, []string{"samples/gorm"}, linking)
}
