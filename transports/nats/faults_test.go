package gulonats_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func TestAMessageAboveALoweredMaxPayloadDiesAndTheRestGoOn(t *testing.T) {
	for _, connection := range []string{"the transport's", "the user's"} {
		t.Run(connection, func(t *testing.T) {
			n, reload := newConfiguredServer(t, "max_payload: 1MB")
			options := gulonats.Options{URL: n.url, Streams: []jetstream.StreamConfig{jobsStream}}
			if connection == "the user's" {
				options.URL, options.Conn = "", connectTo(t, n.url).conn
			}
			store, handled := testbus.SQLite(t), newSeen()
			b := testbus.New(t, bus.Options{Store: store})
			b.Register(handlers.Command(record[job](handled)), handlers.Command(func(context.Context, stray) error { return nil }))
			gulonats.New(b, options, listenForJobs, gulonats.Route[job]("jobs.run"), gulonats.Serve[stray]("rpc.run"), gulonats.Remote[stray]("rpc.run"))
			require.NoError(t, b.Start(t.Context()))

			reload("max_payload: 4KB")
			require.NoError(t, b.Send(t.Context(), job{strings.Repeat("x", 8<<10)}, bus.Group("g")))
			require.NoError(t, b.Send(t.Context(), job{"small"}, bus.Group("g")))
			assert.Contains(t, string(testbus.Receive(t, handled).Body), "small")
			assert.Contains(t, deadLetters(t, store), "BODY_TOO_LARGE")
			testbus.Eventually(t, "requests are served again", func() bool { return b.Execute(t.Context(), stray{}) == nil })
			testbus.Eventually(t, "ready again", func() bool { return b.Health(t.Context()).Ready })
		})
	}
}

func TestADuplicateThatIsStillInProcessCostsNoAttempt(t *testing.T) {
	n, store := newServer(t), testbus.SQLite(t)
	// Only a cluster in mid-replication answers so, and never on demand.
	var answers atomic.Int32
	_, err := n.conn.Subscribe("replicated", func(msg *nats.Msg) {
		answer := `{"error":{"code":409,"err_code":10158,"description":"duplicate message id is in process"},"stream":"R","seq":0}`
		if answers.Add(1) > 3 {
			answer = `{"stream":"R","seq":1}`
		}
		assert.NoError(t, msg.Respond([]byte(answer)))
	})
	require.NoError(t, err)
	require.NoError(t, n.conn.Flush())
	b := n.join(bus.Options{Store: store, Retry: twoAttempts}, nil, gulonats.Route[job]("replicated"))
	require.NoError(t, b.Send(t.Context(), job{}))
	idle(t, store)
	assert.Empty(t, deadLetters(t, store))
	assert.EqualValues(t, 4, answers.Load())
}

func TestAnEmptyMessageWithAStatusHeaderIsAMessage(t *testing.T) {
	n, store, handled := newServer(t), testbus.SQLite(t), newSeen()
	n.join(bus.Options{Store: store}, handlers.Set{handlers.Command(record[job](handled))}, listenForJobs)
	statuses := []string{"100", "404", "408", "409", "503", "paid"}
	for _, status := range statuses {
		n.publish("", "Status", status)
	}
	n.publish(`{}`)
	n.drained(store)
	dead, err := store.DeadLetters(t.Context(), durability.DeadFilter{}, 100)
	require.NoError(t, err)
	assert.Equal(t, len(statuses)+1, len(handled)+len(dead))
	assert.EqualValues(t, len(statuses)+1, n.consumer().Delivered.Consumer, "none came twice")
}

func TestAByteOrderMarkIsSkippedInMessagesAndRequests(t *testing.T) {
	n, names := newServer(t), make(chan string, 2)
	n.join(bus.Options{}, handlers.Set{handlers.Command(func(_ context.Context, j job) error { names <- j.Name; return nil })},
		listenForJobs, gulonats.Serve[job]("rpc.run"))
	body := "\uFEFF" + `{"name":"marked"}`
	reply, err := n.conn.Request("rpc.run", []byte(body), testbus.Patience)
	require.NoError(t, err)
	require.Empty(t, reply.Header.Get("Gulo-Error"))
	n.publish(body)
	assert.Equal(t, []string{"marked", "marked"}, []string{testbus.Receive(t, names), testbus.Receive(t, names)})
}

