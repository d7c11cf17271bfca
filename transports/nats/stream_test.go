package gulonats_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func TestAnEnvelopeCrossesWholeAndOnlyATrustedListenerBelievesItsCaller(t *testing.T) {
	n, trusting, wary := newServer(t), newSeen(), newSeen()
	n.join(bus.Options{}, handlers.Set{handlers.Command(record[job](trusting))}, gulonats.Listen("JOBS", "trusting", gulonats.Trusted()))
	n.join(bus.Options{}, handlers.Set{handlers.Command(record[job](wary))}, gulonats.Listen("JOBS", "wary"))
	sender := n.join(bus.Options{}, nil, gulonats.Route[job]("jobs.run"))

	caller := message.Caller{ID: " ann\r\nGulo-Tenant: x", Tenant: "é"}
	require.NoError(t, sender.Send(message.WithCaller(t.Context(), caller), job{"a"},
		bus.Key(`"k"`), bus.Group("g"), bus.Correlation("c"), bus.Header("Plain", "v"), bus.Header("odd name", "\x00\xff"), bus.Header("Nats-Msg-Id", "x")))
	got := testbus.Receive(t, trusting)
	assert.Equal(t, message.Envelope{
		ID: got.ID, SentAt: got.SentAt, Name: "jobs.run", ContentType: "application/json", Body: []byte(`{"name":"a"}`), Key: `"k"`, Caller: caller,
		CorrelationID: "c", Group: "g", Headers: map[string]string{"plain": "v", "odd name": "\x00\xff", "nats-msg-id": "x"},
	}, got)
	assert.Zero(t, testbus.Receive(t, wary).Caller)
}

func TestARedeliveryHasOneEffectForEachSubscriberWithoutDeduplication(t *testing.T) {
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		n, first, second := newSharedServer(t), newSeen(), newSeen()
		_, err := n.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}})
		require.NoError(t, err)
		for range 2 {
			// A consumer that someone else makes is given the whole stream again.
			_, err = n.js.CreateConsumer(t.Context(), "JOBS", jetstream.ConsumerConfig{Durable: "workers"})
			require.NoError(t, err)
			b := bus.New(bus.Options{Store: store, Telemetry: testbus.Quiet})
			b.Register(handlers.Event("first", record[finished](first)), handlers.Event("second", record[finished](second)))
			gulonats.New(b, gulonats.Options{Conn: n.conn}, gulonats.Listen("JOBS", "workers", gulonats.As[finished]()), gulonats.Route[finished]("jobs.run"))
			require.NoError(t, b.Start(t.Context()))
			n.publish(`{}`)
			n.publish(`{}`, "Gulo-Id", "sent twice")
			require.NoError(t, b.Publish(t.Context(), finished{}))
			idle(t, store)
			n.drained(store)
			require.NoError(t, b.Stop(t.Context()))
			require.NoError(t, n.js.DeleteConsumer(t.Context(), "JOBS", "workers"))
		}
		assert.Len(t, first, 5)
		assert.Len(t, second, 5)
	})
}

func TestForeignKeysAreReadInAnyLetterCase(t *testing.T) {
	n, store, handled := newServer(t), testbus.SQLite(t), newSeen()
	n.join(bus.Options{Store: store}, handlers.Set{handlers.Command(record[job](handled), handlers.Dedup(dedup.Deduplicated()))}, listenForJobs)
	for _, name := range []string{"Idempotency-Key", "idempotency-key", "IDEMPOTENCY-KEY", "deduplication-id"} {
		n.publish(`{}`, name, "k")
	}
	n.publish(`{}`)
	n.publish(`{}`, "Idempotency-Key", "a", "deduplication-id", "b")
	n.drained(store)
	assert.Len(t, handled, 1)
	dead := deadLetters(t, store)
	assert.Contains(t, dead, "KEY_MISSING")
	assert.Contains(t, dead, "KEY_INVALID")
}

