package system

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/durability/redis"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

// The files here hold what the first release stored for this file's service.
// Every later build must open and honour them: never write them again.
const (
	format1 = "testdata/format1"
	century = 100 * 365 * 24 * time.Hour
)

// service uses every stored format.
type service struct {
	client
	bus     *bus.Bus
	runs    atomic.Int32
	handled chan message.Envelope
}

func newService(t *testing.T, options bus.Options, endpoints ...gulonats.Endpoint) (*service, jetstream.JetStream) {
	options.Durability.InboxRetention = century
	s := &service{bus: testbus.New(t, options), handled: make(chan message.Envelope, 10)}
	kept := dedup.Window(century)
	replays, strict := dedup.Idempotent(kept), dedup.Idempotent(kept, dedup.RejectChangedPayload())
	s.bus.Register(
		handlers.Request(func(_ context.Context, p pay) (string, error) {
			s.runs.Add(1)
			switch p.Card {
			case "declined":
				return "", dedup.Keep(message.Errorf(message.PermissionDenied, "declined"))
			case "silent":
				return "", errors.New("no answer")
			}
			return fmt.Sprint("paid ", p.Amount), nil
		}, handlers.Dedup(dedup.Idempotent(kept, dedup.Optional(), dedup.AtMostOnce(), dedup.Header("inner-key")))),
		handlers.Request(func(_ context.Context, n *testv1.Note) (*testv1.Receipt, error) {
			s.runs.Add(1)
			return &testv1.Receipt{Text: "got " + n.GetText()}, nil
		}),
		handlers.Event("receipt", func(ctx context.Context, _ paid) error {
			envelope, _ := message.EnvelopeFrom(ctx)
			s.handled <- envelope
			return nil
		}),
	)
	plain := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.runs.Add(1)
		fmt.Fprint(w, "plain")
	})
	transport := gulonats.New(s.bus, gulonats.Options{URL: startNATS(t), Streams: []jetstream.StreamConfig{{Name: "PAID"}}}, endpoints...)
	s.client = serve(t, s.bus, func(web *gulohttp.Server, rpc *gulogrpc.Server) {
		web.Register(
			gulohttp.Post[pay, string]("/payments", gulohttp.Dedup(replays), gulohttp.Status(201), gulohttp.Location(func(string) string { return "/payments/1" })),
			gulohttp.Post[pay, string]("/once", gulohttp.Dedup(dedup.Deduplicated(kept))),
			gulohttp.Handle("POST /plain/{id}", plain, gulohttp.Dedup(strict)),
		)
		rpc.Register(gulogrpc.CodeFirst(payRPC), gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc, gulogrpc.Omit(testv1.Echo_ServerStream_FullMethodName),
			gulogrpc.Omit(testv1.Echo_ClientStream_FullMethodName), gulogrpc.Omit(testv1.Echo_BidiStream_FullMethodName)))
		rpc.Dedup(string(payRPC), strict)
		rpc.Dedup(testv1.Echo_Unary_FullMethodName, replays)
	})
	js, err := jetstream.New(transport.Conn())
	require.NoError(t, err)
	return s, js
}

// calls makes one call of each kind, and returns the answers.
func (s *service) calls() (answers []string) {
	ctx := message.WithCaller(s.t.Context(), ann)
	add := func(answer any, err error) {
		if err != nil {
			answer = message.Public(err).Text
		}
		answers = append(answers, fmt.Sprint(answer))
	}
	payment := pay{Amount: 1<<53 + 1, Notes: map[string]string{"é": "1", "b": "2"}}
	add(s.post("/payments?b=2&a=1", "typed", "application/json", `{"amount":9007199254740993,"notes":{"é":"1"}}`), nil)
	add(s.post("/once", "once", "application/json", `{"amount":1}`).status, nil)
	add(s.post("/plain/a%2Fb", "json", "application/json", `{"b":[1.5,null],"a":"x"}`), nil)
	add(s.post("/plain/1", "form", "application/x-www-form-urlencoded", "b=2&a=1"), nil)
	add(s.post("/plain/1", "bytes", "text/plain", "\x00\xff"), nil)
	add(payRPC.Call(ctx, s.conn, payment, gulogrpc.Key("code-first")))
	receipt, err := testv1.NewEchoClient(s.conn).Unary(ctx, &testv1.Note{Text: "é"}, gulogrpc.Key("proto-first"))
	add(receipt.GetText(), err)
	add(bus.Invoke[string](ctx, s.bus, payment, bus.Key("handler")))
	add(bus.Invoke[string](ctx, s.bus, pay{Card: "declined"}, bus.Key("kept")))
	add(bus.Invoke[string](ctx, s.bus, pay{Card: "silent"}, bus.Key("unknown")))
	return answers
}

