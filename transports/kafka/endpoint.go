package gulokafka

import (
	"reflect"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/message"
)

// Endpoint is one way in which messages leave for Kafka or come from it. Make one
// with [Route] or [Listen]: the zero value fails the bus's Start.
type Endpoint struct{ addTo func(*Transport) }

// Route takes every M that is sent or published through the outbox to a topic. A message's
// bus.Group is its record's key. Send then skips a local handler. Publish
// reaches local subscribers too, once, even if a listener brings the event back.
//
// While Kafka is away, or denies the topic, messages wait in the store and spend
// no attempt. One that it refuses becomes a dead letter.
func Route[M message.Message](topic string) Endpoint {
	return Endpoint{func(t *Transport) { t.addRelay(reflect.TypeFor[M](), topic) }}
}

// Listen hands a topic's committed records to this bus's handlers. Instances that name the same
// consumer group share the topic's partitions, and each other group gets them all. A new group
// starts at the oldest record. The bus needs a store, since an offset is committed once its record is there.
//
// The bus's Start fails if the cluster answers that there is no such topic.
func Listen(group, topic string, options ...ListenOption) Endpoint {
	return Endpoint{func(t *Transport) {
		l := &listener{transport: t, Listener: broker.Listener{Host: t.host, Bus: t.bus, Endpoint: topic, Group: group}}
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

// As makes a listener take only M, so producers need not name it. A record
// that names another type becomes a dead letter. By default each record must
// name its type, and can reach any handler.
func As[M message.Message]() ListenOption {
	return listenOption(func(l *listener) { l.messageType = reflect.TypeFor[M]() })
}

// ContentType says how to read the records that Gulo did not send, such as
// "application/protobuf". By default their Content-Type header does, and without one they are JSON.
func ContentType(contentType string) ListenOption {
	return listenOption(func(l *listener) { l.expected.ContentType = contentType })
}

// Trusted believes the caller and tenant that a record's headers name, so
// whoever may write to the topic can act as anyone. By default they are
// ignored: every message is anonymous, and all senders share one space of keys.
func Trusted() ListenOption {
	return listenOption(func(l *listener) { l.expected.Trusted = true })
}

// GroupByKey makes a record's key its bus.Group, unless it names one, so that records with one key
// are handled one at a time and in order. By default a partition is stored in order, and handled side by side.
func GroupByKey() ListenOption {
	return listenOption(func(l *listener) { l.groupByKey = true })
}
