package dedup_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// shop is a database with claims and a table of orders, as a route's own code reaches it.
type shop struct {
	store          durability.Store
	db             *sql.DB
	claims, orders string
	// order begins a transaction, and inserts an order in it.
	order func(*testing.T) ownTx
	// singleWriter says that an open transaction keeps every other call from writing.
	singleWriter bool
}

type ownTx struct {
	seal             func(context.Context) error
	exec             func(statement string) error
	commit, rollback func() error
}

func (s shop) throughSQL(seal func(context.Context, *sql.Tx) error) shop {
	s.order = func(t *testing.T) ownTx {
		tx, err := s.db.Begin()
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback() })
		own := ownTx{
			seal:   func(ctx context.Context) error { return seal(ctx, tx) },
			exec:   func(statement string) error { _, err := tx.Exec(statement); return err },
			commit: tx.Commit, rollback: tx.Rollback,
		}
		require.NoError(t, own.exec(`INSERT INTO `+s.orders+` VALUES (1)`))
		return own
	}
	return s
}

func (s shop) throughPgx(options pgx.TxOptions) shop {
	store, background := s.store.(*postgres.Store), context.Background()
	s.order = func(t *testing.T) ownTx {
		tx, err := store.Pool().BeginTx(background, options)
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(background) })
		own := ownTx{
			seal:     func(ctx context.Context) error { return store.Seal(ctx, tx) },
			exec:     func(statement string) error { _, err := tx.Exec(background, statement); return err },
			commit:   func() error { return tx.Commit(background) },
			rollback: func() error { return tx.Rollback(background) },
		}
		require.NoError(t, own.exec(`INSERT INTO `+s.orders+` VALUES (1)`))
		return own
	}
	return s
}

func (s shop) withTables(t *testing.T) shop {
	require.NoError(t, s.store.PrepareClaims(t.Context()))
	_, err := s.db.Exec(`CREATE TABLE ` + s.orders + ` (n integer)`)
	require.NoError(t, err)
	return s
}

func (s shop) countOrders(t *testing.T) (n int) {
	require.NoError(t, s.db.QueryRow(`SELECT count(*) FROM `+s.orders).Scan(&n))
	return n
}

func sqliteShop(t *testing.T) shop {
	store := openSQLite(t, filepath.Join(t.TempDir(), "shop.db"))
	return shop{store: store, db: store.DB(), claims: "gulo_claims", orders: "orders", singleWriter: true}.withTables(t).throughSQL(store.Seal)
}

// postgresShop uses database/sql, on the shared server unless url leads elsewhere.
func postgresShop(t *testing.T, url string) shop {
	direct, schema := testenv.PostgresSchema(t)
	if url == "" {
		url = direct
	}
	store, err := postgres.Open(postgres.Options{URL: url, Schema: schema, DisableListen: true, StoreConnections: 3})
	require.NoError(t, err)
	db := stdlib.OpenDBFromPool(store.Pool())
	t.Cleanup(func() {
		assert.NoError(t, db.Close())
		assert.NoError(t, store.Close(context.Background()))
	})
	return shop{store: store, db: db, claims: schema + ".claims", orders: schema + ".orders"}.withTables(t).throughSQL(store.SQLSeal)
}

// route is the user's code behind an edge. An error is answered as a server's fault.
type route func(context.Context) (reply string, err error)

// client returns the reply to a call with a key, or the reason of its refusal, or "failed".
type client func(ctx context.Context, key string) string

type serveFunc func(*testing.T, *dedup.Engine, dedup.Policy, route) client

func serveHTTP(t *testing.T, engine *dedup.Engine, policy dedup.Policy, handle route) client {
	guard, err := httpdedup.Middleware(engine, "POST /orders", policy, httpdedup.Options{Anonymous: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	server := httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, err := handle(r.Context())
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, reply)
	})))
	t.Cleanup(server.Close)
	return func(ctx context.Context, key string) string {
		request := httptest.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/orders", nil)
		request.RequestURI, request.Body = "", nil
		request.Header.Set(dedup.DefaultHeader, key)
		response, err := server.Client().Do(request)
		if err != nil {
			return "failed"
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		var problem struct{ Reason string }
		switch {
		case response.StatusCode == http.StatusOK:
			return string(body)
		case json.Unmarshal(body, &problem) == nil && response.StatusCode != http.StatusInternalServerError:
			return problem.Reason
		}
		return "failed"
	}
}

type echo struct {
	testv1.UnimplementedEchoServer
	handle route
}

func (e echo) Unary(ctx context.Context, _ *testv1.Note) (*testv1.Receipt, error) {
	reply, err := e.handle(ctx)
	return &testv1.Receipt{Text: reply}, err
}

func serveGRPC(t *testing.T, engine *dedup.Engine, policy dedup.Policy, handle route) client {
	guards := gulogrpc.NewInterceptors(engine, gulogrpc.InterceptorOptions{Anonymous: true, Telemetry: quiet})
	guards.Dedup(testv1.Echo_Unary_FullMethodName, policy)
	server := grpc.NewServer(guards.ServerOptions(grpc.WaitForHandlers(true))...)
	testv1.RegisterEchoServer(server, echo{handle: handle})
	require.NoError(t, guards.Check(server))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, conn.Close())
		server.Stop()
	})
	return func(ctx context.Context, key string) string {
		receipt, err := testv1.NewEchoClient(conn).Unary(metadata.AppendToOutgoingContext(ctx, dedup.DefaultHeader, key), &testv1.Note{})
		if err == nil {
			return receipt.GetText()
		}
		for _, detail := range status.Convert(err).Details() {
			if info, ok := detail.(*errdetails.ErrorInfo); ok && !strings.HasPrefix(info.GetReason(), "INTERNAL") {
				return info.GetReason()
			}
		}
		return "failed"
	}
}

// onEachWire runs a test behind the HTTP middleware and behind the gRPC interceptors.
func onEachWire(t *testing.T, test func(*testing.T, serveFunc)) {
	t.Run("HTTP", func(t *testing.T) { test(t, serveHTTP) })
	t.Run("gRPC", func(t *testing.T) { test(t, serveGRPC) })
}

// inEachShop runs a test on each way to seal, and shares the wires out among them.
func inEachShop(t *testing.T, test func(*testing.T, shop, serveFunc)) {
	t.Parallel()
	run := func(name string, serve serveFunc, open func(*testing.T) shop) {
		t.Run(name, func(t *testing.T) { test(t, open(t), serve) })
	}
	pooled := func(t *testing.T) shop {
		return postgresShop(t, testenv.PgBouncer(t, testenv.PostgresURL(t))+"&default_query_exec_mode=cache_describe")
	}
	run("SQLite, HTTP", serveHTTP, sqliteShop)
	run("database/sql, HTTP", serveHTTP, func(t *testing.T) shop { return postgresShop(t, "") })
	run("pgx at REPEATABLE READ, gRPC", serveGRPC, func(t *testing.T) shop {
		return postgresShop(t, "").throughPgx(pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	})
	run("PgBouncer, HTTP", serveHTTP, func(t *testing.T) shop { return pooled(t).throughPgx(pgx.TxOptions{}) })
}
