package gulorabbit

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// The reasons for which a message does not leave, beside those of every broker.
const (
	reasonNoExchange = "NO_EXCHANGE"
	reasonNoRoute    = "NO_ROUTE"
	reasonRejected   = "QUEUE_REJECTED"
)

// relay takes one type's messages from the outbox to an exchange.
type relay struct {
	transport *Transport
	to        address
	budget    *broker.Budget
	// unconfirmed holds a token for each message in flight.
	unconfirmed chan struct{}
	// flights lets the retry of a message that is still in flight wait for that copy, and send no other.
	flights singleflight.Group

	mu   sync.Mutex
	lane *lane
}

func (t *Transport) addRelay(messageType reflect.Type, to address) {
	r := &relay{transport: t, to: to, budget: broker.NewBudget(), unconfirmed: make(chan struct{}, maxUnconfirmed)}
	t.relays = append(t.relays, r)
	t.bus.Route(messageType, port.Relay{Queue: Queue, Deliver: r.deliver})
}

func (r *relay) deliver(ctx context.Context, envelope message.Envelope) (err error) {
	t := r.transport
	var c *connection
	t.host.Await(ctx, t.options.Timeout, func() bool {
		c, err = t.publisher.ready()
		return err == nil
	})
	if err != nil {
		return r.classify(err)
	}
	return t.host.Publish(ctx, r.to.String(), func() error { return r.deliverOn(ctx, c, envelope) })
}

func (r *relay) deliverOn(ctx context.Context, c *connection, envelope message.Envelope) (err error) {
	t := r.transport
	ctx, publication := t.host.StartPublication(ctx, r.to.String(), &envelope)
	defer func() { publication.End(ctx, err) }()
	publication.Span.Set("messaging.rabbitmq.destination.routing_key", r.to.key)

	header := broker.Encode(envelope)
	if limit := c.Config.FrameSize; limit > 0 && frameSizeOf(header) > limit { // it would end the connection
		return tooLarge(fmt.Errorf("its headers do not fit in the server's frame of %d bytes", limit))
	}
	ctx, cancel := context.WithTimeout(ctx, t.options.Timeout)
	defer cancel()
	select {
	case result := <-r.flights.DoChan(envelope.ID, func() (any, error) { return nil, r.send(ctx, c, header, envelope) }):
		return r.classify(result.Err)
	case <-ctx.Done():
		return r.classify(fmt.Errorf("the server did not confirm the message: %w", ctx.Err()))
	}
}

// send heeds ctx only until the message is on its way. Then it waits for the server's answer or the connection's end.
func (r *relay) send(ctx context.Context, c *connection, header broker.Header, envelope message.Envelope) error {
	select {
	case r.unconfirmed <- struct{}{}:
		defer func() { <-r.unconfirmed }()
	case <-ctx.Done():
		return ctx.Err()
	}
	msg := newPublishing(header, envelope)
	err := r.publish(c, msg, func() (func(), error) { return r.budget.Reserve(ctx, header, envelope.Body) })
	if hasCode(err, amqp.PreconditionFailed) { // which closes the channel under every message in flight
		err = r.publish(c, msg, func() (func(), error) { return r.budget.ReserveAll(ctx) })
	}
	return err
}

func (r *relay) publish(c *connection, msg amqp.Publishing, reserve func() (release func(), err error)) error {
	release, err := reserve()
	if err != nil {
		return err
	}
	defer release()
	l, err := r.laneOn(c)
	if err != nil {
		return err
	}
	return l.publish(r.to, msg)
}

func (r *relay) laneOn(c *connection) (_ *lane, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lane != nil && r.lane.connection == c && !r.lane.channel.IsClosed() {
		return r.lane, nil
	}
	if exchange, listed := r.transport.options.listed(r.to.exchange); listed {
		err = c.ensureExchange(exchange)
		if err != nil {
			return nil, err
		}
	}
	opened, err := openLane(c)
	if err != nil {
		return nil, err
	}
	r.lane = opened
	return opened, nil
}

// newPublishing repeats some headers as properties, which is where other clients look.
func newPublishing(header broker.Header, envelope message.Envelope) amqp.Publishing {
	msg := amqp.Publishing{
		DeliveryMode: amqp.Persistent, Body: envelope.Body, Headers: make(amqp.Table, len(header)),
		MessageId: envelope.ID, Type: envelope.Name, ContentType: envelope.ContentType, Timestamp: envelope.SentAt,
	}
	if len(envelope.CorrelationID) <= maxShortString {
		msg.CorrelationId = envelope.CorrelationID
	}
	for name, values := range header {
		msg.Headers[name] = values[0]
	}
	return msg
}

// frameSizeOf leaves room for the properties, and for the headers that the server adds on delivery.
func frameSizeOf(header broker.Header) int {
	const room, lengthsAndType = 2048, 6
	size := room
	for name, values := range header {
		size += len(name) + len(values[0]) + lengthsAndType
	}
	return size
}

func (r *relay) classify(err error) error {
	if err == nil {
		return nil
	}
	failure := func(reason, text string) *message.Error {
		return &message.Error{Code: message.FailedPrecondition, Reason: reason, Text: text, Cause: err}
	}
	_, returned := errors.AsType[returnedError](err)
	_, listed := r.transport.options.listed(r.to.exchange)
	switch {
	case returned:
		return broker.Rejected(failure(reasonNoRoute, "no queue is bound to "+r.to.String()))
	case errors.Is(err, errNacked):
		return broker.Rejected(failure(reasonRejected, "a queue of "+r.to.String()+" rejected the message"))
	case hasCode(err, amqp.NotFound) && !listed:
		return broker.Rejected(failure(reasonNoExchange, "RabbitMQ has no exchange "+r.to.exchange))
	case hasCode(err, amqp.PreconditionFailed) && strings.Contains(err.Error(), "message size"):
		return tooLarge(err)
	case hasCode(err, amqp.PreconditionFailed):
		return broker.Refused(failure(reasonRejected, "RabbitMQ refused the message"))
	case isDenial(err):
		return broker.Outage(broker.Denied("RabbitMQ does not let this service publish to "+r.to.String(), err))
	}
	return broker.Outage(broker.Unavailable("RabbitMQ is unavailable", err))
}

func tooLarge(cause error) error {
	return broker.Refused(&message.Error{
		Code: message.ResourceExhausted, Reason: refusal.BodyTooLarge, Text: "the message is too large for RabbitMQ", Cause: cause,
	})
}
