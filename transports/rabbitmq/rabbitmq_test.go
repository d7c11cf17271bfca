package gulorabbit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/internal/testkit/testrabbit"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

func TestMain(m *testing.M) {
	_, err := testrabbit.Node()
	if errors.Is(err, servers.ErrNotInstalled) && os.Getenv("GULO_TEST_REQUIRE_SERVERS") == "" {
		fmt.Println("skipped:", err) // the example has no other way to skip
		return
	}
	testrabbit.Main(m)
}

type job = testbus.Job

// service is the instances that share an exchange, a queue and a store.
type service struct {
	*testrabbit.Site
	t       *testing.T
	options gulorabbit.Options
	store   durability.Store
	jobs    testbus.Jobs
	log     testbus.Log
}

func newService(t *testing.T) *service {
	t.Parallel()
	return newServiceAlone(t)
}

func newServiceAlone(t *testing.T) *service {
	site := testrabbit.New(t)
	options := gulorabbit.Options{URL: site.URL(), Exchanges: []gulorabbit.Exchange{{Name: site.Name}}, Timeout: testbus.Patience / 3}
	return &service{Site: site, t: t, options: options, store: testbus.SQLite(t)}
}

func (s *service) build(endpoints ...gulorabbit.Endpoint) *bus.Bus {
	b := testbus.New(s.t, bus.Options{Store: s.store, Telemetry: s.log.Telemetry(), Retry: []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}}})
	b.Register(handlers.Command(s.jobs.Handle))
	gulorabbit.New(b, s.options, endpoints...)
	return b
}

func (s *service) startWith(endpoints ...gulorabbit.Endpoint) *bus.Bus {
	b := s.build(endpoints...)
	require.NoError(s.t, b.Start(s.t.Context()))
	testbus.Ready(s.t, b, true)
	return b
}

func (s *service) start(options ...gulorabbit.ListenOption) *bus.Bus {
	return s.startWith(gulorabbit.Route[job](s.Name, "run"), gulorabbit.Listen(s.Name, append(options, gulorabbit.Bind(s.Name, "#"))...))
}

func (s *service) declareQueue(arguments amqp.Table) {
	s.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(s.Name, true, false, false, false, arguments)
		return err
	})
}

func (s *service) roundTrip(b *bus.Bus, name string) {
	s.t.Helper()
	require.NoError(s.t, b.Send(s.t.Context(), job{Name: name}))
	s.jobs.Await(s.t, name)
}

func foreign(id, name string) amqp.Publishing {
	return amqp.Publishing{MessageId: id, Type: job{}.MessageName(), Body: fmt.Appendf(nil, `{"name":%q}`, name)}
}

func TestAForeignMessageIsKnownByItsMessageIDAndItsProperties(t *testing.T) {
	s := newService(t)
	s.start()
	described := foreign("last", "described")
	described.CorrelationId, described.Headers = "chain", amqp.Table{"count": int32(3), "raw": []byte("bytes"), "none": nil}
	s.Publish(foreign("1", "named"), foreign("1", "named"), foreign("", "nameless"), foreign("", "nameless"), described)

	got := s.jobs.Await(t, "described")
	assert.Equal(t, "last", got.ID)
	assert.Equal(t, "chain", got.CorrelationID)
	assert.Equal(t, map[string]string{"count": "3", "raw": "bytes", "none": "", "rabbitmq-routing-key": s.Name}, got.Headers)
	testbus.Idle(t, s.store)
	assert.ElementsMatch(t, []string{"named", "nameless", "nameless", "described"}, s.jobs.Names())
}

func TestAnotherClientReadsWhatIsSent(t *testing.T) {
	s := newService(t)
	s.declareQueue(nil)
	b := s.startWith(gulorabbit.Route[job]("", s.Name))
	require.NoError(t, b.Send(t.Context(), job{Name: "a"}, bus.Correlation("chain")))
	testbus.Idle(t, s.store)
	s.Do(func(ch *amqp.Channel) error {
		got, _, err := ch.Get(s.Name, true)
		assert.JSONEq(t, `{"name":"a"}`, string(got.Body))
		assert.Equal(t, []string{"jobs.run", "application/json", "chain"}, []string{got.Type, got.ContentType, got.CorrelationId})
		assert.Equal(t, got.Headers["Gulo-Id"], got.MessageId)
		assert.Equal(t, amqp.Persistent, got.DeliveryMode)
		return err
	})
}

