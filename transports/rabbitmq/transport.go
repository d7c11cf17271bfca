// Package gulorabbit connects a bus to RabbitMQ.
//
// [Route] takes messages through the outbox to an exchange, and [Listen] brings
// them in through an inbox, so a redelivery has one effect. A message's body is its plain JSON
// or protobuf, and all else is in documented headers, so any AMQP 0-9-1 client can take part.
package gulorabbit

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/port"
)

// Queue is the bus's queue in which routed messages wait for RabbitMQ. Configure it in bus.Options.Queues.
const Queue = "rabbitmq"

// Transport is a bus's connection to RabbitMQ. Make one with [New] or [Module]: the
// zero value is of no use. The bus starts and stops it, and reports its health.
type Transport struct {
	options Options
	bus     port.Bus
	host    *broker.Host

	relays          []*relay
	listeners       []*listener
	hasZeroEndpoint bool

	// Each listener has a connection of its own, since an alarm stops the server from reading one that publishes.
	publisher *publisher
}

// New gives b a transport, which b checks, starts and stops with itself. Call it once, before b starts.
// It does no I/O and cannot fail: b's Start reports every mistake in the options and endpoints at once,
// and what the server refuses. If RabbitMQ is away, Start succeeds, and b is not ready until it is there.
func New(b *bus.Bus, options Options, endpoints ...Endpoint) *Transport {
	t := &Transport{options: options.withDefaults(), bus: port.Of(b)}
	t.host = broker.NewHost("rabbitmq", t.bus.Observer())
	t.publisher = newPublisher(t)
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

// attached is the transport as its bus sees it.
type attached struct{ *Transport }

var (
	_ port.Transport = attached{}
	_ port.Closer    = attached{}
)

func (attached) Name() string { return "rabbitmq" }

func (t attached) Start(ctx context.Context) error {
	err := t.findMistakes(ctx)
	if err != nil {
		t.publisher.close()
		return err
	}
	t.publisher.stayConnected()
	for _, l := range t.listeners {
		l.Condition.Set(broker.ErrNotPrepared)
		t.host.Go(l.listen)
	}
	return nil
}

// findMistakes declares what the endpoints need, and returns what the server refuses. Its absence is no mistake.
func (t *Transport) findMistakes(ctx context.Context) error {
	err := t.publisher.connect(ctx)
	if isMistake(err) {
		return err
	}
	if err != nil {
		return nil
	}
	c := t.publisher.connection.Load()
	var errs []error
	for _, l := range t.listeners {
		err := c.within(ctx, func() error { return l.declare(c) })
		if isMistake(err) {
			errs = append(errs, fmt.Errorf("listener %s: %w", l.Name(), err))
		}
	}
	return errors.Join(errs...)
}

func (t attached) Stop(ctx context.Context) error {
	t.host.Stop(ctx)
	return nil
}

func (t attached) Close(context.Context) error {
	t.publisher.close()
	return nil
}

func (t attached) Health(context.Context) error {
	_, err := t.publisher.ready()
	errs := []error{err}
	for _, l := range t.listeners {
		errs = append(errs, l.Condition.Err())
	}
	return errors.Join(errs...)
}
