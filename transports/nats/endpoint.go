package gulonats

import (
	"reflect"
	"time"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/message"
)

// Endpoint is one way in which messages leave for NATS or come from it. Make one
// with [Route], [Listen], [Remote] or [Serve]: the zero value fails the bus's Start.
type Endpoint struct{ addTo func(*Transport) }

// Route takes every M that is sent or published through the outbox to a
// subject, which a stream must cover. Send then skips a local handler. Publish
// reaches local subscribers too, once, even if a listener brings the event back.
//
// While NATS is away, or denies the subject, messages wait in the store and spend
// no attempt. One that the server or the stream refuses becomes a dead letter.
func Route[M message.Message](subject string) Endpoint {
	return Endpoint{func(t *Transport) { t.addRelay(reflect.TypeFor[M](), subject) }}
}

// Listen hands a stream's messages to this bus's handlers, through a durable
// consumer. Instances that name the same consumer share its messages, and each
// other consumer gets them all. A new consumer starts at the stream's first
// message. The bus needs a store, since a message is acknowledged once it is there.
//
// A start adds to the consumer and never narrows it, so that two builds can share
// it. If it is deleted, it is made again where the store says that it was. The
// bus's Start fails if the stream does not exist.
func Listen(stream, consumer string, options ...ListenOption) Endpoint {
	return Endpoint{func(t *Transport) {
		l := &listener{transport: t, Listener: broker.Listener{Host: t.host, Bus: t.bus, Endpoint: stream, Group: consumer}}
		for _, option := range options {
			option.applyToListener(l)
		}
		t.listeners = append(t.listeners, l)
	}}
}

// Remote makes bus.Invoke and Execute of an M a request to whoever serves the
// subject, which no stream may cover. The key, the reply and refusals travel
// intact. The call is not part of its caller's transaction. It fails as
// Unavailable if NATS is away or nothing serves the subject: retry with the same key.
func Remote[M message.Message](subject string) Endpoint {
	return Endpoint{func(t *Transport) { t.addRemote(reflect.TypeFor[M](), subject) }}
}

// Serve answers requests on a subject with the Request or Command handler of
// M. Instances share the requests. An Idempotent handler needs [Trusted] or
// [Anonymous], since a stored reply must not reach another caller.
func Serve[M message.Message](subject string, options ...ServeOption) Endpoint {
	return Endpoint{func(t *Transport) {
		r := &responder{transport: t, messageType: reflect.TypeFor[M](), subject: subject}
		for _, option := range options {
			option.applyToResponder(r)
		}
		t.responders = append(t.responders, r)
	}}
}

// ListenOption adjusts one [Listen].
type ListenOption interface{ applyToListener(*listener) }

// ServeOption adjusts one [Serve].
type ServeOption interface{ applyToResponder(*responder) }

// ReceiveOption adjusts either.
type ReceiveOption interface {
	ListenOption
	ServeOption
}

type (
	listenOption  func(*listener)
	serveOption   func(*responder)
	trustedOption struct{}
)

func (o listenOption) applyToListener(l *listener)  { o(l) }
func (o serveOption) applyToResponder(r *responder) { o(r) }
func (trustedOption) applyToListener(l *listener)   { l.trusted = true }
func (trustedOption) applyToResponder(r *responder) { r.trusted = true }

// Trusted believes the caller and tenant that a message's headers name, so
// whoever may publish to the subject can act as anyone. By default they are
// ignored: every message is anonymous, and all senders share one space of keys.
func Trusted() ReceiveOption { return trustedOption{} }

// Anonymous lets requests without a caller reach an Idempotent handler. Whoever
// then repeats a key gets its stored reply. By default they are refused as Unauthenticated.
func Anonymous() ServeOption {
	return serveOption(func(r *responder) { r.anonymous = true })
}

// Subjects picks some of the stream's subjects, with or without wildcards. The
// default is all of them. A consumer that exists keeps its own as well, so to stop
// listening to a subject, remove it here and then edit the consumer.
func Subjects(subjects ...string) ListenOption {
	return listenOption(func(l *listener) { l.subjects = append(l.subjects, subjects...) })
}

// As makes a listener take only M, so publishers need not name it. A message
// that names another type becomes a dead letter. By default each message must
// name its type, and can reach any handler. What another build of the same
// consumer takes is taken too, and waits for that build's handlers.
func As[M message.Message]() ListenOption {
	return listenOption(func(l *listener) { l.messageType = reflect.TypeFor[M]() })
}

// AckWait is how long the server waits for a silent instance before it gives
// that instance's messages to another. It limits neither handlers nor the store.
// By default a new consumer gets 10 seconds, and one that exists keeps its own.
func AckWait(wait time.Duration) ListenOption {
	return listenOption(func(l *listener) { l.ackWait = wait })
}

// InOrder stores one message at a time across all instances, so that a
// bus.Group keeps its order through NATS, at the cost of a commit for each
// message. By default instances store batches side by side, and one may overtake another.
// The consumer stays so after the option is removed, until it is edited.
func InOrder() ListenOption {
	return listenOption(func(l *listener) { l.inOrder = true })
}

// Existing binds to a pull consumer with explicit acknowledgement that is
// managed elsewhere, and never creates or changes it. By default the listener does both.
// The bus's Start fails if there is no such consumer.
func Existing() ListenOption {
	return listenOption(func(l *listener) { l.existing = true })
}
