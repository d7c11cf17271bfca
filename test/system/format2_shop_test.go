package system

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

// The files here hold what the second release stored for this file's shop.
// Every later build must open and honour them: never write them again.
// Their windows and waits last a century, and the spent rate comes back in 2076.
const format2 = "testdata/format2"

type item struct {
	ID string `json:"id"`
}

type (
	mail         item
	reindex      item
	meter        item
	charge       item
	notify       item
	orderPlaced  item
	orderPaid    item
	orderOverdue item
	reserveStock item
	releaseStock item
	shipOrder    item
)

func (mail) MessageName() string         { return "shop.mail" }
func (reindex) MessageName() string      { return "shop.reindex" }
func (meter) MessageName() string        { return "shop.meter" }
func (charge) MessageName() string       { return "shop.charge" }
func (notify) MessageName() string       { return "shop.notify" }
func (orderPlaced) MessageName() string  { return "orders.placed" }
func (orderPaid) MessageName() string    { return "orders.paid" }
func (orderOverdue) MessageName() string { return "orders.overdue" }
func (reserveStock) MessageName() string { return "stock.reserve" }
func (releaseStock) MessageName() string { return "stock.release" }
func (shipOrder) MessageName() string    { return "orders.ship" }

type itemMessage interface {
	~struct {
		ID string `json:"id"`
	}
	MessageName() string
}

func idOf[M itemMessage](msg M) string { return item(msg).ID }

type order struct {
	Cents int64
	Note  string
}

// shop is a service that uses what the second release added. Its store is a copy of a fixture.
type shop struct {
	client
	store    durability.Store
	admin    *admin.Admin
	bus      *bus.Bus
	checkout *saga.Saga[order]

	mu  sync.Mutex
	ran []string
}

func onFormat2(t *testing.T, test func(*testing.T, *shop)) {
	run := func(t *testing.T, store durability.Store) {
		operator, err := admin.New(admin.Options{Store: store})
		require.NoError(t, err)
		test(t, &shop{client: client{t: t}, store: store, admin: operator})
	}
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "copy.db")
		require.NoError(t, os.WriteFile(path, fixture2(t, "sqlite.sqlite3"), 0o600))
		run(t, closing(sqlite.Open(sqlite.Options{Path: path}))(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		store := closing(postgres.Open(postgres.Options{URL: testenv.PostgresDatabase(t)}))(t)
		_, err := store.Pool().Exec(t.Context(), string(fixture2(t, "postgres.sql")))
		require.NoError(t, err)
		store.Pool().Reset() // the dump changes its session's settings
		run(t, store)
	})
}

func fixture2(t *testing.T, name string) []byte {
	content, err := os.ReadFile(filepath.Join(format2, name))
	require.NoError(t, err)
	return content
}

// jubilee is so rare that the occurrence which the fixtures have seen stays the latest until 2077.
var jubilee = bus.Schedule{
	Name: "jubilee", Cron: "@every 700000h", CatchUp: 700000 * time.Hour,
	Message: func(time.Time) message.Message { return mail{ID: "jubilee"} },
}

