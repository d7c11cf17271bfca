package broker_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testkafka"
	"github.com/gulobus/gulo/internal/testkit/testrabbit"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
	gulonats "github.com/gulobus/gulo/transports/nats"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

func TestMain(m *testing.M) { testrabbit.Main(m) }

type (
	job      = testbus.Job
	finished job
	stranded job
)

func (finished) MessageName() string { return "jobs.finished" }
func (stranded) MessageName() string { return "jobs.stranded" }

// site is one test's part of a broker. Jobs and finished events share one listener, and a stranded message has nowhere to go.
type site interface {
	attach(b *bus.Bus, w wiring, through *network)
	// publish sends as a program without Gulo would. id stands for whatever the broker knows the message by.
	publish(id string, body []byte, header map[string]string)
	// waiting returns how many messages the listener has yet to take.
	waiting() int
}

// wiring says what an instance does with its broker.
type wiring struct {
	listens, asJob, trusted bool
	// user and password are empty for one who may do everything.
	user, password string
}

const (
	powerless     = testrabbit.Powerless
	password      = testrabbit.Password
	wrongPassword = "a-wrong-secret"
)

func eachBroker(t *testing.T, test func(*testing.T, site)) { eachSite(t, false, test) }

// eachSite with guarded gives brokers that know the user powerless.
func eachSite(t *testing.T, guarded bool, test func(*testing.T, site)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, bool) site{"nats": openNATS, "kafka": openKafka, "rabbitmq": openRabbit} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t, guarded))
		})
	}
}

type natsSite struct {
	t   *testing.T
	url string
	js  jetstream.JetStream
}

func openNATS(t *testing.T, _ bool) site {
	nothing := &natsd.Permissions{Publish: &natsd.SubjectPermission{Deny: []string{">"}}}
	server, err := natsd.NewServer(&natsd.Options{
		Host: "127.0.0.1", Port: -1, NoSigs: true, JetStream: true, StoreDir: t.TempDir(), NoAuthUser: "anyone",
		Users: []*natsd.User{{Username: "anyone"}, {Username: powerless, Password: password, Permissions: nothing}},
	})
	require.NoError(t, err)
	server.Start()
	t.Cleanup(func() {
		server.Shutdown()
		server.WaitForShutdown()
	})
	require.True(t, server.ReadyForConnections(testbus.Patience))
	conn, err := nats.Connect(server.ClientURL())
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	// With next to no window for duplicates, it is the inbox that drops them.
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs"}, MaxMsgSize: 64 << 10, Duplicates: 100 * time.Millisecond})
	require.NoError(t, err)
	return &natsSite{t, server.ClientURL(), js}
}

func (s *natsSite) attach(b *bus.Bus, w wiring, through *network) {
	endpoints := []gulonats.Endpoint{gulonats.Route[job]("jobs"), gulonats.Route[finished]("jobs"), gulonats.Route[stranded]("nowhere")}
	options := []gulonats.ListenOption{gulonats.AckWait(time.Second)}
	if w.asJob {
		options = append(options, gulonats.As[job]())
	}
	if w.trusted {
		options = append(options, gulonats.Trusted())
	}
	if w.listens {
		endpoints = append(endpoints, gulonats.Listen("JOBS", "workers", options...))
	}
	gulonats.New(b, gulonats.Options{URL: s.url, ConnectOptions: []nats.Option{
		nats.SetCustomDialer(through), nats.UserInfo(w.user, w.password), nats.RetryOnFailedConnect(w.user == ""), nats.ReconnectWait(50 * time.Millisecond),
	}}, endpoints...)
}

func (s *natsSite) publish(_ string, body []byte, header map[string]string) {
	msg := &nats.Msg{Subject: "jobs", Data: body, Header: nats.Header{}}
	for name, value := range header {
		msg.Header.Set(name, value)
	}
	_, err := s.js.PublishMsg(s.t.Context(), msg)
	require.NoError(s.t, err)
}

