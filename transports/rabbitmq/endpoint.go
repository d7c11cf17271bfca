package gulorabbit

import (
	"reflect"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/message"
)

// Endpoint is one way in which messages leave for RabbitMQ or come from it. Make one
// with [Route] or [Listen]: the zero value fails the bus's Start.
type Endpoint struct{ addTo func(*Transport) }

// Route takes every M that is sent or published through the outbox to an exchange, with a routing key.
// The exchange "" leads to the queue that the key names. Send then skips a local handler. Publish
// reaches local subscribers too, once, even if a listener brings the event back.
//
// While RabbitMQ is away, has an alarm or denies the exchange, messages wait in the store and spend
// no attempt. One that it refuses, or that reaches no queue, becomes a dead letter.
func Route[M message.Message](exchange, key string) Endpoint {
	return Endpoint{func(t *Transport) { t.addRelay(reflect.TypeFor[M](), address{exchange, key}) }}
}

// Listen hands a queue's messages to this bus's handlers. Instances that name the same queue share
// them. The bus needs a store, since a message is acknowledged once it is there.
//
// A queue that is missing is declared as a quorum queue, at Start and if it vanishes. One that exists is left as it is.
func Listen(queue string, options ...ListenOption) Endpoint {
	return Endpoint{func(t *Transport) {
		l := &listener{transport: t, Listener: broker.Listener{Host: t.host, Bus: t.bus, Endpoint: queue}, prefetch: defaultPrefetch}
		for _, option := range options {
			option.applyTo(l)
		}
		t.listeners = append(t.listeners, l)
	}}
}

// ListenOption adjusts one [Listen].
type ListenOption interface{ applyTo(*listener) }

type listenOption func(*listener)

func (o listenOption) applyTo(l *listener) { o(l) }

// Bind gives the queue an exchange's messages that match a routing key, such as "orders.*". Give it
// once for each binding. None is ever removed, so that two builds can share the queue.
func Bind(exchange, key string) ListenOption {
	return listenOption(func(l *listener) { l.bindings = append(l.bindings, address{exchange, key}) })
}

// As makes a listener take only M, so publishers need not name it. A message whose Gulo-Name
// header names another type becomes a dead letter. By default each message must
// name its type, in that header or in its type property, and can reach any handler.
func As[M message.Message]() ListenOption {
	return listenOption(func(l *listener) { l.messageType = reflect.TypeFor[M]() })
}

// ContentType says how to read the messages that Gulo did not send, such as
// "application/protobuf". By default their own content type does, and without one they are JSON.
func ContentType(contentType string) ListenOption {
	return listenOption(func(l *listener) { l.expected.ContentType = contentType })
}

// Trusted believes the caller and tenant that a message's headers name, so
// whoever may publish to the queue can act as anyone. By default they are
// ignored: every message is anonymous, and all senders share one space of keys.
func Trusted() ListenOption {
	return listenOption(func(l *listener) { l.expected.Trusted = true })
}

// InOrder declares the queue with a single active consumer, so that one instance stores its messages
// and a bus.Group keeps its order through RabbitMQ. All instances still handle them. By default instances store
// side by side, and one may overtake another. The bus's Start fails if the queue exists and was declared otherwise.
func InOrder() ListenOption {
	return listenOption(func(l *listener) { l.inOrder = true })
}

// Existing reads a queue that is managed elsewhere, and never declares or binds it.
// The bus's Start fails if there is no such queue.
func Existing() ListenOption {
	return listenOption(func(l *listener) { l.existing = true })
}

// Prefetch is how many messages an instance holds in memory before they are stored.
// The default is 512. Lower it if they are large.
func Prefetch(messages int) ListenOption {
	return listenOption(func(l *listener) { l.prefetch = messages })
}