func TestBadMessagesBecomeWholeDeadLettersAndTheGoodOneRuns(t *testing.T) {
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		n, handled := newSharedServer(t), newSeen()
		n.join(bus.Options{Store: store, Retry: twoAttempts}, handlers.Set{handlers.Command(record[job](handled))}, gulonats.Listen("JOBS", "workers"))
		bodies := map[string]string{"MALFORMED_MESSAGE": "\x00\xffgarbage", "UNKNOWN_MESSAGE": `{"a":1}`, "ATTEMPTS_EXHAUSTED": `{"name":"broken"}`, "UNSUPPORTED_VERSION": `{}`}
		n.publish(bodies["MALFORMED_MESSAGE"], "Gulo-Name", "jobs.run")
		n.publish(bodies["UNKNOWN_MESSAGE"], "Gulo-Name", "no\xffsuch")
		n.publish(bodies["ATTEMPTS_EXHAUSTED"], "Gulo-Name", "jobs.run")
		n.publish(bodies["UNSUPPORTED_VERSION"], "Gulo-Name", "jobs.run", "Gulo-Version", "2")
		n.publish(`{"name":"good"}`, "gulo-name", "jobs.run", "content-type", "application/json; charset=utf-8")
		n.drained(store)
		assert.Len(t, handled, 1)
		dead := deadLetters(t, store)
		for reason, body := range bodies {
			assert.Equal(t, body, string(dead[reason].Body), reason)
		}
	})
}

func TestSlowHandlersCauseNoRedeliveryAndBothInstancesWork(t *testing.T) {
	n := newServer(t)
	store, _ := testbus.Postgres(t)
	var runs [2]atomic.Int32
	for i := range runs {
		n.join(bus.Options{Store: store, Queues: map[string]bus.QueueOptions{"default": {Concurrency: 1}}}, handlers.Set{handlers.Command(func(context.Context, job) error {
			runs[i].Add(1)
			time.Sleep(300 * time.Millisecond) // the backlog outlasts the ack wait
			return nil
		})}, gulonats.Listen("JOBS", "workers", gulonats.As[job](), gulonats.AckWait(2*time.Second)))
	}
	for range 20 {
		n.publish(`{}`)
	}
	n.drained(store)
	assert.EqualValues(t, 20, n.consumer().Delivered.Consumer)
	assert.EqualValues(t, 20, runs[0].Load()+runs[1].Load())
	assert.Positive(t, min(runs[0].Load(), runs[1].Load()))
}

func TestNothingIsAcknowledgedWhileTheStoreIsAway(t *testing.T) {
	n, handled := newServer(t), newSeen()
	store, proxy := testbus.Postgres(t)
	n.join(bus.Options{Store: store, Retry: twoAttempts}, handlers.Set{handlers.Command(record[job](handled))},
		gulonats.Listen("JOBS", "workers", gulonats.As[job](), gulonats.AckWait(time.Second)))
	proxy.Refuse()
	proxy.Cut()
	n.publish(`{}`)
	testbus.Eventually(t, "the message is delivered", func() bool { return n.consumer().NumAckPending == 1 })
	assert.Never(t, func() bool { return n.consumer().NumAckPending == 0 }, 2*time.Second, 100*time.Millisecond)
	proxy.Resume()
	n.drained(store)
	assert.Len(t, handled, 1)
}

func TestWorkResumesAfterAnOutageAndADeletedConsumer(t *testing.T) {
	n, store, handled := newServer(t), testbus.SQLite(t), newSeen()
	b := n.join(bus.Options{Store: store, Retry: twoAttempts}, handlers.Set{handlers.Command(record[job](handled))}, listenForJobs, gulonats.Route[job]("jobs.run"))

	require.NoError(t, n.Stop(t.Context()))
	testbus.Eventually(t, "health shows the outage", func() bool { return !b.Health(t.Context()).Ready })
	require.NoError(t, b.Send(t.Context(), job{"during"}))
	require.NoError(t, n.Start(t.Context()))
	assert.Contains(t, string(testbus.Receive(t, handled).Body), "during")

	testbus.Eventually(t, "the test's own client is back", n.conn.IsConnected)
	require.NoError(t, n.js.DeleteConsumer(t.Context(), "JOBS", "workers"))
	require.NoError(t, b.Send(t.Context(), job{"after"}))
	assert.Contains(t, string(testbus.Receive(t, handled).Body), "after")
	testbus.Eventually(t, "ready again", func() bool { return b.Health(t.Context()).Ready })
	assert.Empty(t, deadLetters(t, store))
}

