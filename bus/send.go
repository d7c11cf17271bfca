package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Send queues a message for its one handler, or for the broker that it is
// routed to, and returns once it is stored. With a handler's context, the
// message leaves only if that handler succeeds, in its transaction if it has one.
//
// After STORE_UNAVAILABLE or a context's error, the message may have been
// stored: give it a [Key] and its handler a policy to make a resend safe.
func (b *Bus) Send(ctx context.Context, msg message.Message, options ...SendOption) error {
	return b.send(ctx, msg, &sending{}, options)
}

// Publish is [Bus.Send] for an event: each subscriber gets a delivery of its
// own, and so does each broker that the event is routed to. An event that has none is dropped.
func (b *Bus) Publish(ctx context.Context, event message.Message, options ...SendOption) error {
	return b.send(ctx, event, &sending{publish: true}, options)
}

// sending is one Send or Publish.
type sending struct {
	publish  bool
	envelope message.Envelope
	at       time.Time
	delay    time.Duration
	ticket   string
	outbox   durability.Outbox
	// occurrence, if set, makes all sendings that share it one.
	occurrence string
}

// parcel is a message on its way to one recipient.
type parcel struct {
	// to is nil for an event that nobody takes.
	to       *binding
	envelope *message.Envelope
	entry    durability.Entry
	inMemory bool
}

func (b *Bus) send(ctx context.Context, msg message.Message, s *sending, options []SendOption) (err error) {
	if err := b.enterFrom(ctx); err != nil {
		return err
	}
	defer b.leave()
	for _, option := range options {
		option.applyToSend(s)
	}
	route, err := b.routeOf(reflect.TypeOf(msg))
	if err != nil {
		return err
	}
	stamp(ctx, &s.envelope, route.name)
	if b.observer.Tracing() {
		var span observe.Span
		ctx, span = b.observer.Start(ctx, "send "+route.name, trace.SpanKindProducer, messaging("send", route.name, s.envelope)...)
		defer func() { span.End(err) }()
	}
	observe.Inject(ctx, &s.envelope)

	parcels, err := b.pack(msg, route, s)
	if err != nil {
		return err
	}
	if s.outbox != nil {
		return b.sendThrough(ctx, s.outbox, parcels)
	}
	sender := b.runIn(ctx)
	for _, p := range parcels {
		if p.inMemory {
			if err := p.to.queue.waitForRoom(ctx, sender); err != nil {
				return err
			}
		}
	}
	for sender != nil {
		err := sender.hold(parcels, nil)
		if err == nil {
			return nil
		}
		// The run has just ended. If it succeeded, the message goes on without it.
		ended := sender
		if sender = b.runIn(ctx); sender == ended {
			return err
		}
	}
	if err := b.enqueue(ctx, storedEntries(parcels)); err != nil {
		return err
	}
	b.dispatched(parcels)
	return nil
}

// pack encodes the message now, so that the sender may go on to change it.
func (b *Bus) pack(msg message.Message, route *route, s *sending) ([]parcel, error) {
	recipients, err := route.recipients(s.publish)
	if err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, message.Errorf(message.InvalidArgument, "%w", err)
	}
	if err := b.encodeBody(msg, route, &s.envelope, recipients); err != nil {
		return nil, err
	}
	encoded, err := s.envelope.MarshalBinary()
	if err != nil {
		return nil, message.Errorf(message.InvalidArgument, "%w", err)
	}
	if len(recipients) == 0 {
		return []parcel{{envelope: &s.envelope}}, nil
	}

	parcels := make([]parcel, len(recipients))
	for i, to := range recipients {
		entry := newEntry(to, s.envelope, encoded)
		entry.At, entry.Delay, entry.Ticket = s.at, s.delay, s.ticket
		switch {
		case s.occurrence != "":
			b.addInboxKey(&entry, s.occurrence)
		case to.relay == nil && len(route.relays) > 0:
			b.addInboxKey(&entry, s.envelope.ID) // the broker may bring this very message back
		}
		mustBeStored := b.store != nil && (entry.InboxKey != nil || s.outbox != nil)
		parcels[i] = parcel{to: to, envelope: &s.envelope, entry: entry, inMemory: to.queue.memory != nil && !mustBeStored}
	}
	return parcels, nil
}

