// Package gulokafka connects a bus to Kafka.
//
// [Route] takes messages through the outbox to a topic, and [Listen] brings
// them in through an inbox, so a redelivery has one effect. A record's value is the
// message's plain JSON or protobuf, and all else is in documented headers, so any Kafka client can take part.
package gulokafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/port"
)

// Queue is the queue in which routed messages wait for Kafka. Configure it in bus.Options.Queues.
const Queue = "kafka"

// Transport is a bus's connection to Kafka. Make one with [New] or [Module]: the
// zero value is of no use. The bus starts and stops it, and reports its health.
type Transport struct {
	options Options
	bus     port.Bus
	host    *broker.Host

	relays          map[string]*relay // by topic
	listeners       []*listener
	hasZeroEndpoint bool

	// client produces, and asks about topics. It is nil until Start. Each listener consumes with its own.
	client atomic.Pointer[client]
}

// New gives b a transport, which b checks, starts and stops with itself. Call it once, before b starts.
// It does no I/O and cannot fail: b's Start reports every mistake in the options and endpoints at once,
// and credentials that are refused. If Kafka is away, Start succeeds, and b is not ready until it is there.
func New(b *bus.Bus, options Options, endpoints ...Endpoint) *Transport {
	t := &Transport{options: options.withDefaults(), bus: port.Of(b), relays: map[string]*relay{}}
	t.host = broker.NewHost("kafka", t.bus.Observer())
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

func (attached) Name() string { return "kafka" }

func (t attached) Start(ctx context.Context) error {
	producer, err := newClient(t.options.producerOptions(), t.options.Timeout)
	if err != nil {
		return err
	}
	err = t.findMistakes(ctx, producer)
	if err != nil {
		producer.close()
		return err
	}
	t.client.Store(producer)
	for _, l := range t.listeners {
		l.Condition.Set(broker.ErrNotPrepared)
		t.host.Go(l.listen)
	}
	return nil
}

// findMistakes returns what the cluster refuses. Its absence is no mistake.
func (t *Transport) findMistakes(ctx context.Context, c *client) error {
	err := c.ping(ctx)
	if isMistake(err) {
		return err
	}
	if err != nil {
		t.host.Log.Warn("Kafka cannot be reached, and will be tried again", "error", err)
		return nil
	}
	var errs []error
	for _, l := range t.listeners {
		_, err := c.describe(ctx, l.Endpoint)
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
	t.client.Load().close()
	return nil
}

func (t attached) Health(ctx context.Context) error {
	c := t.client.Load()
	if c == nil {
		return broker.ErrNotPrepared
	}
	err := c.ping(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, l := range t.listeners {
		errs = append(errs, l.Condition.Err())
	}
	return errors.Join(errs...)
}
