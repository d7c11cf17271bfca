package broker_test

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

func TestAnEnvelopeArrivesWhole(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		start(t, s, wiring{listens: true, trusted: true}, bus.Options{}, handlers.Command(jobs.Handle))
		sender := start(t, s, wiring{}, bus.Options{Telemetry: telemetry.Options{TracerProvider: sdktrace.NewTracerProvider()}})

		caller, expiry := message.Caller{ID: "zoë\r\n", Tenant: " acme "}, time.Now().Add(time.Hour)
		ctx, span := sdktrace.NewTracerProvider().Tracer("test").Start(message.WithCaller(t.Context(), caller), "order")
		defer span.End()
		headers := map[string]string{"plain": "yes", "gulo-name": "mine", "cc": "x", "odd name": "\x00é", strings.Repeat("n", 255): ""}
		options := []bus.SendOption{bus.Key(`"key" 1`), bus.Group("gröup"), bus.ExpireAt(expiry), bus.Correlation("chain")}
		for name, value := range headers {
			options = append(options, bus.Header(name, value))
		}
		require.NoError(t, sender.Send(ctx, job{Name: "a"}, options...))

		got := jobs.Await(t, "a")
		assert.Equal(t, `"key" 1`, got.Key)
		assert.Equal(t, caller, got.Caller)
		assert.Equal(t, headers, got.Headers)
		assert.Equal(t, "gröup", got.Group)
		assert.Equal(t, "chain", got.CorrelationID)
		assert.WithinDuration(t, expiry, got.ExpiresAt, time.Millisecond)
		assert.Contains(t, got.TraceParent, span.SpanContext().TraceID().String())
	})
}

func TestAnUntrustedListenerDropsIdentityAndSaysSoOnce(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		i := start(t, s, listening, bus.Options{}, handlers.Command(jobs.Handle))
		for _, name := range []string{"a", "b"} {
			require.NoError(t, i.Send(message.WithCaller(t.Context(), message.Caller{ID: "root", Tenant: "acme"}), job{Name: name}))
			assert.Zero(t, jobs.Await(t, name).Caller)
		}
		assert.Len(t, i.log.With("Trusted()"), 1)
	})
}

func TestAnOutageCostsNoAttemptAndHealthShowsIt(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		// The first run makes what the listener needs, as an earlier deploy would have.
		require.NoError(t, start(t, s, listening, bus.Options{}, handlers.Command(jobs.Handle)).Stop(t.Context()))
		var attempts atomic.Int32
		i := build(t, s, listening, bus.Options{Store: waitingStore{testbus.SQLite(t), &attempts}}, handlers.Command(jobs.Handle))
		i.set(true)
		require.NoError(t, i.Start(t.Context()), "the broker is away at the start")

		for _, name := range []string{"before it came", "while it was gone"} {
			i.set(true)
			testbus.Ready(t, i.Bus, false)
			assert.True(t, i.Health(t.Context()).Live)
			i.send(t, name)
			if name == "before it came" { // one wait for the broker takes seconds
				testbus.Eventually(t, "the message is put back", func() bool { return attempts.Load() > 0 })
			}
			i.set(false)
			jobs.Await(t, name)
			testbus.Ready(t, i.Bus, true)
		}
		drained(t, s, i.store)
		assert.Len(t, jobs.Names(), 2)
		assert.EqualValues(t, 1, attempts.Load(), "a try spent an attempt")
	})
}

// waitingStore keeps the highest attempt that a message was put back for.
type waitingStore struct {
	durability.Store
	next *atomic.Int32
}

func (s waitingStore) Settle(ctx context.Context, settlements []durability.Settlement) ([]bool, error) {
	for _, settlement := range settlements {
		if settlement.Failure.Reason == "BROKER_UNAVAILABLE" {
			s.next.Store(max(s.next.Load(), int32(settlement.Failure.Attempts)+1))
		}
	}
	return s.Store.Settle(ctx, settlements)
}

func TestAKillBetweenStoringAndAcknowledgingHasOneEffect(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		shared, stored := testbus.SQLite(t), make(chan bool, 1)
		doomed := &faultyStore{Store: shared}
		first := build(t, s, wiring{listens: true, asJob: true}, bus.Options{Store: doomed}, handlers.Command(jobs.Handle))
		doomed.afterEnqueue = sync.OnceFunc(func() {
			first.set(true)
			stored <- true
		})
		require.NoError(t, first.Start(t.Context()))
		s.publish("1", bodyOf("a"), nil)
		testbus.Receive(t, stored)
		jobs.Await(t, "a")
		testbus.Idle(t, shared)
		first.kill(t)

		next := &faultyStore{Store: shared}
		start(t, s, wiring{listens: true, asJob: true}, bus.Options{Store: next}, handlers.Command(jobs.Handle))
		s.publish("2", bodyOf("b"), nil)
		testbus.Eventually(t, "the first comes again", func() bool { messages, _ := next.offers(); return messages == 2 })
		jobs.Await(t, "b")
		drained(t, s, shared)
		assert.Equal(t, []string{"a", "b"}, jobs.Names())
	})
}