func TestMessagesThatCannotLeaveHoldUpNoOthersAndArriveOnReplay(t *testing.T) {
	n, store, handled := newServer(t), testbus.SQLite(t), newSeen()
	n.join(bus.Options{}, handlers.Set{handlers.Command(record[job](handled))}, listenForJobs)
	b := n.join(bus.Options{Store: store, Retry: twoAttempts}, nil, gulonats.Route[job]("jobs.run"), gulonats.Route[stray]("elsewhere"))

	large := strings.Repeat("x", 64<<10)
	assert.Equal(t, message.ResourceExhausted, message.Public(b.Send(t.Context(), job{large})).Code)
	require.NoError(t, b.Send(t.Context(), job{}, bus.Header("large", large)))
	require.NoError(t, b.Send(t.Context(), stray{"parked"}))
	for i := range 10 {
		require.NoError(t, b.Send(t.Context(), job{fmt.Sprint(i)}, bus.Key("one key")))
	}
	for range 10 {
		testbus.Receive(t, handled)
	}
	idle(t, store)
	assert.Len(t, deadLetters(t, store), 2)

	stream, err := n.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ELSEWHERE", Subjects: []string{"elsewhere"}})
	require.NoError(t, err)
	_, err = store.ReplayDead(t.Context(), durability.DeadFilter{Name: "jobs.stray"}, 1)
	require.NoError(t, err)
	idle(t, store)
	arrived, err := stream.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	assert.JSONEq(t, `{"name":"parked"}`, string(arrived.Data))
}

func TestTwoEventsFromOneKeyedHandlerBothArriveInOrder(t *testing.T) {
	n, handled := newServer(t), newSeen()
	n.join(bus.Options{}, handlers.Set{handlers.Event("audit", record[finished](handled))}, gulonats.Listen("JOBS", "workers", gulonats.InOrder()))
	var b *bus.Bus
	b = n.join(bus.Options{}, handlers.Set{handlers.Command(func(ctx context.Context, _ job) error {
		return errors.Join(b.Publish(ctx, finished{"1"}, bus.Group("g")), b.Publish(ctx, finished{"2"}, bus.Group("g")))
	}, handlers.Dedup(dedup.Deduplicated()))}, gulonats.Route[finished]("jobs.finished"))
	require.NoError(t, b.Execute(t.Context(), job{}, bus.Key("k")))
	for _, want := range []string{`{"name":"1"}`, `{"name":"2"}`} {
		got := testbus.Receive(t, handled)
		assert.JSONEq(t, want, string(got.Body))
		assert.Empty(t, got.Key)
	}
}

func TestAnExistingConsumerIsBoundAndNeverCreated(t *testing.T) {
	n, handled := newServer(t), newSeen()
	n.join(bus.Options{}, nil)
	bind := func() error {
		b := testbus.New(t, bus.Options{})
		b.Register(handlers.Command(record[job](handled)))
		gulonats.New(b, gulonats.Options{InProcess: n.Server}, gulonats.Listen("JOBS", "workers", gulonats.As[job](), gulonats.Existing()))
		return b.Start(t.Context())
	}
	require.ErrorIs(t, bind(), jetstream.ErrConsumerNotFound)
	_, err := n.js.CreateConsumer(t.Context(), "JOBS", jetstream.ConsumerConfig{Durable: "workers", AckWait: time.Minute})
	require.NoError(t, err)
	require.NoError(t, bind())
	n.publish(`{}`)
	testbus.Receive(t, handled)
	assert.Equal(t, time.Minute, n.consumer().Config.AckWait)
}