func TestAMissingExchangeClosesOnlyItsOwnRoutesChannel(t *testing.T) {
	s := newService(t)
	b := s.startWith(gulorabbit.Route[job](s.Name, "run"), gulorabbit.Route[Ship](s.Name+"-typo", "ship"), gulorabbit.Listen(s.Name, gulorabbit.Bind(s.Name, "#")))
	names := testbus.Numbered("", 10)
	for _, name := range names {
		require.NoError(t, b.Send(t.Context(), Ship{}))
		require.NoError(t, b.Send(t.Context(), job{Name: name}))
	}
	s.jobs.Await(t, names...)
	for _, letter := range testbus.DeadLetters(t, s.store, len(names)) {
		assert.Equal(t, "NO_EXCHANGE", letter.Reason)
	}
}

func TestEveryReturnedMessageIsNoticed(t *testing.T) {
	s := newService(t)
	b, together := s.startWith(gulorabbit.Route[job](s.Name, "unbound")), bus.At(time.Now().Add(time.Second))
	for range 100 {
		require.NoError(t, b.Send(t.Context(), job{}, together))
	}
	assert.Equal(t, "NO_ROUTE", testbus.DeadLetters(t, s.store, 100)[0].Reason)
}

func TestAFullQueueRejects(t *testing.T) {
	s := newService(t)
	s.declareQueue(amqp.Table{"x-max-length": int32(1), "x-overflow": "reject-publish"})
	s.Publish(foreign("1", "first"))
	require.NoError(t, s.startWith(gulorabbit.Route[job]("", s.Name)).Send(t.Context(), job{}))
	assert.Equal(t, "QUEUE_REJECTED", testbus.DeadLetters(t, s.store, 1)[0].Reason)
}

func TestAListenerTakesHeadersPastTheFrameSizeOfItsConfig(t *testing.T) {
	s := newService(t)
	s.options.Config.FrameSize = 8192
	s.start()
	large := foreign("1", "large")
	large.Headers = amqp.Table{"note": strings.Repeat("x", 10_000)}
	s.Publish(large, foreign("2", "behind it"))
	s.jobs.Await(t, "large", "behind it")
}

func TestHeadersPastAFrameAreADeadLetterAndSpareTheConnection(t *testing.T) {
	s := newService(t)
	s.options.Config.FrameSize = 8192
	b := s.start()
	require.NoError(t, b.Send(t.Context(), job{}, bus.Header("a", strings.Repeat("é", 2000)), bus.Header("b", strings.Repeat("é", 2000))))
	assert.Equal(t, "BODY_TOO_LARGE", testbus.DeadLetters(t, s.store, 1)[0].Reason)
	s.roundTrip(b, "next")
	assert.Empty(t, s.log.With("connection was lost"))
}

func TestADeletedQueueAndExchangeAreMadeAgain(t *testing.T) {
	s := newService(t)
	b := s.start()
	s.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(s.Name, false, false, false)
		return err
	})
	testbus.Eventually(t, "the cancel is noticed", func() bool { return len(s.log.With("canceled the consumer")) > 0 })
	testbus.Ready(t, b, true)
	s.roundTrip(b, "a")

	s.Do(func(ch *amqp.Channel) error { return ch.ExchangeDelete(s.Name, false, false) })
	s.Do(func(ch *amqp.Channel) error {
		require.NoError(t, ch.ExchangeDeclare(s.Name, "topic", true, false, false, false, nil))
		testbus.Eventually(t, "the binding is back", func() bool {
			require.NoError(t, ch.Publish(s.Name, "run", false, false, foreign("probe", "probe")))
			return slices.Contains(s.jobs.Names(), "probe")
		})
		return nil
	})
	s.roundTrip(b, "b")
}

func TestAQueueWithOtherArgumentsIsUsedUnlessItsOrderIsNeeded(t *testing.T) {
	s := newService(t)
	s.declareQueue(amqp.Table{"x-max-length": int32(100)})
	s.roundTrip(s.start(), "a")
	assert.Len(t, s.log.With("other arguments"), 1)
	assert.ErrorContains(t, s.build(gulorabbit.Listen(s.Name, gulorabbit.InOrder())).Start(t.Context()), "InOrder needs a queue")

	s.startWith(gulorabbit.Listen(s.Name, gulorabbit.Existing()))
	assert.ErrorContains(t, s.build(gulorabbit.Listen(s.Name+"-typo", gulorabbit.Existing())).Start(t.Context()), "no queue")
}

