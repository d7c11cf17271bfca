package together

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

// sealing is a route on two instances. Each run writes a row, sends a job through its transaction, and seals that.
type sealing struct {
	*site
	urls           [2]string
	arrivals, runs atomic.Int32
}

// ending finishes a run whose transaction is sealed, and reports whether the route then succeeds.
type ending func(run int32, tx *sql.Tx) bool

type answer struct {
	status int
	body   string
}

func newSealing(s *site, policy dedup.Policy, end ending) *sealing {
	route := &sealing{site: s}
	for i := range route.urls {
		store := s.open()
		b := testbus.New(s.t, bus.Options{Store: store, Durability: durability.Options{StoreTimeout: testbus.Patience}})
		guard, err := httpdedup.Middleware(b.Engine(), "POST /orders", policy, httpdedup.Options{Anonymous: true, Logger: testbus.Quiet.Logger})
		require.NoError(s.t, err)
		s.start(b, handlers.Command(s.writeJob, handlers.Transactional()))
		guarded := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			run := route.runs.Add(1)
			if !route.place(r.Context(), b, store, run, end) {
				w.WriteHeader(http.StatusInternalServerError)
			}
			_, _ = fmt.Fprint(w, "run ", run)
		}))
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route.arrivals.Add(1)
			guarded.ServeHTTP(w, r)
		}))
		s.t.Cleanup(server.Close)
		route.urls[i] = server.URL
	}
	return route
}

func (s *sealing) place(ctx context.Context, b *bus.Bus, store durability.Store, run int32, end ending) bool {
	tx, err := s.db.BeginTx(ctx, nil)
	if !assert.NoError(s.t, err) {
		return false
	}
	defer tx.Rollback()
	_, err = tx.ExecContext(ctx, insertEffect, fmt.Sprint("row ", run))
	assert.NoError(s.t, err)
	assert.NoError(s.t, b.Send(ctx, job{Name: fmt.Sprint("job ", run)}, bus.Through(outboxOf(store, tx))))
	assert.NoError(s.t, seal(ctx, store, tx))
	return end(run, tx)
}

func outboxOf(store durability.Store, tx *sql.Tx) durability.Outbox {
	if store, ok := store.(*postgres.Store); ok {
		return store.SQLOutbox(tx)
	}
	return store.(*sqlite.Store).Outbox(tx)
}

func seal(ctx context.Context, store durability.Store, tx *sql.Tx) error {
	if store, ok := store.(*postgres.Store); ok {
		return store.SQLSeal(ctx, tx)
	}
	return store.(*sqlite.Store).Seal(ctx, tx)
}

func (s *sealing) post(ctx context.Context, instance int) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.urls[instance%2]+"/orders", nil)
	if err != nil {
		return answer{}, err
	}
	request.Header.Set(dedup.DefaultHeader, "order-1")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(body)}, err
}

const crowd = 20

// rush makes a crowd of calls with one key, and counts their answers. It calls arrived once all are in the servers.
func (s *sealing) rush(arrived func()) map[answer]int {
	var mu sync.Mutex
	var callers sync.WaitGroup
	answers, before := map[answer]int{}, s.arrivals.Load()
	for i := range crowd {
		callers.Go(func() {
			got, err := s.post(s.t.Context(), i)
			assert.NoError(s.t, err)
			mu.Lock()
			defer mu.Unlock()
			answers[got]++
		})
	}
	testbus.Eventually(s.t, "every call has arrived", func() bool { return s.arrivals.Load() == before+crowd })
	arrived()
	callers.Wait()
	return answers
}

// hold returns a wait that ends at release, or with the test.
func hold(t *testing.T) (wait, release func()) {
	ctx, release := context.WithCancel(t.Context())
	return func() { <-ctx.Done() }, release
}

var waitingForASeal = dedup.Idempotent(dedup.SealedByRoute(), dedup.Wait(testbus.Patience))

func TestRepeatsWaitPastASealedCommitForItsReply(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		wait, release := hold(t)
		route := newSealing(s, waitingForASeal, func(_ int32, tx *sql.Tx) bool {
			defer wait()
			return assert.NoError(t, tx.Commit())
		})
		answers := route.rush(func() {
			testbus.Eventually(t, "the commit's job is done", func() bool { return len(s.effects()) >= 2 })
			release()
		})
		assert.Equal(t, map[answer]int{{http.StatusOK, "run 1"}: crowd}, answers)
		s.settlesOn("row 1", "job 1")
	})
}

func TestOneWaiterRunsAfterASealIsRolledBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		wait, release := hold(t)
		route := newSealing(s, waitingForASeal, func(run int32, tx *sql.Tx) bool {
			wait()
			return run > 1 && assert.NoError(t, tx.Commit())
		})
		assert.Equal(t, map[answer]int{{http.StatusInternalServerError, "run 1"}: 1, {http.StatusOK, "run 2"}: crowd - 1}, route.rush(release))
		s.settlesOn("row 2", "job 2")
	})
}

func TestNoWaiterRunsAfterARouteFailsPastItsSealedCommit(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		wait, release := hold(t)
		route := newSealing(s, waitingForASeal, func(_ int32, tx *sql.Tx) bool {
			assert.NoError(t, tx.Commit())
			wait()
			return false
		})
		answers := route.rush(release)
		later, err := route.post(t.Context(), 0)
		require.NoError(t, err)
		assert.Contains(t, later.body, "REPLY_UNAVAILABLE")
		assert.Equal(t, map[answer]int{{http.StatusInternalServerError, "run 1"}: 1, later: crowd - 1}, answers)
		s.settlesOn("row 1", "job 1")
	})
}

// database/sql rolls a transaction back when its context ends, seal and all.
func TestADetachedRouteCommitsItsSealForThoseWhoWaitAfterItsClientHangsUp(t *testing.T) {
	t.Parallel()
	s := postgresSite(t)
	wait, release := hold(t)
	client, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	policy := dedup.Idempotent(dedup.SealedByRoute(), dedup.Wait(testbus.Patience), dedup.Detach())
	route := newSealing(s, policy, func(_ int32, tx *sql.Tx) bool {
		hangUp()
		wait()
		return assert.NoError(t, tx.Commit())
	})
	_, err := route.post(client, 0)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, map[answer]int{{http.StatusOK, "run 1"}: crowd}, route.rush(release))
	s.settlesOn("row 1", "job 1")
}