func (s *sending) check() error {
	if err := text.CheckName(s.envelope.Group); s.envelope.Group != "" && err != nil {
		return fmt.Errorf("the group %w", err)
	}
	if err := text.CheckName(s.ticket); s.ticket != "" && err != nil {
		return fmt.Errorf("the ticket %w", err)
	}
	if s.at.Year() > 9999 {
		return fmt.Errorf("the time of delivery is in the year %d, and the limit is 9999", s.at.Year())
	}
	if !s.at.IsZero() && !s.at.After(s.envelope.SentAt) {
		s.at = time.Time{}
	}
	return nil
}

func (b *Bus) encodeBody(msg message.Message, route *route, envelope *message.Envelope, recipients []*binding) (err error) {
	// By pointer, so that methods with either kind of receiver count.
	if msg, err = convert(msg, reflect.PointerTo(valueType(route.messageType))); err != nil {
		return err
	}
	if err := validate(msg); err != nil {
		return err
	}
	if envelope.Body, envelope.ContentType, err = codec.Encode(msg); err != nil {
		return fmt.Errorf("encode %s: %w", route.name, err)
	}
	limit := b.options.MaxMessageBytes
	for _, to := range recipients {
		if to.relay != nil && to.relay.MaxBytes != nil {
			if brokers := to.relay.MaxBytes(); brokers > 0 {
				limit = min(limit, brokers)
			}
		}
	}
	if len(envelope.Body) > limit {
		return refusal.TooLarge(int64(limit))
	}
	return nil
}

func newEntry(to *binding, envelope message.Envelope, encoded []byte) durability.Entry {
	return durability.Entry{
		Queue: to.queue.name, Name: to.name, Handler: to.operation,
		MessageID: envelope.ID, Group: envelope.Group, Envelope: encoded,
	}
}

// addInboxKey makes the store drop the entry if its handler has had one with this id. The key is stored data.
func (b *Bus) addInboxKey(entry *durability.Entry, id string) {
	key := fingerprint.Of([]byte(entry.Handler), []byte(id))
	entry.InboxKey, entry.InboxRetention = key[:], b.options.Durability.InboxRetention
}

func (b *Bus) sendThrough(ctx context.Context, outbox durability.Outbox, parcels []parcel) error {
	if b.store == nil {
		return errors.New("bus.Through needs a bus with a store")
	}
	entries := storedEntries(parcels)
	if len(entries) == 0 {
		return nil
	}
	if err := outbox.Enqueue(ctx, entries); err != nil {
		return err
	}
	// The commit is not ours to see. It is usually near, and polling covers the rest.
	for _, p := range parcels {
		p.to.queue.stored.wakeAfter(50 * time.Millisecond)
	}
	return nil
}

func storedEntries(parcels []parcel) (entries []durability.Entry) {
	for _, p := range parcels {
		if p.to != nil && !p.inMemory {
			entries = append(entries, p.entry)
		}
	}
	return entries
}

// enqueue stores entries, in one write with those of other callers.
func (b *Bus) enqueue(ctx context.Context, entries []durability.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.sends.Waiting() >= b.options.Durability.MaxWaitingCalls {
		return refusal.Unavailable(errors.New("too many sends are waiting for the store"))
	}
	if _, err := b.sends.Do(ctx, entries); err != nil {
		return storeFailure(ctx, err)
	}
	return nil
}

func (b *Bus) writeEntries(ctx context.Context, sends [][]durability.Entry) ([]struct{}, error) {
	entries, start := slices.Concat(sends...), b.observer.Now()
	err := b.store.Enqueue(ctx, entries)
	b.observer.Store(ctx, "enqueue", len(entries), start, err)
	return make([]struct{}, len(sends)), err
}

func entryBytes(entries []durability.Entry) (total int) {
	for _, entry := range entries {
		total += len(entry.Envelope)
	}
	return total
}

// dispatched follows the storing of parcels: it queues those that stay in memory, and wakes the workers.
func (b *Bus) dispatched(parcels []parcel) {
	for _, p := range parcels {
		if p.to == nil {
			b.watchers.tell(port.Event{Kind: port.Unheard, Envelope: *p.envelope})
			continue
		}
		event := port.Event{Kind: port.Queued, Envelope: *p.envelope, Operation: p.to.operation, Ticket: p.entry.Ticket, Due: p.entry.At}
		wait := p.entry.Delay
		if wait > 0 {
			event.Due = time.Now().Add(wait)
		} else if !event.Due.IsZero() {
			wait = time.Until(event.Due)
		}
		b.watchers.tell(event)

		worker := p.to.queue.stored
		if p.inMemory {
			p.to.queue.memory.Add(p.entry)
			worker = p.to.queue.local
		}
		worker.wakeAfter(wait)
	}
}
