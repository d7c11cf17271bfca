package transactions

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// crashSite is a server that writes its log only when a commit waits for that, so that a crash erases an unflushed claim.
type crashSite struct {
	*shop
	server *servers.Postgres
	url    string
}

func newCrashSite(t *testing.T, pooled bool) *crashSite {
	server := testenv.PostgresServer(t, "wal_writer_delay=10s", "fsync=off")
	db, err := sql.Open("pgx", server.URL())
	require.NoError(t, err)
	db.SetMaxIdleConns(0)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	site := &crashSite{shop: &shop{t: t, db: db}, server: server, url: server.URL()}
	if pooled {
		site.url = withParameter(t, testenv.PgBouncer(t, server.URL(), "server_login_retry = 0"), "default_query_exec_mode", "cache_describe")
	}
	site.exec(createOrders)
	return site
}

func (site *crashSite) instance(handle body, options ...handlers.Option) (*bus.Bus, *postgres.Store) {
	store, err := postgres.Open(postgres.Options{URL: site.url, DisableListen: true})
	require.NoError(site.t, err)
	site.t.Cleanup(func() { assert.NoError(site.t, store.Close(context.Background())) })
	b := testbus.New(site.t, bus.Options{Store: store})
	b.Register(handlers.Command(func(ctx context.Context, _ order) error { return handle(ctx) }, options...))
	require.NoError(site.t, b.Start(site.t.Context()))
	return b, store
}

// crashDuring makes a call, and crashes the server within its handler, which then does the rest.
func (site *crashSite) crashDuring(rest func(ctx context.Context, key string, erased bool) error, options ...handlers.Option) (b *bus.Bus, key string, err error) {
	key = rand.Text()
	var store *postgres.Store
	b, store = site.instance(func(ctx context.Context) error {
		site.server.StopImmediate()
		require.NoError(site.t, site.server.Start(ctx))
		store.Pool().Reset()
		return rest(ctx, key, site.count(`gulo.claims WHERE client_key = '`+key+`'`) == 0)
	}, options...)
	return b, key, b.Execute(site.t.Context(), order{}, bus.Key(key))
}

// untilErased repeats crashDuring until the crash costs the claim, which another commit may have carried to the disk.
func (site *crashSite) untilErased(rest func(ctx context.Context, key string) error) (key string, err error) {
	var wasErased bool
	testbus.Eventually(site.t, "a crash erases the claim", func() bool {
		var b *bus.Bus
		b, key, err = site.crashDuring(func(ctx context.Context, key string, erased bool) error {
			wasErased = erased
			if !erased {
				return errDeclined
			}
			return rest(ctx, key)
		}, sealedHandler...)
		require.NoError(site.t, b.Stop(site.t.Context())) // it waits for a claim that is still to be settled
		return wasErased
	})
	return key, err
}

// retried repeats a call while it meets connections that a crash has ended.
func (site *crashSite) retried(b *bus.Bus, key string) (err error) {
	testbus.Eventually(site.t, "a final answer", func() bool {
		err = b.Execute(site.t.Context(), order{}, bus.Key(key))
		return !errors.Is(err, dedup.ErrStoreUnavailable)
	})
	return err
}

var sealedHandler = []handlers.Option{handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())}

func TestARunWhoseClaimACrashErasedCannotCommit(t *testing.T) {
	t.Parallel()
	for name, pooled := range map[string]bool{"directly": false, "through PgBouncer": true} {
		t.Run(name, func(t *testing.T) {
			site := newCrashSite(t, pooled)
			other, _ := site.instance(deferringOrder("the retry"), sealedHandler...)
			for _, write := range []body{deferringOrder("first"), afterPgxInsert(func(context.Context, pgx.Tx) error { return nil })} {
				_, err := site.untilErased(func(ctx context.Context, key string) error {
					require.NoError(t, site.retried(other, key), "the retry starts at once")
					return write(ctx)
				})
				assert.ErrorIs(t, err, dedup.ErrClaimLost)
				assert.Equal(t, []string{"the retry"}, site.orders())
				site.exec(`DELETE FROM orders`)
			}
		})
	}
}

func TestAnErasedClaimThatEndsWithoutASealIsRestored(t *testing.T) {
	t.Parallel()
	site := newCrashSite(t, false)
	other, _ := site.instance(deferringOrder("a second run"), sealedHandler...)

	key, err := site.untilErased(func(context.Context, string) error { return nil })
	require.NoError(t, err)
	assert.ErrorIs(t, site.retried(other, key), dedup.ErrDuplicate)

	key, err = site.untilErased(func(context.Context, string) error { return dedup.Keep(message.Errorf(message.NotFound, "charged")) })
	require.ErrorContains(t, err, "charged")
	assert.ErrorContains(t, site.retried(other, key), "charged")
	assert.Empty(t, site.orders())
}

func TestARouteWhoseClaimACrashErasedCannotCommit(t *testing.T) {
	t.Parallel()
	site := newCrashSite(t, false)
	b, store := site.instance(deferringOrder("unused"), sealedHandler...)
	guard, err := httpdedup.Middleware(b.Engine(), "POST /orders", dedup.Idempotent(dedup.SealedByRoute()),
		httpdedup.Options{Anonymous: true, Logger: testbus.Quiet.Logger})
	require.NoError(t, err)
	var erased bool
	route := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site.server.StopImmediate()
		require.NoError(t, site.server.Start(r.Context()))
		store.Pool().Reset()
		erased = site.count(`gulo.claims WHERE client_key = '`+r.Header.Get(dedup.DefaultHeader)+`'`) == 0
		if erased {
			assert.ErrorIs(t, sealWithPgx(r.Context(), store, store.Pool(), "first"), dedup.ErrClaimLost)
		}
		w.WriteHeader(http.StatusInternalServerError)
	}))

	testbus.Eventually(t, "a crash erases the claim", func() bool {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/orders", nil)
		request.Header.Set(dedup.DefaultHeader, rand.Text())
		route.ServeHTTP(httptest.NewRecorder(), request)
		return erased
	})

	assert.Empty(t, site.orders())
}

func TestAClaimThatNoSealProtectsSurvivesACrash(t *testing.T) {
	t.Parallel()
	site := newCrashSite(t, false)
	for name, options := range map[string][]handlers.Option{
		"without a transaction": {handlers.Dedup(dedup.Deduplicated())},
		"under AtMostOnce":      {handlers.Transactional(), handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))},
	} {
		_, _, err := site.crashDuring(func(_ context.Context, _ string, erased bool) error {
			assert.False(t, erased, name)
			return nil
		}, options...)
		assert.NoError(t, err, name)
	}
}