func TestARefusedMessageHasTheDocumentedReason(t *testing.T) {
	for name, test := range map[string]struct {
		stream                jetstream.StreamConfig
		subject, reason, text string
		options               []bus.SendOption
	}{
		"above the server's limit": {subject: "JOBS", options: []bus.SendOption{bus.Header("large", strings.Repeat("x", 64<<10))}, reason: "BODY_TOO_LARGE", text: "65536 bytes"},
		"above the stream's limit": {subject: "JOBS", stream: jetstream.StreamConfig{MaxMsgSize: 16}, reason: "STREAM_REJECTED", text: "exceeds maximum"},
		"the stream is full":       {subject: "JOBS", stream: jetstream.StreamConfig{MaxBytes: 16, Discard: jetstream.DiscardNew}, reason: "STREAM_REJECTED", text: "maximum bytes exceeded"},
		"no stream":                {subject: "elsewhere", reason: "NO_STREAM", text: "no stream covers the subject elsewhere"},
	} {
		t.Run(name, func(t *testing.T) {
			n, store := newServer(t), testbus.SQLite(t)
			test.stream.Name = "JOBS"
			b := n.joinWith(test.stream, bus.Options{Store: store, Retry: twoAttempts}, nil, gulonats.Route[job](test.subject))
			require.NoError(t, b.Send(t.Context(), job{}, test.options...))
			idle(t, store)
			letters, err := store.DeadLetters(t.Context(), durability.DeadFilter{}, 100)
			require.NoError(t, err)
			require.Len(t, letters, 1)
			assert.Equal(t, test.reason, letters[0].Failure.Reason)
			assert.Contains(t, letters[0].Failure.Error, test.text)
		})
	}
}

func TestAnExpiredMessageIsDiscardedOnEitherSideAndIsNoDeadLetter(t *testing.T) {
	n, store, handled, log := newServer(t), testbus.SQLite(t), newSeen(), &logs{}
	b := n.join(bus.Options{Store: store, Telemetry: log.telemetry()}, handlers.Set{handlers.Command(record[job](handled))}, listenForJobs, gulonats.Route[job]("jobs.run"))
	require.NoError(t, b.Send(t.Context(), job{}, bus.ExpireAt(time.Now().Add(-time.Minute))))
	n.publish(`{}`, "Gulo-Expires-At", "2001-01-01T00:00:00Z")
	n.drained(store)
	testbus.Eventually(t, "both are logged", func() bool { return strings.Count(log.String(), "EXPIRED") == 2 })
	assert.Empty(t, handled)
	assert.Empty(t, deadLetters(t, store))
	assert.EqualValues(t, 1, n.consumer().Delivered.Stream, "the relayed one never left")
}

func TestABacklogOfLargeMessagesCrossesWithNoRedelivery(t *testing.T) {
	n, _ := newConfiguredServer(t, "max_payload: 1MB")
	const count = 24
	sent, received, handled := testbus.SQLite(t), testbus.SQLite(t), newSeen()
	sender := n.join(bus.Options{Store: sent}, nil, gulonats.Route[job]("jobs.run"))
	for range count {
		require.NoError(t, sender.Send(t.Context(), job{strings.Repeat("x", 500<<10)}))
	}
	idle(t, sent)
	n.join(bus.Options{Store: received}, handlers.Set{handlers.Command(record[job](handled))}, listenForJobs)
	n.drained(received)
	assert.Len(t, handled, count)
	assert.EqualValues(t, count, n.consumer().Delivered.Consumer)
}

func TestStartEndsWithItsContextAndClosesItsSocket(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	b := testbus.New(t, bus.Options{})
	gulonats.New(b, gulonats.Options{URL: "nats://" + silent.Addr().String(), Timeout: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	failure := make(chan error, 1)
	go func() { failure <- b.Start(ctx) }()

	socket, err := silent.Accept()
	require.NoError(t, err)
	defer socket.Close()
	cancel()
	require.ErrorIs(t, testbus.Receive(t, failure), context.Canceled)
	require.NoError(t, socket.SetDeadline(time.Now().Add(testbus.Patience)))
	_, err = io.ReadAll(socket)
	assert.NoError(t, err)
}

func TestAFailedStartLeavesNothingOpenAndShowsNoPassword(t *testing.T) {
	n, _ := newConfiguredServer(t, users(""))
	start := func(options gulonats.Options) error {
		b := testbus.New(t, bus.Options{})
		b.Register(handlers.Command(record[job](nil)))
		gulonats.New(b, options, listenForJobs, gulonats.Serve[job]("rpc.run"))
		return b.Start(t.Context())
	}
	for password, want := range map[string]string{"hunter2": "Authorization Violation", "hunter2%zz": "not a valid URL"} {
		err := start(gulonats.Options{URL: strings.Replace(n.url, "//", "//app:"+password+"@", 1)})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	require.ErrorContains(t, start(gulonats.Options{URL: n.url, ConnectOptions: []nats.Option{func(*nats.Options) error { panic("no vault") }}}), "no vault")

	connected := make(chan *nats.Conn, 1)
	err := start(gulonats.Options{URL: n.url, ConnectOptions: []nats.Option{nats.ConnectHandler(func(conn *nats.Conn) { connected <- conn })}})
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound)
	assert.True(t, testbus.Receive(t, connected).IsClosed())

	require.Error(t, start(gulonats.Options{Conn: n.conn}))
	assert.True(t, n.conn.IsConnected(), "the user's connection stays open")
	_, err = n.conn.Request("rpc.run", nil, testbus.Patience)
	assert.ErrorIs(t, err, nats.ErrNoResponders)
}