func TestAKillBetweenPublishingAndSettlingHasOneEffect(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		inbox, outbox := &faultyStore{Store: testbus.SQLite(t)}, testbus.SQLite(t)
		start(t, s, listening, bus.Options{Store: inbox}, handlers.Command(jobs.Handle))
		doomed, shortLease := &faultyStore{Store: outbox}, durability.Options{Lease: 2 * time.Second}
		doomed.settlesNothing.Store(true)
		first := start(t, s, wiring{}, bus.Options{Store: doomed, Durability: shortLease})
		first.send(t, "a")
		jobs.Await(t, "a")
		first.kill(t)

		start(t, s, wiring{}, bus.Options{Store: outbox, Durability: shortLease})
		testbus.Eventually(t, "a second copy arrives", func() bool { _, times := inbox.offers(); return times > 1 })
		testbus.Idle(t, outbox)
		drained(t, s, inbox)
		assert.Equal(t, []string{"a"}, jobs.Names())
	})
}

func TestWhileTheStoreIsDownNothingIsAcknowledgedAndLittleIsHeld(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		store, names := &faultyStore{Store: testbus.SQLite(t)}, testbus.Numbered("", 600)
		store.down.Store(true)
		first := start(t, s, wiring{listens: true, asJob: true}, bus.Options{Store: store}, handlers.Command(jobs.Handle))
		for _, name := range names {
			s.publish(name, bodyOf(name), nil)
		}
		first.awaitLog(t, "cannot be stored")
		_, tries := store.offers()
		testbus.Eventually(t, "it tries again", func() bool { _, times := store.offers(); return times > tries+2 })
		held, _ := store.offers()
		assert.LessOrEqual(t, held, 256)
		assert.GreaterOrEqual(t, s.waiting(), len(names)-512)

		require.NoError(t, first.Stop(t.Context()))
		testbus.Eventually(t, "the broker has them all", func() bool { return s.waiting() == len(names) })
		start(t, s, wiring{listens: true, asJob: true}, bus.Options{Store: store}, handlers.Command(jobs.Handle))
		store.down.Store(false)
		jobs.Await(t, names...)
		drained(t, s, store)
		assert.Len(t, jobs.Names(), len(names))
	})
}

func TestAForeignMessageIsHandledOrKeptAndBlocksNothing(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		i := start(t, s, wiring{listens: true, asJob: true}, bus.Options{MaxMessageBytes: 1024}, handlers.Command(jobs.Handle))
		large := bodyOf(strings.Repeat("x", 2000))
		s.publish("bare", bodyOf("bare"), nil)
		s.publish("empty", []byte{}, nil)
		s.publish("tombstone", nil, nil)
		s.publish("large", large, nil)
		s.publish("binary", []byte("\xff\x00"), map[string]string{"odd": "\xff\x00"})
		s.publish("unknown", bodyOf("unknown"), map[string]string{"gulo-name": "jobs.other"})
		s.publish("last\x00", bodyOf("last"), map[string]string{"IDEMPOTENCY-KEY": "k"})

		assert.Equal(t, "k", jobs.Await(t, "bare", "last").Key)
		var kept []string
		for _, letter := range testbus.DeadLetters(t, i.store, 5) {
			kept = append(kept, letter.Reason+" "+string(letter.Body))
		}
		assert.ElementsMatch(t, []string{
			"MALFORMED_MESSAGE ", "MALFORMED_MESSAGE ", "MALFORMED_MESSAGE \xff\x00",
			"BODY_TOO_LARGE " + string(large), `UNKNOWN_MESSAGE {"name":"unknown"}`,
		}, kept)
		drained(t, s, i.store)
	})
}

