package lines

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

type Pay struct{ Cents int }

func (Pay) MessageName() string { return "payments.pay" }

type Notify struct{ Text string }

func (Notify) MessageName() string { return "payments.notify" }

func authenticate(token string) (message.Caller, error) {
	if token == "" {
		return message.Caller{}, errors.New("secret reason")
	}
	return message.Caller{ID: token}, nil
}

func start(t *testing.T, set ...handlers.Handler) (*bus.Bus, *Server) {
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(t.TempDir(), "test.db")})
	require.NoError(t, err)
	b := bus.New(bus.Options{
		Store: store, Durability: durability.Options{EnableMessageDeduplication: true},
		Telemetry: telemetry.Options{Logger: slog.New(slog.DiscardHandler)},
	})
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(b.Stop(context.Background()), store.Close(context.Background())))
	})
	b.Register(set...)
	server := New(b, "127.0.0.1:0", authenticate)
	Forward[Pay, int64](server, "pay", dedup.Idempotent())
	Enqueue[Notify](server, "notify", dedup.Deduplicated())
	require.NoError(t, b.Start(t.Context()))
	return b, server
}

func call(t *testing.T, server *Server, route, token, key, body string) (answer Answer) {
	conn, err := net.Dial("tcp", server.Addr().String())
	if !assert.NoError(t, err) {
		return answer
	}
	defer conn.Close()
	assert.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	request := Request{Route: route, Token: token, Headers: map[string][]string{"idempotency-key": {key}}, Body: json.RawMessage(body)}
	assert.NoError(t, json.NewEncoder(conn).Encode(request))
	assert.NoError(t, json.NewDecoder(conn).Decode(&answer))
	return answer
}

// pay inserts a row in the handler's transaction, and returns its number.
func pay(ctx context.Context, p Pay) (int64, error) {
	tx, err := sqlite.Tx(ctx)
	if err != nil {
		return 0, err
	}
	result, err := tx.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS payments (cents); INSERT INTO payments VALUES (?)", p.Cents)
	if err != nil {
		return 0, err
	}
	if p.Cents == 13 {
		return 0, errors.New("secret reason")
	}
	return result.LastInsertId()
}

func TestAnOutsideTransportHasTheGuaranteesOfGulosOwn(t *testing.T) {
	notified := make(chan string, 2)
	b, server := start(t, handlers.Request(pay, handlers.Transactional()), handlers.Command(func(ctx context.Context, n Notify) error {
		notified <- message.CallerFrom(ctx).ID + ": " + n.Text
		return nil
	}))

	assert.Equal(t, Answer{Reply: 1.0}, call(t, server, "pay", "a", "k", `{"Cents": 5}`))
	assert.Equal(t, Answer{Reply: 1.0, Replayed: true}, call(t, server, "pay", "a", "k", `{"cents":5}`))
	assert.Equal(t, &message.Error{Code: message.Internal, Text: "internal error"}, call(t, server, "pay", "a", "other", `{"Cents": 13}`).Error)
	assert.Equal(t, Answer{Reply: 2.0}, call(t, server, "pay", "b", "k", `{"Cents": 5}`), "the failed call left no row, and keys are each caller's own")
	assert.Equal(t, message.Unauthenticated, call(t, server, "pay", "", "k", `{"Cents": 5}`).Error.Code)
	assert.Equal(t, message.InvalidArgument, call(t, server, "pay", "a", "k", `{"Cents": "five"}`).Error.Code)
	assert.ErrorIs(t, call(t, server, "pay", "a", "", `{"Cents": 5}`).Error, dedup.ErrKeyMissing)

	assert.NotEmpty(t, call(t, server, "notify", "a", "k", `{"Text": "paid"}`).Reply)
	assert.ErrorIs(t, call(t, server, "notify", "a", "k", `{"Text": "paid"}`).Error, dedup.ErrDuplicate)
	assert.Equal(t, "a: paid", <-notified)

	guarantees := map[string]manifest.Guarantee{}
	for _, operation := range b.Manifest().Operations {
		if operation.Kind == "lines" {
			guarantees[operation.Name] = operation.Guarantee
		}
	}
	assert.Equal(t, map[string]manifest.Guarantee{"lines pay": manifest.ExactlyOnce, "lines notify": manifest.ExactlyOnce}, guarantees)
	assert.True(t, slices.ContainsFunc(b.Health(t.Context()).Checks, func(check bus.Check) bool { return check.Name == "lines" }))
}

func TestAStopLetsACallInHandFinish(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	b, server := start(t, handlers.Command(func(context.Context, Notify) error { return nil }),
		handlers.Request(func(ctx context.Context, _ Pay) (int64, error) {
			close(entered)
			<-proceed
			return 7, ctx.Err()
		}))
	answered, stopped := make(chan Answer), make(chan error)
	go func() { answered <- call(t, server, "pay", "a", "k", `{}`) }()
	<-entered
	go func() { stopped <- b.Stop(t.Context()) }()
	assert.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", server.Addr().String())
		return err != nil || conn.Close() != nil
	}, time.Minute, 5*time.Millisecond, "the port closes first")
	close(proceed)
	assert.Equal(t, Answer{Reply: 7.0}, <-answered)
	assert.NoError(t, <-stopped)
}