// From RabbitMQ 4.0 the default limit is 20. The user's password must survive as many dials.
func TestAMessageOutlivesManyLostConnections(t *testing.T) {
	s := newService(t)
	proxy := testenv.Proxy(t, s.Addr())
	s.options.URL, s.options.Config.SASL = "amqp://"+proxy.Addr(), []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}
	require.NoError(t, s.start().Stop(t.Context()))
	s.Publish(foreign("1", "a"))
	for range 25 {
		s.Do(func(ch *amqp.Channel) error {
			deliveries, err := ch.Consume(s.Name, "", false, false, false, false, nil)
			testbus.Receive(t, deliveries)
			return err
		})
	}
	b := s.start()
	s.jobs.Await(t, "a")
	proxy.Cut()
	s.roundTrip(b, "b")
}

func TestInOrderKeepsAGroupsOrderAcrossInstancesAndStops(t *testing.T) {
	s := newService(t)
	s.store, _ = testbus.Postgres(t)
	active, names := s.start(gulorabbit.InOrder(), gulorabbit.Prefetch(20)), testbus.Numbered("", 240)
	for part := range slices.Chunk(names, 80) {
		next := s.start(gulorabbit.InOrder(), gulorabbit.Prefetch(20))
		var messages []amqp.Publishing
		for _, name := range part {
			msg := foreign(name, name)
			msg.Headers = amqp.Table{"Gulo-Group": "one"}
			messages = append(messages, msg)
		}
		s.Publish(messages...)
		require.NoError(t, active.Stop(t.Context()))
		active = next
	}
	s.jobs.Await(t, names...)
	assert.Equal(t, names, s.jobs.Names())
}

func TestASilentServerShowsInHealthAndHoldsUpNoStop(t *testing.T) {
	s := newService(t)
	proxy := testenv.Proxy(t, s.Addr())
	s.options.URL, s.options.Config.Heartbeat = "amqp://guest:guest@"+proxy.Addr(), 4*time.Second
	b := s.start()
	proxy.Freeze()
	require.NoError(t, b.Send(t.Context(), job{Name: "a"}))
	testbus.Ready(t, b, false)
	require.NoError(t, b.Stop(t.Context()))
	proxy.Resume()
	s.start()
	s.jobs.Await(t, "a")
}

// An alarm concerns the whole node, so this test runs beside no other.
func TestDuringAMemoryAlarmSendsWaitAndListenersGoOn(t *testing.T) {
	s := newServiceAlone(t)
	s.options.Timeout = 3 * time.Second
	require.NoError(t, s.start().Stop(t.Context()))
	s.Publish(foreign("1", "waiting"))
	setWatermark := func(fraction string) {
		_, err := s.Control(context.Background(), "set_vm_memory_high_watermark", fraction)
		require.NoError(t, err)
	}
	endAlarm := sync.OnceFunc(func() { setWatermark("0.6") })
	setWatermark("0.0000001")
	defer endAlarm()

	b := s.start()
	require.NoError(t, b.Send(t.Context(), job{Name: "a"}))
	assert.Contains(t, testbus.Ready(t, b, false), "alarm")
	require.NoError(t, b.Send(t.Context(), job{Name: "b"}))
	s.jobs.Await(t, "waiting")
	endAlarm()
	s.jobs.Await(t, "a", "b")
	testbus.Ready(t, b, true)
	testbus.Idle(t, s.store)
	testbus.DeadLetters(t, s.store, 0)
	assert.Len(t, s.jobs.Names(), 3)
}

func TestStartNamesEveryMistakeAndNoPassword(t *testing.T) {
	s := newService(t)
	s.options.Exchanges = append(s.options.Exchanges, s.options.Exchanges[0], gulorabbit.Exchange{})
	err := s.build(gulorabbit.Endpoint{}, gulorabbit.Route[job]("", ""), gulorabbit.Route[Ship]("x", strings.Repeat("k", 256)),
		gulorabbit.Listen("q", gulorabbit.Prefetch(0)), gulorabbit.Listen("q", gulorabbit.Existing(), gulorabbit.Bind("", "k"))).Start(t.Context())
	for _, part := range []string{"listed twice", "is empty", "zero Endpoint", "needs an exchange", "255 bytes", "Prefetch", "declared twice", "takes no Bind", "never changed"} {
		assert.ErrorContains(t, err, part)
	}
	for _, url := range []string{"", "amqp://u:hunter2 @HOST", "amqp://u:hunter2/x@HOST", "amqp://u:1/hunter2@HOST", "http://u:hunter2@HOST"} {
		s.options = gulorabbit.Options{URL: strings.ReplaceAll(url, "HOST", s.Addr())}
		err := s.build().Start(t.Context())
		require.ErrorContains(t, err, "URL must be like")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