func TestARefusedOrUnroutableMessageIsADeadLetterAndTheOthersGoOn(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		start(t, s, listening, bus.Options{}, handlers.Command(jobs.Handle))
		sender, names := start(t, s, wiring{}, bus.Options{}), testbus.Numbered("", 40)
		together := bus.At(time.Now().Add(time.Second))
		for n, name := range names {
			if n == len(names)/2 {
				require.NoError(t, sender.Send(t.Context(), job{Name: "large", Padding: strings.Repeat("x", 100<<10)}, together))
				require.NoError(t, sender.Send(t.Context(), stranded{Name: "stranded"}, together))
			}
			require.NoError(t, sender.Send(t.Context(), job{Name: name}, together))
		}
		jobs.Await(t, names...)
		testbus.Idle(t, sender.store)
		for _, letter := range testbus.DeadLetters(t, sender.store, 2) {
			if letter.Name == (stranded{}).MessageName() {
				assert.Regexp(t, "^NO_(STREAM|TOPIC|ROUTE)$", letter.Reason)
				assert.Contains(t, letter.Error, "nowhere")
			} else {
				assert.Regexp(t, "exceeds maximum|MESSAGE_TOO_LARGE|larger than", letter.Error, "the broker's own words")
			}
		}
		assert.Len(t, jobs.Names(), len(names))
	})
}

func TestWrongCredentialsAndMissingPermissionsAreNamedWithoutTheSecret(t *testing.T) {
	eachSite(t, true, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		for secret, w := range map[string]wiring{
			wrongPassword: {user: powerless, password: wrongPassword},
			password:      {user: powerless, password: password, listens: true},
		} {
			i := build(t, s, w, bus.Options{}, handlers.Command(jobs.Handle))
			err := i.Start(t.Context())
			require.Error(t, err)
			assert.Regexp(t, "(?i)authoriz|authentic|password|permission|ACCESS_REFUSED", err.Error())
			assert.NotContains(t, err.Error(), secret)
			assert.Empty(t, i.log.With(secret))
		}

		sender := start(t, s, wiring{user: powerless, password: password}, bus.Options{})
		sender.send(t, "a")
		sender.awaitLog(t, "BROKER_DENIED")
		testbus.DeadLetters(t, sender.store, 0)
		assert.Empty(t, sender.log.With(password))
	})
}

func TestARollingDeployThatAddsATypeAndASubscriberLosesNothing(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs, events testbus.Jobs
		stores := testbus.SharedPostgres(t, 2)
		record := func(ctx context.Context, f finished) error { return events.Handle(ctx, job(f)) }
		old := start(t, s, listening, bus.Options{Store: stores[0]}, handlers.Event("first", jobs.Handle))
		// The new build does not listen, so the old one is given every message.
		start(t, s, wiring{}, bus.Options{Store: stores[1]},
			handlers.Event("first", jobs.Handle), handlers.Event("added", jobs.Handle), handlers.Event("new", record))
		sender := start(t, s, wiring{}, bus.Options{})
		require.NoError(t, sender.Publish(t.Context(), finished{Name: "f"}))
		events.Await(t, "f")
		require.NoError(t, sender.Publish(t.Context(), job{Name: "a"}))
		jobs.Await(t, "a")
		drained(t, s, old.store)
		assert.Equal(t, []string{"a", "a"}, jobs.Names())
		testbus.DeadLetters(t, old.store, 0)
	})
}

func TestSpansAndMetricsFollowTheMessagingConventions(t *testing.T) {
	eachBroker(t, func(t *testing.T, s site) {
		var jobs testbus.Jobs
		spans, metrics := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
		i := start(t, s, listening, bus.Options{Telemetry: telemetry.Options{
			TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
			MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)),
		}}, handlers.Command(jobs.Handle))
		i.send(t, "a")
		jobs.Await(t, "a")
		require.NoError(t, i.Stop(t.Context()))

		system := attribute.String("messaging.system", filepath.Base(t.Name()))
		byKind := map[trace.SpanKind]sdktrace.ReadOnlySpan{}
		for _, span := range spans.Ended() {
			if slices.Contains(span.Attributes(), system) {
				byKind[span.SpanKind()] = span
			}
		}
		require.Len(t, byKind, 2)
		assert.Equal(t, byKind[trace.SpanKindProducer].SpanContext().SpanID(), byKind[trace.SpanKindConsumer].Parent().SpanID())

		var collected metricdata.ResourceMetrics
		require.NoError(t, metrics.Collect(t.Context(), &collected))
		counts := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			if sum, is := m.Data.(metricdata.Sum[int64]); is && slices.Contains(sum.DataPoints[0].Attributes.ToSlice(), system) {
				counts[m.Name] = sum.DataPoints[0].Value
			}
		}
		assert.Equal(t, map[string]int64{"messaging.client.sent.messages": 1, "messaging.client.consumed.messages": 1}, counts)
	})
}