// start sweeps first, so that what a test finds is what a sweep spares.
func (s *shop) start() {
	must(s.admin.Sweep(s.t.Context(), nil))(s.t)
	s.bus = testbus.New(s.t, bus.Options{
		Store: s.store, Durability: durability.Options{InboxRetention: century}, Schedules: []bus.Schedule{jubilee},
		Queues: map[string]bus.QueueOptions{"metered": {Rate: bus.Rate{Count: 1, Per: century}}, "mail": {GlobalConcurrency: 1}},
	})
	kept := dedup.Window(century)
	s.checkout = s.newCheckout()
	s.bus.Register(s.checkout.Handlers()...)
	s.bus.Register(
		handlers.Request(func(ctx context.Context, p pay) (string, error) {
			return fmt.Sprint("paid ", p.Amount), s.record(ctx, "pay")
		}, handlers.Dedup(dedup.Idempotent(kept, dedup.AcrossCallers(), dedup.RejectChangedPayload()))),
		recorded[mail](s, handlers.Queue("mail")),
		recorded[reindex](s, handlers.Queue("paused")),
		recorded[meter](s, handlers.Queue("metered")),
		recorded[charge](s, handlers.Dedup(dedup.Deduplicated(kept, dedup.KeyFrom(idOf[charge])))),
		recorded[notify](s, handlers.OnDead(func(ctx context.Context, n notify, cause error) error {
			return s.record(ctx, "gave up on %s: %s: %s", n.ID, message.Public(cause).Reason, message.Public(cause).Text)
		})),
		recorded[reserveStock](s), recorded[shipOrder](s),
		handlers.Command(func(ctx context.Context, r releaseStock) error {
			envelope, _ := message.EnvelopeFrom(ctx)
			return s.record(ctx, "released %s for %s with key %q", r.ID, envelope.Caller.ID, envelope.Key)
		}),
	)
	s.client = serve(s.t, s.bus, func(web *gulohttp.Server, _ *gulogrpc.Server) {
		web.Register(
			gulohttp.Handle("POST /transfers", http.HandlerFunc(s.transfer), gulohttp.Dedup(dedup.Idempotent(kept, dedup.SealedByRoute()))),
			gulohttp.Enqueue[mail]("/webhook", gulohttp.Dedup(dedup.Deduplicated(kept)), gulohttp.DuplicateStatus(http.StatusOK),
				gulohttp.Caller(func(*http.Request) (message.Caller, error) { return message.Caller{ID: "provider"}, nil }),
				gulohttp.Key(func(_ *http.Request, body []byte) (string, error) {
					var event item
					err := json.Unmarshal(body, &event)
					return event.ID, err
				})),
		)
	})
}

func (s *shop) transfer(_ http.ResponseWriter, r *http.Request) {
	_ = s.record(r.Context(), "transfer")
}

func (s *shop) newCheckout() *saga.Saga[order] {
	type instance = *saga.Instance[order]
	return saga.New[order]("checkout", saga.Retention(century), saga.ParkFor(century),
		saga.Start(idOf[orderPlaced], func(ctx context.Context, o instance, _ orderPlaced) error {
			return s.record(ctx, "started %s", o.ID)
		}),
		saga.On(idOf[orderPaid], func(ctx context.Context, o instance, _ orderPaid) error {
			o.Finish()
			return s.record(ctx, "paid %s", o.ID)
		}),
		saga.Timer(func(ctx context.Context, o instance, timer orderOverdue) error {
			o.Abort("not paid in time")
			return s.record(ctx, "overdue %s %v", timer.ID, o.State)
		}),
		saga.Late(idOf[orderPaid], func(ctx context.Context, o instance, _ orderPaid) error {
			return s.record(ctx, "late %s %v", o.ID, o.State)
		}),
		saga.OnDead(func(ctx context.Context, o instance, _ shipOrder) error {
			return s.record(ctx, "took over %s", o.ID)
		}),
	)
}

func recorded[M itemMessage](s *shop, options ...handlers.Option) handlers.Handler {
	return handlers.Command(func(ctx context.Context, msg M) error {
		return s.record(ctx, "%s %s, attempt %d", msg.MessageName(), idOf(msg), handlers.Attempt(ctx))
	}, options...)
}

func (s *shop) record(_ context.Context, format string, args ...any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ran = append(s.ran, fmt.Sprintf(format, args...))
	return nil
}

// expect waits for runs, and returns them in the order in which they came.
func (s *shop) expect(runs ...string) (inOrder []string) {
	s.t.Helper()
	testbus.Eventually(s.t, fmt.Sprintf("the runs %q", runs), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if slices.ContainsFunc(runs, func(run string) bool { return !slices.Contains(s.ran, run) }) {
			return false
		}
		inOrder = slices.SortedFunc(slices.Values(runs), func(a, b string) int { return slices.Index(s.ran, a) - slices.Index(s.ran, b) })
		for _, run := range runs {
			at := slices.Index(s.ran, run)
			s.ran = slices.Delete(s.ran, at, at+1)
		}
		return true
	})
	return inOrder
}

// expectNoMore stops the bus. The message whose worker died runs again in every test.
func (s *shop) expectNoMore() {
	s.t.Helper()
	s.expect("shop.mail interrupted, attempt 1")
	require.NoError(s.t, s.bus.Stop(s.t.Context()))
	assert.Empty(s.t, s.ran)
}

func (s *shop) as(caller string) context.Context {
	return message.WithCaller(s.t.Context(), message.Caller{ID: caller, Tenant: ann.Tenant})
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
