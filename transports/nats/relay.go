package gulonats

import (
	"context"
	"errors"
	"net/http"
	"reflect"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
)

// The reasons for which a message does not leave, beside those of every broker.
const (
	reasonNoStream = "NO_STREAM"
	reasonRejected = "STREAM_REJECTED"
)

// The server's codes that the client has no names for.
const (
	codeInvalidStreamConfig jetstream.ErrorCode = 10052
	codeStoreFailed         jetstream.ErrorCode = 10077 // as when a stream is full
	codeHeadersTooLarge     jetstream.ErrorCode = 10097
	codeDuplicateInProcess  jetstream.ErrorCode = 10158 // an earlier copy is still being replicated
)

// relay takes one type's messages from the outbox to a subject.
type relay struct {
	transport *Transport
	subject   string
}

func (t *Transport) addRelay(messageType reflect.Type, subject string) {
	r := &relay{transport: t, subject: subject}
	t.relays = append(t.relays, r)
	t.bus.Route(messageType, port.Relay{Queue: Queue, MaxBytes: t.maxPayload, Deliver: r.deliver})
}

func (t *Transport) maxPayload() int {
	if l := t.link.Load(); l != nil {
		return int(l.conn.MaxPayload())
	}
	return 0
}

func newMsg(subject string, envelope message.Envelope) *nats.Msg {
	return &nats.Msg{Subject: subject, Header: nats.Header(broker.Encode(envelope)), Data: envelope.Body}
}

func (r *relay) deliver(ctx context.Context, envelope message.Envelope) error {
	t := r.transport
	if t.link.Load() != nil {
		t.host.Await(ctx, t.options.Timeout, func() bool { return t.link.Load().down() == nil })
	}
	l := t.link.Load()
	err := l.down()
	if err != nil {
		return outage(err)
	}
	return t.host.Publish(ctx, r.subject, func() error { return r.deliverOn(ctx, l, envelope) })
}

func (r *relay) deliverOn(ctx context.Context, l *link, envelope message.Envelope) (err error) {
	t := r.transport
	ctx, publication := t.host.StartPublication(ctx, r.subject, &envelope)
	defer func() { publication.End(ctx, err) }()

	msg := newMsg(r.subject, envelope)
	release, err := t.budget.Reserve(ctx, broker.Header(msg.Header), msg.Data)
	if err != nil {
		return outage(err)
	}
	defer release()

	msg.Header.Set(jetstream.MsgIDHeader, envelope.ID)
	ack, err := r.publish(ctx, l, msg)
	if err == nil && ack.Duplicate && !isStored(ctx, l, ack, envelope.ID) {
		// A stream remembers an ID for longer than it may keep the message. A second copy is safe, and none is not.
		msg.Header.Del(jetstream.MsgIDHeader)
		_, err = r.publish(ctx, l, msg)
	}
	if err != nil {
		return r.classify(ctx, l, err)
	}
	return nil
}

func (r *relay) publish(ctx context.Context, l *link, msg *nats.Msg) (ack *jetstream.PubAck, err error) {
	err = l.ask(ctx, r.subject, func(ctx context.Context) (err error) {
		ack, err = l.js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
		return err
	})
	return ack, err
}

// isStored reports whether the stream really holds the message that it calls a duplicate.
func isStored(ctx context.Context, l *link, ack *jetstream.PubAck, id string) bool {
	found, err := api[struct{ Message struct{ Hdrs []byte } }](ctx, l, "STREAM.MSG.GET."+ack.Stream, toJSON(settings{"seq": toJSON(ack.Sequence)}))
	if err != nil {
		return false
	}
	header, err := nats.DecodeHeadersMsg(found.Message.Hdrs)
	return err == nil && header.Get(broker.HeaderID) == id
}

// classify tells a fault of the message or its stream, which spends attempts, from an outage, which does not.
func (r *relay) classify(ctx context.Context, l *link, err error) error {
	t := r.transport
	if answer, answered := errors.AsType[*jetstream.APIError](err); answered {
		return r.classifyAnswer(answer)
	}
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return broker.Refused(broker.TooLarge(l.conn.MaxPayload()))
	case errors.Is(err, nats.ErrPermissionViolation):
		return broker.Outage(denied(r.subject, err))
	case l.down() != nil || t.host.Accepting.Err() != nil:
		return outage(err)
	case t.streams.covering(r.subject) != "":
		t.streams.checkSoon()
		return outage(err)
	}
	// Silence is the same from a stream that is electing a leader and from none at all.
	found, lookupErr := api[struct{ Streams []string }](ctx, l, "STREAM.NAMES", toJSON(settings{"subject": toJSON(r.subject)}))
	if lookupErr == nil && len(found.Streams) == 0 {
		return broker.Rejected(&message.Error{Code: message.FailedPrecondition, Reason: reasonNoStream, Text: "no stream covers the subject " + r.subject})
	}
	return outage(err)
}

func (r *relay) classifyAnswer(answer *jetstream.APIError) error {
	rejected := &message.Error{
		Code: message.FailedPrecondition, Reason: reasonRejected, Text: "the stream of " + r.subject + " rejected the message", Cause: answer,
	}
	switch answer.ErrorCode {
	case jetstream.JSErrCodeStreamMessageExceedsMaximum, codeHeadersTooLarge:
		return broker.Refused(rejected)
	case codeStoreFailed:
		return broker.Rejected(rejected)
	case codeDuplicateInProcess:
		return outage(answer)
	}
	if answer.Code == http.StatusServiceUnavailable || answer.Code == http.StatusTooManyRequests {
		return outage(answer)
	}
	return broker.Rejected(rejected)
}

func outage(cause error) error {
	return broker.Outage(broker.Unavailable("NATS is unavailable", cause))
}

func denied(subject string, cause error) *message.Error {
	return broker.Denied("this service lacks a NATS permission that it needs for "+subject, cause)
}
