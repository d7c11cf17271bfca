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
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/port"
)

// Queue is the queue in which routed messages wait for NATS. Configure it in bus.Options.Queues.
const Queue = "nats"

// Transport is a bus's connection to NATS. Make one with [New] or [Module]: the
// zero value is of no use. The bus starts and stops it, and reports its health.
type Transport struct {
	options Options
	bus     port.Bus
	host    *broker.Host

	relays          []*relay
	remotes         []*remote
	listeners       []*listener
	responders      []*responder
	hasZeroEndpoint bool

	// link is nil until Start has connected and made the streams.
	link    atomic.Pointer[link]
	streams *streamKeeper
	denials *denials
	budget  *broker.Budget
	// requests holds a token for each request being served.
	requests chan struct{}
	// stopReconnecting returns once the link can no longer be replaced.
	stopReconnecting func()
}

// New gives b a transport, which b checks, starts and stops with itself. Call it
// once, before b starts. It does no I/O and cannot fail: b's Start reports every
// mistake in the options and endpoints at once, and a server that is away.
func New(b *bus.Bus, options Options, endpoints ...Endpoint) *Transport {
	t := &Transport{options: options.withDefaults(), bus: port.Of(b), budget: broker.NewBudget()}
	t.host = broker.NewHost("nats", t.bus.Observer())
	t.streams = &streamKeeper{transport: t, wake: make(chan struct{}, 1)}
	t.denials = newDenials(t.host.Log)
	t.requests = make(chan struct{}, max(t.options.MaxRequests, 0))
	for _, endpoint := range endpoints {
		if endpoint.addTo == nil {
			t.hasZeroEndpoint = true
			continue
		}
		endpoint.addTo(t)
	}
	t.bus.Attach(attached{t})
	return t
}

// Conn returns the connection, for the user's own NATS calls. It is nil until the
// bus has started. Do not close it, and ask for it at each use: if the server
// ends it for good, the transport makes another.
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
	err := t.open(ctx)
	if err != nil {
		for _, r := range t.responders {
			r.unsubscribe()
		}
		t.host.Stop(ctx)
		t.denials.close()
		return err
	}

	connected, disconnect := context.WithCancel(context.Background())
	var reconnecting sync.WaitGroup
	reconnecting.Go(func() { t.stayConnected(connected) })
	t.stopReconnecting = func() {
		disconnect()
		reconnecting.Wait()
	}
	if len(t.options.Streams) > 0 {
		t.host.Go(func() { t.streams.keep(t.host.Accepting) })
	}
	for _, listener := range t.listeners {
		t.host.Go(listener.listen)
	}
	return nil
}

// open connects, and makes all that the endpoints need on the server. While a
// connection that retries by itself is down, that is left to the background.
func (t *Transport) open(ctx context.Context) (err error) {
	l, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	t.streams.condition.Set(broker.ErrNotPrepared)
	for _, listener := range t.listeners {
		listener.Condition.Set(broker.ErrNotPrepared)
	}
	connected := l.conn.IsConnected()
	if connected {
		err = t.prepareJetStream(ctx, l)
		if err != nil {
			return err
		}
	}
	t.link.Store(l)
	for _, r := range t.responders {
		err = r.subscribe(l)
		if err != nil {
			return err
		}
	}
	if connected {
		return l.flush(ctx) // so that a request which follows Start finds its responder
	}
	return nil
}

func (t *Transport) prepareJetStream(ctx context.Context, l *link) error {
	err := t.streams.ensure(ctx, l)
	if err != nil {
		return err
	}
	// Side by side, since each that changes its consumer waits to see that the change stands.
	errs := make([]error, len(t.listeners))
	var binding sync.WaitGroup
	for i, listener := range t.listeners {
		binding.Go(func() {
			err := listener.bind(ctx, l)
			if err != nil {
				errs[i] = fmt.Errorf("listener %s: %w", listener.Name(), err)
			}
		})
	}
	binding.Wait()
	return errors.Join(errs...)
}

func (t attached) Stop(ctx context.Context) error {
	var drains []func(context.Context)
	for _, r := range t.responders {
		drains = append(drains, r.drain)
	}
	t.host.Stop(ctx, drains...)
	return nil
}

// Close sends the last acknowledgements and replies. Any that are lost cost only a redelivery or a retry.
func (t attached) Close(ctx context.Context) error {
	t.stopReconnecting()
	l := t.link.Load()
	if l.conn.IsConnected() {
		_ = l.flush(ctx)
	}
	l.close()
	t.denials.close()
	return nil
}