func (s *natsSite) waiting() int {
	consumer, err := s.js.Consumer(s.t.Context(), "JOBS", "workers")
	require.NoError(s.t, err)
	return int(consumer.CachedInfo().NumPending) + consumer.CachedInfo().NumAckPending
}

type kafkaSite struct{ *testkafka.Topic }

func openKafka(t *testing.T, guarded bool) site {
	if !guarded {
		return kafkaSite{testkafka.New(t, 3)}
	}
	cluster := testkafka.Fake(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "root", "root"), kfake.User("PLAIN", powerless, password))
	// On a wrong password the fake only hangs up. A real broker answers first.
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		return response, nil, strings.HasSuffix(string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes), wrongPassword)
	})
	return kafkaSite{testkafka.On(t, cluster.ListenAddrs(), 1, kgo.SASL(plain.Auth{User: "root", Pass: "root"}.AsMechanism()))}
}

func (s kafkaSite) attach(b *bus.Bus, w wiring, through *network) {
	endpoints := []gulokafka.Endpoint{gulokafka.Route[job](s.Name), gulokafka.Route[finished](s.Name), gulokafka.Route[stranded](s.Name + "-nowhere")}
	var options []gulokafka.ListenOption
	if w.asJob {
		options = append(options, gulokafka.As[job]())
	}
	if w.trusted {
		options = append(options, gulokafka.Trusted())
	}
	if w.listens {
		endpoints = append(endpoints, gulokafka.Listen(s.Name, s.Name, options...))
	}
	client := []kgo.Opt{
		kgo.Dialer(func(_ context.Context, kind, addr string) (net.Conn, error) { return through.Dial(kind, addr) }),
		kgo.SessionTimeout(6 * time.Second), kgo.ProducerBatchCompression(kgo.NoCompression()),
	}
	if w.user != "" {
		client = append(client, kgo.SASL(plain.Auth{User: w.user, Pass: w.password}.AsMechanism()))
	}
	gulokafka.New(b, gulokafka.Options{Brokers: s.Brokers, ClientOptions: client}, endpoints...)
}

func (s kafkaSite) publish(_ string, body []byte, header map[string]string) {
	record := &kgo.Record{Value: body}
	for name, value := range header {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	s.Produce(record)
}

func (s kafkaSite) waiting() int { return int(s.Lag()) }

type rabbitSite struct{ *testrabbit.Site }

func openRabbit(t *testing.T, guarded bool) site {
	s := rabbitSite{testrabbit.New(t)}
	if guarded {
		s.Do(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(s.Name, "topic", true, false, false, false, nil)
		})
	}
	return s
}

func (s rabbitSite) attach(b *bus.Bus, w wiring, through *network) {
	endpoints := []gulorabbit.Endpoint{
		gulorabbit.Route[job](s.Name, "jobs.run"), gulorabbit.Route[finished](s.Name, "jobs.finished"), gulorabbit.Route[stranded](s.Name, "nowhere"),
	}
	options := []gulorabbit.ListenOption{gulorabbit.Bind(s.Name, "jobs.*")}
	if w.asJob {
		options = append(options, gulorabbit.As[job]())
	}
	if w.trusted {
		options = append(options, gulorabbit.Trusted())
	}
	if w.listens {
		endpoints = append(endpoints, gulorabbit.Listen(s.Name, options...))
	}
	settings := gulorabbit.Options{
		URL:     fmt.Sprintf("amqp://%s:%s@%s/", cmp.Or(w.user, "guest"), cmp.Or(w.password, "guest"), s.Addr()),
		Config:  amqp.Config{Dial: through.Dial},
		Timeout: testbus.Patience / 3,
	}
	if w.user == "" {
		settings.Exchanges = []gulorabbit.Exchange{{Name: s.Name}}
	}
	gulorabbit.New(b, settings, endpoints...)
}

func (s rabbitSite) publish(id string, body []byte, header map[string]string) {
	msg := amqp.Publishing{MessageId: id, Body: body, Headers: amqp.Table{}}
	for name, value := range header {
		msg.Headers[name] = value
	}
	s.Publish(msg)
}

func (s rabbitSite) waiting() int { return s.Queue().Messages }