func honoursClaims(t *testing.T, s *service) {
	assert.Equal(t, []string{
		`{201 /payments/1 "paid 9007199254740993"}`, "409", "{200  plain}", "{200  plain}", "{200  plain}",
		"paid 9007199254740993", "got é", "paid 9007199254740993", "declined", dedup.ErrOutcomeUnknown.Error(),
	}, s.calls())
	assert.Zero(t, s.runs.Load())
}

func (s *service) expect(name string) {
	got := testbus.Receive(s.t, s.handled)
	assert.Len(s.t, got.ID, 36)
	assert.Equal(s.t, 2026, got.SentAt.Year())
	assert.Equal(s.t, message.Envelope{
		ID: got.ID, SentAt: got.SentAt, Name: "payments.paid", ContentType: "application/json", Body: []byte(`{"amount":7,"card":"` + name + `"}`),
		Key: "key é", Caller: ann, CorrelationID: "order-1", Group: name, Headers: map[string]string{"region": "é\n"},
		ExpiresAt: time.Date(2200, 1, 2, 3, 4, 5, 6, time.UTC),
	}, got)
}

var listenForPayments = gulonats.Listen("PAID", "receipts", gulonats.Trusted(), gulonats.InOrder())

// wireMessage is a message as NATS carried it.
type wireMessage struct {
	Header nats.Header
	Data   string
}

func honoursAll(t *testing.T, store durability.Store) {
	s, js := newService(t, bus.Options{Store: store}, listenForPayments)
	honoursClaims(t, s)

	s.expect("queued")
	scheduled, err := store.ScheduledEntries(t.Context(), 10)
	require.NoError(t, err)
	require.Len(t, scheduled, 1)
	assert.Equal(t, "reminder", scheduled[0].Ticket)
	assert.Equal(t, 2150, scheduled[0].At.Year())
	_, err = store.RunScheduled(t.Context())
	require.NoError(t, err)
	s.expect("scheduled")
	_, err = store.ReplayDead(t.Context(), durability.DeadFilter{Reason: "ATTEMPTS_EXHAUSTED"}, 10)
	require.NoError(t, err)
	s.expect("dead")

	// The inbox has seen the first of these, and drops it.
	var messages []wireMessage
	require.NoError(t, json.Unmarshal(fixture(t, "nats.json"), &messages))
	for _, msg := range messages {
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "PAID", Header: msg.Header, Data: []byte(msg.Data)})
		require.NoError(t, err)
	}
	s.expect("unseen")
	assert.Empty(t, s.handled)
}

func fixture(t *testing.T, name string) []byte {
	content, err := os.ReadFile(filepath.Join(format1, name))
	require.NoError(t, err)
	return content
}

func closing[S interface{ Close(context.Context) error }](store S, err error) func(*testing.T) S {
	return func(t *testing.T) S {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
		return store
	}
}

func TestFormat1OnSQLite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, os.WriteFile(path, fixture(t, "sqlite.sqlite3"), 0o600))
	honoursAll(t, closing(sqlite.Open(sqlite.Options{Path: path}))(t))
}

func TestFormat1OnPostgreSQL(t *testing.T) {
	store := closing(postgres.Open(postgres.Options{URL: testenv.PostgresDatabase(t)}))(t)
	_, err := store.Pool().Exec(t.Context(), string(fixture(t, "postgres.sql")))
	require.NoError(t, err)
	store.Pool().Reset() // the dump changes its session's settings
	honoursAll(t, store)
}

func TestFormat1OnRedis(t *testing.T) {
	addr := testenv.Redis(t)
	client := goredis.NewClient(&goredis.Options{Addr: addr})
	defer client.Close()
	var dumps map[string][]byte
	require.NoError(t, json.Unmarshal(fixture(t, "redis.json"), &dumps))
	for key, dump := range dumps {
		require.NoError(t, client.Restore(t.Context(), key, 0, string(dump)).Err())
	}
	s, _ := newService(t, bus.Options{ClaimStore: closing(redis.Open(redis.Options{URL: "redis://" + addr}))(t)})
	honoursClaims(t, s)
}
