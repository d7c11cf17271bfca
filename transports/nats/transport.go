// Package gulonats connects a bus to NATS.
//
// [Route] takes messages through the outbox to JetStream, and [Listen] brings
// them in through an inbox, so a redelivery has one effect. [Remote] and [Serve]
// carry bus.Invoke over core NATS. A message's body is its plain JSON or
// protobuf, and all else is in documented headers, so any NATS client can take part.
package gulonats

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
)

// Queue is the queue in which routed messages wait for NATS. Configure it in bus.Options.Queues.
const Queue = "nats"

// Transport is a bus's connection to NATS. The bus starts and stops it.
type Transport struct {
	options  Options
	bus      port.Bus
	observer *observe.Observer
	log      *slog.Logger

	relays     []*relay
	remotes    []*remote
	listeners  []*listener
	responders []*responder
	malformed  bool

	// link is nil until Start has connected and made the streams.
	link    atomic.Pointer[link]
	streams *streamKeeper
	// requests holds a token for each request being served.
	requests chan struct{}

	// intake ends when a stop begins, and inHand when it runs out of patience.
	intake, inHand      context.Context
	stopIntake, abandon context.CancelFunc
	working             sync.WaitGroup
}

// link is a connection, which may be down.
type link struct {
	conn *nats.Conn
	js   jetstream.JetStream
}

// New gives b a transport, which b checks, starts and stops with itself. Call it once, before b starts.
func New(b *bus.Bus, options Options, endpoints ...Endpoint) *Transport {
	t := &Transport{options: options.withDefaults(), bus: port.Of(b)}
	t.observer = t.bus.Observer()
	t.log = t.observer.Log.With("transport", "nats")
	t.streams = &streamKeeper{transport: t, doubts: make(chan struct{}, 1)}
	t.requests = make(chan struct{}, max(t.options.MaxRequests, 0))
	t.intake, t.stopIntake = context.WithCancel(context.Background())
	t.inHand, t.abandon = context.WithCancel(context.Background())
	for _, endpoint := range endpoints {
		if endpoint.addTo == nil {
			t.malformed = true
			continue
		}
		endpoint.addTo(t)
	}
	t.bus.Attach(attached{t})
	return t
}

// Conn returns the connection, for the user's own NATS calls. It is nil until the bus has started. Do not close it.
func (t *Transport) Conn() *nats.Conn {
	if l := t.link.Load(); l != nil {
		return l.conn
	}
	return nil
}

// attached is the transport as its bus sees it.
type attached struct{ *Transport }

var (
	_ port.Transport = attached{}
	_ port.Closer    = attached{}
)

func (attached) Name() string { return "nats" }

func (t attached) Start(ctx context.Context) error {
	l, err := t.connect()
	if err != nil {
		return err
	}
	if err := t.prepare(ctx, l); err != nil {
		t.stopIntake()
		t.abandon()
		for _, r := range t.responders {
			r.unsubscribe()
		}
		t.disconnect(l)
		return err
	}
	t.link.Store(l)
	if len(t.options.Streams) > 0 {
		t.working.Go(func() { t.streams.keep(t.intake, l) })
	}
	for _, listener := range t.listeners {
		t.working.Go(func() { listener.listen(l) })
	}
	return nil
}

func (t *Transport) connect() (*link, error) {
	conn := t.options.Conn
	if conn == nil {
		var err error
		if conn, err = nats.Connect(t.options.URL, t.connectOptions()...); err != nil {
			return nil, fmt.Errorf("connect: %w", err)
		}
	} else if conn.IsClosed() {
		return nil, errors.New("Options.Conn is closed")
	}
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(t.options.Timeout))
	l := &link{conn: conn, js: js}
	if err != nil {
		t.disconnect(l)
		return nil, err
	}
	return l, nil
}

func (t *Transport) connectOptions() []nats.Option {
	return slices.Concat([]nats.Option{
		nats.Name("gulo"),
		nats.InProcessServer(t.options.InProcess),
		nats.Timeout(t.options.Timeout),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(500 * time.Millisecond),
		nats.PingInterval(10 * time.Second), // the default takes minutes to notice a silent server
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			t.log.Warn("the connection to NATS was lost, and will be made again", "error", err)
		}),
		nats.ReconnectHandler(func(*nats.Conn) { t.log.Info("the connection to NATS is back") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			t.log.Warn("NATS reported an error", "error", err)
		}),
	}, t.options.ConnectOptions)
}

func (t *Transport) disconnect(l *link) {
	if t.options.Conn == nil {
		l.conn.Close()
	}
}

// prepare makes all that the endpoints need on the server. While a connection
// that retries by itself is down, that is left to the background.
func (t *Transport) prepare(ctx context.Context, l *link) error {
	connected := l.conn.IsConnected()
	t.streams.condition.set(errNotPrepared)
	for _, listener := range t.listeners {
		listener.condition.set(errNotPrepared)
	}
	if connected {
		if err := t.streams.ensure(ctx, l); err != nil {
			return err
		}
		var errs []error
		for _, listener := range t.listeners {
			errs = append(errs, listener.bind(ctx, l))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	for _, r := range t.responders {
		if err := r.subscribe(l); err != nil {
			return err
		}
	}
	if connected {
		return t.flush(ctx, l) // so that a request which follows Start finds its responder
	}
	return nil
}

func (t *Transport) flush(ctx context.Context, l *link) error {
	ctx, cancel := context.WithTimeout(ctx, t.options.Timeout)
	defer cancel()
	if err := l.conn.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("the server does not answer: %w", err)
	}
	return nil
}

func (t attached) Stop(ctx context.Context) error {
	defer t.abandon()
	t.stopIntake()
	done := make(chan struct{})
	go func() {
		defer close(done)
		var draining sync.WaitGroup
		for _, r := range t.responders {
			draining.Go(func() { r.drain(ctx) })
		}
		draining.Wait()
		t.working.Wait()
	}()
	select {
	case <-done:
	case <-ctx.Done(): // the bus reports the calls that are still running
	}
	return nil
}

// Close sends the last acknowledgements and replies. Any that are lost cost only a redelivery or a retry.
func (t attached) Close(ctx context.Context) error {
	l := t.link.Load()
	if l.conn.IsConnected() {
		_ = t.flush(ctx, l)
	}
	t.disconnect(l)
	return nil
}
