package gulonats_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
	gulonats "github.com/gulobus/gulo/transports/nats"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type job struct {
	Name string `json:"name"`
}

func (job) MessageName() string { return "jobs.run" }

type finished job

func (finished) MessageName() string { return "jobs.finished" }

type stray job

func (stray) MessageName() string { return "jobs.stray" }

// testServer is a server on a loopback port with the stream JOBS, and a plain client of it.
type testServer struct {
	*natsserver.Server
	url  string
	t    *testing.T
	conn *nats.Conn
	js   jetstream.JetStream
}

func newServer(t *testing.T) *testServer {
	t.Parallel()
	return newSharedServer(t)
}

func newSharedServer(t *testing.T) *testServer {
	server := natsserver.New(natsserver.Options{Listen: true, Dir: t.TempDir(), DisableSync: true, MaxPayload: 64 << 10})
	require.NoError(t, server.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, server.Stop(context.Background())) })
	n := connectTo(t, server.URL())
	n.Server = server
	return n
}

// newConfiguredServer starts a server from a configuration, which reload replaces.
func newConfiguredServer(t *testing.T, config string) (_ *testServer, reload func(config string)) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "nats.conf")
	write := func(config string) {
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "listen: \"127.0.0.1:-1\"\njetstream { store_dir: %q }\n%s", dir, config), 0o600))
	}
	write(config)
	options, err := server.ProcessConfigFile(path)
	require.NoError(t, err)
	options.NoSigs = true
	running, err := server.NewServer(options)
	require.NoError(t, err)
	running.Start()
	t.Cleanup(func() {
		running.Shutdown()
		running.WaitForShutdown()
	})
	require.True(t, running.ReadyForConnections(testbus.Patience))
	return connectTo(t, running.ClientURL()), func(config string) {
		write(config)
		require.NoError(t, running.Reload())
	}
}

func connectTo(t *testing.T, url string) *testServer {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return &testServer{url: url, t: t, conn: conn, js: js}
}

var jobsStream = jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}}

// join starts a bus that lists the stream JOBS.
func (n *testServer) join(options bus.Options, set handlers.Set, endpoints ...gulonats.Endpoint) *bus.Bus {
	return n.joinWith(jobsStream, options, set, endpoints...)
}

func (n *testServer) joinWith(stream jetstream.StreamConfig, options bus.Options, set handlers.Set, endpoints ...gulonats.Endpoint) *bus.Bus {
	b := n.build(stream, options, set, endpoints...)
	require.NoError(n.t, b.Start(n.t.Context()))
	return b
}

func (n *testServer) build(stream jetstream.StreamConfig, options bus.Options, set handlers.Set, endpoints ...gulonats.Endpoint) *bus.Bus {
	b := testbus.New(n.t, options)
	b.Register(set...)
	gulonats.New(b, gulonats.Options{URL: n.url, Streams: []jetstream.StreamConfig{stream}}, endpoints...)
	return b
}

// publish sends as a program in another language would. headers are names and values.
func (n *testServer) publish(body string, headers ...string) {
	n.publishTo("jobs.run", body, headers...)
}

func (n *testServer) publishTo(subject, body string, headers ...string) {
	msg := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{}}
	for i := 0; i < len(headers); i += 2 {
		msg.Header.Add(headers[i], headers[i+1])
	}
	_, err := n.js.PublishMsg(n.t.Context(), msg)
	require.NoError(n.t, err)
}

func (n *testServer) consumer() *jetstream.ConsumerInfo {
	consumer, err := n.js.Consumer(n.t.Context(), "JOBS", "workers")
	require.NoError(n.t, err)
	return consumer.CachedInfo()
}

func (n *testServer) stream() jetstream.StreamConfig {
	stream, err := n.js.Stream(n.t.Context(), "JOBS")
	require.NoError(n.t, err)
	return stream.CachedInfo().Config
}

func (n *testServer) acknowledged() {
	testbus.Eventually(n.t, "all is acknowledged", func() bool {
		info := n.consumer()
		return info.NumPending == 0 && info.NumAckPending == 0
	})
}

// drained waits until every message is acknowledged, and then handled or dead.
func (n *testServer) drained(store durability.Store) {
	n.acknowledged()
	idle(n.t, store)
}

func idle(t *testing.T, store durability.Store) {
	testbus.Eventually(t, "the queues are empty", func() bool {
		stats, err := store.QueueStats(t.Context())
		left := 0
		for _, queue := range stats {
			left += queue.Ready + queue.Running + queue.Scheduled
		}
		return err == nil && left == 0
	})
}

func deadLetters(t *testing.T, store durability.Store) map[string]message.Envelope {
	letters, err := store.DeadLetters(t.Context(), durability.DeadFilter{}, 100)
	require.NoError(t, err)
	byReason := map[string]message.Envelope{}
	for _, letter := range letters {
		var envelope message.Envelope
		require.NoError(t, envelope.UnmarshalBinary(letter.Envelope))
		byReason[letter.Failure.Reason] = envelope
	}
	return byReason
}

// seen collects the envelopes of what was handled.
type seen chan message.Envelope

func newSeen() seen { return make(seen, 100) }

func record[M job | finished](s seen) func(context.Context, M) error {
	return func(ctx context.Context, msg M) error {
		if job(msg).Name == "broken" {
			return errors.New("it always fails")
		}
		envelope, _ := message.EnvelopeFrom(ctx)
		s <- envelope
		return nil
	}
}

// logs collects what a bus logs.
type logs struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logs) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logs) telemetry() telemetry.Options {
	return telemetry.Options{Logger: slog.New(slog.NewTextHandler(l, nil))}
}

func (l *logs) await(t *testing.T, text string) {
	t.Helper()
	testbus.Eventually(t, "the log says: "+text, func() bool { return strings.Contains(l.String(), text) })
}

var (
	listenForJobs = gulonats.Listen("JOBS", "workers", gulonats.As[job]())
	twoAttempts   = []handlers.RetryRule{{Attempts: 2, Delay: 1}}
)
