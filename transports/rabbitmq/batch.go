package gulorabbit

import (
	"context"
	"crypto/rand"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/text"
)

// headerRoutingKey is where a handler finds the routing key of a message that Gulo did not send.
const headerRoutingKey = "rabbitmq-routing-key"

// batch is a [broker.Batch] of deliveries on one channel, to which their tags belong.
type batch struct {
	channel  *amqp.Channel
	tags     []uint64
	messages []broker.Message
}

// batchFrom takes what has arrived behind a delivery as well.
func (l *listener) batchFrom(delivery amqp.Delivery) *batch {
	c := l.consumer
	b := &batch{channel: c.channel}
	for bytes := 0; ; delivery = <-c.deliveries {
		b.tags, b.messages = append(b.tags, delivery.DeliveryTag), append(b.messages, l.read(delivery))
		bytes += len(delivery.Body)
		if len(c.deliveries) == 0 || len(b.tags) == broker.MaxBatchMessages || bytes >= broker.MaxBatchBytes {
			return b
		}
	}
}

func (l *listener) read(delivery amqp.Delivery) broker.Message {
	header := make(broker.Header, len(delivery.Headers))
	for name, value := range delivery.Headers {
		header[name] = []string{textOf(value)}
	}
	delete(header, "x-delivery-count") // the server's own, which differs between copies
	delete(header, "x-acquired-count")
	headers := broker.ReadHeaders(header)
	headers.Default(broker.HeaderContentType, delivery.ContentType)
	headers.Default(broker.HeaderCorrelationID, delivery.CorrelationId)
	if l.expected.Name == "" {
		headers.Default(broker.HeaderName, delivery.Type)
	}
	key, tag := delivery.RoutingKey, delivery.DeliveryTag
	if headers.One(broker.HeaderVersion) == "" {
		headers.Default(headerRoutingKey, key)
	}
	return broker.Message{
		Headers: headers, Body: delivery.Body, Expected: l.expected, Destination: l.Endpoint,
		FallbackID: idOf(delivery.MessageId), FallbackSentAt: delivery.Timestamp,
		Annotate: func(span observe.Span) {
			span.Set("messaging.rabbitmq.destination.routing_key", text.Storable(key, text.MaxName))
			span.SetInt("messaging.rabbitmq.message.delivery_tag", int(tag))
		},
	}
}

// idOf turns a message_id into an envelope's ID, which keys the inbox. Without one, nothing tells a redelivery from a twin.
func idOf(messageID string) string {
	switch {
	case messageID == "":
		return rand.Text()
	case text.CheckName(messageID) != nil:
		return fmt.Sprintf("%x", fingerprint.Of([]byte(messageID)))
	}
	return messageID
}

func textOf(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case string:
		return value
	case []byte:
		return string(value)
	}
	return fmt.Sprint(value)
}

func (b *batch) Messages() []broker.Message { return b.messages }

func (b *batch) Acknowledge(_, to int) {
	const andAllBefore = true
	_ = b.channel.Ack(b.tags[to-1], andAllBefore) // if it is lost, the server delivers again
}

// GiveBack has nothing to do: the connection closes next, and unlike a nack that keeps the queue's order.
func (b *batch) GiveBack(int) {}

// Hold has nothing to do: a delivery stays with its channel.
func (b *batch) Hold(context.Context) (release func()) { return func() {} }
