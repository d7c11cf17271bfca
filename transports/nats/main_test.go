package gulonats_test

import (
	"context"
	"errors"
	"testing"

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

// broker is a server on a loopback port with the stream JOBS, and a plain client of it.
type broker struct {
	*natsserver.Server
	t    *testing.T
	conn *nats.Conn
	js   jetstream.JetStream
}

func newBroker(t *testing.T) *broker {
	t.Parallel()
	return newSharedBroker(t)
}

func newSharedBroker(t *testing.T) *broker {
	server := natsserver.New(natsserver.Options{Listen: true, Dir: t.TempDir(), DisableSync: true, MaxPayload: 64 << 10})
	require.NoError(t, server.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, server.Stop(context.Background())) })
	conn, err := nats.Connect(server.URL(), nats.MaxReconnects(-1))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return &broker{server, t, conn, js}
}

func (n *broker) join(options bus.Options, set handlers.Set, endpoints ...gulonats.Endpoint) *bus.Bus {
	b := testbus.New(n.t, options)
	b.Register(set...)
	gulonats.New(b, gulonats.Options{URL: n.URL(), Streams: []jetstream.StreamConfig{{Name: "JOBS", Subjects: []string{"jobs.>"}}}}, endpoints...)
	require.NoError(n.t, b.Start(n.t.Context()))
	return b
}

// publish sends as a program in another language would. headers are names and values.
func (n *broker) publish(body string, headers ...string) {
	msg := &nats.Msg{Subject: "jobs.run", Data: []byte(body), Header: nats.Header{}}
	for i := 0; i < len(headers); i += 2 {
		msg.Header.Add(headers[i], headers[i+1])
	}
	_, err := n.js.PublishMsg(n.t.Context(), msg)
	require.NoError(n.t, err)
}

func (n *broker) consumer() *jetstream.ConsumerInfo {
	consumer, err := n.js.Consumer(n.t.Context(), "JOBS", "workers")
	require.NoError(n.t, err)
	return consumer.CachedInfo()
}

// drained waits until every message is acknowledged, and then handled or dead.
func (n *broker) drained(store durability.Store) {
	testbus.Eventually(n.t, "all is acknowledged", func() bool {
		info := n.consumer()
		return info.NumPending == 0 && info.NumAckPending == 0
	})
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

var (
	listenForJobs = gulonats.Listen("JOBS", "workers", gulonats.As[job]())
	twoAttempts   = []handlers.RetryRule{{Attempts: 2, Delay: 1}}
)
