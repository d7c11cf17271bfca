package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// sender turns a message into one entry for each of its recipients.
type sender struct {
	options  *Options
	observer *observe.Observer
	life     *lifecycle
	routes   *routes
	queues   *queue.Set
}

// sending is one Send or Publish.
type sending struct {
	publish  bool
	envelope message.Envelope
	at       time.Time
	delay    time.Duration
	ticket   string
	outbox   durability.Outbox
	merge    merging
	// occurrence, if set, makes all sendings that share it one.
	occurrence string
	// sagaTicket is set for a command that a saga's instance will wait for.
	sagaTicket string
}

func (from *sender) send(ctx context.Context, msg message.Message, s *sending, options []SendOption) (err error) {
	if err := from.life.enterFrom(ctx); err != nil {
		return err
	}
	defer from.life.leave()
	for _, option := range options {
		option.applyToSend(s)
	}
	route, err := from.routes.of(reflect.TypeOf(msg))
	if err != nil {
		return err
	}
	work.Stamp(ctx, &s.envelope, route.name)
	if from.observer.Tracing() {
		var span observe.Span
		ctx, span = from.observer.Start(ctx, "send "+route.name, trace.SpanKindProducer, observe.Messaging("send", route.name, s.envelope)...)
		defer func() { span.End(err) }()
	}
	observe.Inject(ctx, &s.envelope)

	if !s.publish && s.outbox == nil {
		s.sagaTicket = from.queues.Runner().CommandTicket(ctx)
	}
	if s.merge != (merging{}) {
		err = from.prepareMerge(ctx, s)
		if err != nil {
			return err
		}
	}
	sends, err := from.address(msg, route, s)
	if err != nil {
		return err
	}
	if s.outbox != nil {
		return from.sendThrough(ctx, s.outbox, work.StoredEntries(sends))
	}
	for _, send := range sends {
		if !send.InMemory {
			continue
		}
		if err := from.queues.Named(send.Entry.Queue).WaitForRoom(ctx); err != nil {
			return err
		}
	}
	return from.queues.Runner().Send(ctx, sends)
}

// address encodes the message now, so that the caller may go on to change it.
func (from *sender) address(msg message.Message, route *route, s *sending) ([]work.Send, error) {
	local, err := route.recipients(s.publish)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.check(), s.merge.checkRecipients(local)); err != nil {
		return nil, message.Errorf(message.InvalidArgument, "%w", err)
	}
	if err := encodeBody(msg, route, &s.envelope, from.sizeLimit(local)); err != nil {
		return nil, err
	}
	encoded, err := s.envelope.MarshalBinary()
	if err != nil {
		return nil, message.Errorf(message.InvalidArgument, "%w", err)
	}

	entryFor := func(queue, operation string, relay bool) durability.Entry {
		entry := newEntry(queue, operation, s.envelope, encoded)
		entry.At, entry.Delay, entry.Ticket = s.at, s.delay, cmp.Or(s.sagaTicket, s.ticket)
		entry.Merge = s.merge.forEntry(&entry, s.envelope.Caller.Tenant)
		switch {
		case s.occurrence != "":
			addInboxKey(&entry, s.occurrence, from.options)
		case !relay && len(route.relays) > 0:
			addInboxKey(&entry, s.envelope.ID, from.options) // the broker may bring this very message back
		}
		return entry
	}
	sends := make([]work.Send, 0, max(len(local), 1))
	for _, to := range local {
		entry := entryFor(to.Queue.Name, to.Operation, to.Relay != nil)
		// Some of a group's messages may have to be stored, and only one place can keep their order.
		mustBeStored := from.options.Store != nil && (entry.InboxKey != nil || s.outbox != nil || entry.Group != "" || entry.Merge != nil || s.sagaTicket != "")
		sends = append(sends, work.Send{Envelope: &s.envelope, Entry: entry, InMemory: to.Queue.InMemory() && !mustBeStored})
	}
	if s.publish {
		for _, to := range slices.DeleteFunc(from.routes.elsewhere(route.name), func(h registry.Handler) bool { return !h.Event }) {
			sends = append(sends, work.Send{Envelope: &s.envelope, Entry: entryFor(to.Queue, to.Operation, false)})
		}
	}
	if len(sends) == 0 {
		sends = append(sends, work.Send{Envelope: &s.envelope})
	}
	return sends, nil
}

func (s *sending) check() error {
	if err := text.CheckName(s.envelope.Group); s.envelope.Group != "" && err != nil {
		return fmt.Errorf("the group %w", err)
	}
	if err := text.CheckName(s.ticket); s.ticket != "" && err != nil {
		return fmt.Errorf("the ticket %w", err)
	}
	if s.sagaTicket != "" && (s.ticket != "" || s.merge != merging{}) {
		return errors.New("a saga's command cannot have bus.Ticket, bus.Unique or bus.Debounce, since its instance waits for it: set a timer, or publish an event")
	}
	if s.at.Year() > 9999 {
		return fmt.Errorf("the time of delivery is in the year %d, and the limit is 9999", s.at.Year())
	}
	if !s.at.IsZero() && !s.at.After(s.envelope.SentAt) {
		s.at = time.Time{}
	}
	return nil
}

// sizeLimit returns the largest body that the bus and the recipients' brokers take.
func (from *sender) sizeLimit(recipients []*binding) int {
	limit := from.options.MaxMessageBytes
	for _, to := range recipients {
		if to.brokerLimit == nil {
			continue
		}
		if brokers := to.brokerLimit(); brokers > 0 {
			limit = min(limit, brokers)
		}
	}
	return limit
}

func encodeBody(msg message.Message, route *route, envelope *message.Envelope, limit int) error {
	// By pointer, so that methods with either kind of receiver count.
	msg, err := work.Convert(msg, reflect.PointerTo(valueType(route.messageType)))
	if err != nil {
		return err
	}
	if err := work.Validate(msg); err != nil {
		return err
	}
	envelope.Body, envelope.ContentType, err = codec.Encode(msg)
	if err != nil {
		return fmt.Errorf("encode %s: %w", route.name, err)
	}
	if len(envelope.Body) > limit {
		return refusal.TooLarge(int64(limit))
	}
	return nil
}

func (from *sender) sendThrough(ctx context.Context, outbox durability.Outbox, entries []durability.Entry) error {
	if from.options.Store == nil {
		return errors.New("bus.Through needs a bus with a store")
	}
	if len(entries) == 0 {
		return nil
	}
	if err := outbox.Enqueue(ctx, entries); err != nil {
		return err
	}
	// The commit is not ours to see. It is usually near, and polling covers the rest.
	for _, entry := range entries {
		from.queues.WakeAfter(entry.Queue, 50*time.Millisecond)
	}
	return nil
}
