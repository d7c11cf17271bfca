package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

type declaredRelay struct {
	messageType reflect.Type
	relay       port.Relay
}

type declaredRemote struct {
	messageType reflect.Type
	call        func(context.Context, message.Envelope) (port.Encoded, error)
}

func (p busPort) Route(msg reflect.Type, relay port.Relay) {
	p.bus.declare("a route", func(d *declarations) { d.relays = append(d.relays, declaredRelay{msg, relay}) })
}

func (p busPort) RouteInvoke(msg reflect.Type, call func(context.Context, message.Envelope) (port.Encoded, error)) {
	p.bus.declare("a route", func(d *declarations) { d.remotes = append(d.remotes, declaredRemote{msg, call}) })
}

func (b *Bus) bindBrokers(found *problems) {
	for _, declared := range b.declared.relays {
		route, err := b.addRoute(declared.messageType)
		if found.add("route of "+declared.messageType.String(), err); err != nil {
			continue
		}
		h := &binding{name: route.name, operation: route.name + ">" + declared.relay.Queue, relay: &declared.relay}
		found.addIf(b.operations[h.operation] != nil, "%s is routed to %s twice", route.name, declared.relay.Queue)
		h.queue, h.Retry = b.addQueue(declared.relay.Queue, found), b.retryRules(nil)
		b.operations[h.operation], route.relays = h, append(route.relays, h)
	}
	for _, declared := range b.declared.remotes {
		route, err := b.addRoute(declared.messageType)
		if found.add("remote route of "+declared.messageType.String(), err); err != nil {
			continue
		}
		found.addIf(route.remote != nil, "%s has two remote routes", route.name)
		route.remote = declared.call
	}
}

func (p busPort) Handles(msg reflect.Type) error {
	route, err := p.bus.routeOf(msg)
	if err == nil && len(route.local()) == 0 {
		return unknownMessage(route.name)
	}
	return err
}

func unknownMessage(name string) error {
	if name == "" {
		return unimplemented("the message does not name its type")
	}
	return unimplemented("no handler takes the message %q", text.Storable(name, text.MaxName))
}

func (p busPort) Receive(ctx context.Context, messages []port.Incoming) error {
	if err := p.bus.enter(); err != nil {
		return err
	}
	defer p.bus.leave()
	return p.bus.receive(ctx, messages)
}

func (b *Bus) receive(ctx context.Context, messages []port.Incoming) error {
	if b.store == nil {
		return errors.New("receiving from a broker needs a store")
	}
	var entries []durability.Entry
	for _, incoming := range messages {
		entries = append(entries, b.entriesFor(incoming)...)
	}
	if err := b.enqueue(ctx, entries); err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Failure == nil {
			b.queues[entry.Queue].stored.wakeAfter(0)
			continue
		}
		b.observer.Log.Warn("a message became a dead letter", "message_id", entry.MessageID, "reason", entry.Failure.Reason, "error", entry.Failure.Error)
		b.observer.Delivery(ctx, entry.Queue, entry.Handler, string(port.Dead))
		b.activity.count(entry.Queue, port.Dead)
	}
	return nil
}

// entriesFor returns a broker's message as one entry for each handler, or as a dead letter.
func (b *Bus) entriesFor(incoming port.Incoming) []durability.Entry {
	envelope, failure := incoming.Envelope, incoming.Failure
	fail := func(reason string, err error) {
		if failure == nil {
			failure = &durability.Failure{Reason: reason, Error: err.Error()}
		}
	}
	encoded, err := envelope.MarshalBinary()
	if err != nil {
		fail(reasonMalformed, err)
		envelope.SentAt, envelope.ExpiresAt = time.Time{}, time.Time{}
		encoded, _ = envelope.MarshalBinary() // only its times can fail
	}
	if len(envelope.Body) > b.options.MaxMessageBytes {
		fail(refusal.BodyTooLarge, refusal.TooLarge(int64(b.options.MaxMessageBytes)))
	}

	var entries []durability.Entry
	if route := b.byName[envelope.Name]; route != nil {
		for _, to := range route.local() {
			entries = append(entries, newEntry(to, envelope, encoded))
		}
	}
	if len(entries) == 0 {
		fail(reasonUnknownMessage, unknownMessage(envelope.Name))
		entries = append(entries, durability.Entry{Queue: b.queueForStrays(), Name: text.Storable(envelope.Name, text.MaxName), Envelope: encoded})
	}
	for i := range entries {
		entry := &entries[i]
		entry.MessageID = text.Storable(envelope.ID, text.MaxName)
		if entry.Group != "" && text.CheckName(entry.Group) != nil {
			entry.Group = fmt.Sprintf("%x", fingerprint.Of([]byte(entry.Group)))
		}
		if failure != nil {
			entry.Failure = new(storable(*failure))
		}
		b.addInboxKey(entry, envelope.ID)
	}
	return entries
}

// queueForStrays names a queue that this bus works, so that a replay of an unknown message finds a worker.
func (b *Bus) queueForStrays() string {
	if queues := b.Manifest().Queues; b.queues[defaultQueue] == nil && len(queues) > 0 {
		return queues[0].Name
	}
	return defaultQueue
}

func (p busPort) Serve(ctx context.Context, envelope message.Envelope) (port.Encoded, error) {
	b := p.bus
	if err := b.enter(); err != nil {
		return port.Encoded{}, err
	}
	defer b.leave()
	route := b.byName[envelope.Name]
	if route == nil || !route.isCommand() {
		return port.Encoded{}, unknownMessage(envelope.Name)
	}
	if len(envelope.Body) > b.options.MaxMessageBytes {
		return port.Encoded{}, refusal.TooLarge(int64(b.options.MaxMessageBytes))
	}
	h := route.byShape[handler.Unary]
	msg, err := codec.New(h.Message, envelope.Body, envelope.ContentType)
	if err != nil {
		return port.Encoded{}, message.Errorf(message.InvalidArgument, "the body is not a valid %s: %w", h.name, err)
	}
	r := &run{handler: h, msg: msg, envelope: &envelope}
	if err := b.dispatch(message.WithCaller(ctx, envelope.Caller), r); err != nil {
		return port.Encoded{}, err
	}
	reply := port.Encoded{Replayed: r.replayed}
	if h.Reply != nil {
		if reply.Body, reply.ContentType, err = codec.Encode(r.reply); err != nil {
			return port.Encoded{}, fmt.Errorf("encode the reply of %s: %w", h.name, err)
		}
	}
	return reply, nil
}

func (b *Bus) invokeRemote(ctx context.Context, r *run, route *route, want reflect.Type) error {
	stamp(ctx, r.fullEnvelope(), route.name)
	observe.Inject(ctx, r.envelope)
	if err := b.encodeBody(r.msg, route, r.envelope, nil); err != nil {
		return err
	}
	reply, err := route.remote(ctx, *r.envelope)
	if err != nil {
		return err
	}
	if r.replayed = reply.Replayed; want != nil {
		if r.reply, err = codec.New(want, reply.Body, reply.ContentType); err != nil {
			return fmt.Errorf("%s succeeded, but its reply is not a %s: %w", route.name, want, err)
		}
	}
	return nil
}
