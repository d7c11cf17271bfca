package console_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 90 * time.Second

type sendMail struct{ To string }

func (sendMail) MessageName() string { return "mail.send" }

type placeOrder struct{}

func (placeOrder) MessageName() string { return "orders.place" }

// site is a console on a store of its own.
type site struct {
	*testing.T
	store   *sqlite.Store
	claims  dedup.Store
	admin   *admin.Admin
	handler http.Handler
}

func anyone(*http.Request) error { return nil }

func newSite(t *testing.T, authorize func(*http.Request) error) site {
	t.Helper()
	t.Parallel()
	s := site{T: t, store: must(sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "gulo.db")}))(t)}
	t.Cleanup(func() { assert.NoError(t, s.store.Close(context.Background())) })
	s.admin = must(admin.New(admin.Options{Store: s.store}))(t)
	require.NoError(t, s.admin.Migrate(t.Context()))
	s.handler = must(console.New(console.Options{Admin: s.admin, Authorize: authorize, Logger: slog.New(slog.DiscardHandler)}))(t)
	return s
}

func (s site) start(set ...handlers.Handler) *bus.Bus {
	s.Helper()
	options := bus.Options{Store: s.store, ClaimStore: s.claims, Durability: durability.Options{EnableMessageDeduplication: true}}
	options.Telemetry.Logger = slog.New(slog.DiscardHandler)
	options.Schedules = []bus.Schedule{{Name: "digest", Cron: "@yearly", Message: func(time.Time) message.Message { return sendMail{} }}}
	b := bus.New(options)
	b.Register(set...)
	require.NoError(s, b.Start(s.Context()))
	s.Cleanup(func() { assert.NoError(s, b.Stop(context.Background())) })
	return b
}

// bury stores a dead letter with text in every place that takes any. Their ids count from 1.
func (s site) bury(text string) {
	s.Helper()
	envelope := message.Envelope{ID: text, Name: text, Key: text, Body: []byte(text), Headers: map[string]string{text: text}}
	require.NoError(s, s.store.Enqueue(s.Context(), []durability.Entry{{
		Queue: "mail", Name: "mail.send", Handler: "mail.send", Envelope: must(envelope.MarshalBinary())(s),
		Failure: &durability.Failure{Reason: "BROKEN", Error: text},
	}}))
}

func (s site) dead() int {
	s.Helper()
	return must(s.admin.SelectDead(s.Context(), durability.DeadFilter{}))(s).Count
}

// ask requires an answer's status. header holds names and values in turn.
func (s site) ask(method, target string, status int, header ...string) *httptest.ResponseRecorder {
	s.Helper()
	request, answer := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	s.handler.ServeHTTP(answer, request)
	require.Equal(s, status, answer.Code, "%s %s: %s", method, target, answer.Body)
	return answer
}

func (s site) page(target string) string {
	s.Helper()
	return s.ask(http.MethodGet, target, http.StatusOK).Body.String()
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}
