package gulonats

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// The reasons for which a message does not leave, beside BODY_TOO_LARGE.
const (
	reasonUnavailable = "BROKER_UNAVAILABLE"
	reasonNoStream    = "NO_STREAM"
	reasonRejected    = "STREAM_REJECTED"
)

// The server's codes that the client has no names for.
const (
	codeStoreFailed     jetstream.ErrorCode = 10077 // as when a stream is full
	codeHeadersTooLarge jetstream.ErrorCode = 10097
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

func (r *relay) deliver(ctx context.Context, envelope message.Envelope) (err error) {
	t := r.transport
	l, err := t.awaitLink(ctx)
	if err != nil {
		return outage(err)
	}
	ctx, span := t.startSpan(ctx, publishing, r.subject, r.subject, &envelope)
	defer func() { span.End(err) }()

	msg := encode(r.subject, envelope)
	msg.Header.Set(jetstream.MsgIDHeader, envelope.ID)
	ack, err := r.publish(ctx, l, msg)
	if err == nil && ack.Duplicate && !r.isStored(ctx, l, ack, envelope.ID) {
		// A stream remembers an ID for longer than it may keep the message. A second copy is safe, and none is not.
		msg.Header.Del(jetstream.MsgIDHeader)
		_, err = r.publish(ctx, l, msg)
	}
	if err != nil {
		return r.judge(ctx, l, err)
	}
	return nil
}

// awaitLink holds a worker through an outage for a while, or the whole backlog would circle through the store.
func (t *Transport) awaitLink(ctx context.Context) (*link, error) {
	l := t.link.Load()
	for began := time.Now(); ; {
		err := l.down()
		if err == nil || l == nil || t.intake.Err() != nil || time.Since(began) > t.options.Timeout || !pause.For(ctx, 50*time.Millisecond) {
			return l, err
		}
	}
}

func (r *relay) publish(ctx context.Context, l *link, msg *nats.Msg) (*jetstream.PubAck, error) {
	ctx, cancel := context.WithTimeout(ctx, r.transport.options.Timeout)
	defer cancel()
	return l.js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
}

// isStored reports whether the stream really holds the message that it calls a duplicate.
func (r *relay) isStored(ctx context.Context, l *link, ack *jetstream.PubAck, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, r.transport.options.Timeout)
	defer cancel()
	stream, err := l.js.Stream(ctx, ack.Stream)
	if err != nil {
		return false
	}
	stored, err := stream.GetMsg(ctx, ack.Sequence)
	return err == nil && stored.Header.Get(headerID) == id
}

// judge tells a fault of the message, which spends attempts, from an outage, which does not.
func (r *relay) judge(ctx context.Context, l *link, err error) error {
	if errors.Is(err, nats.ErrMaxPayload) {
		return handlers.Permanent(tooLarge(l))
	}
	if answer, ok := errors.AsType[*jetstream.APIError](err); ok {
		rejected := &message.Error{Code: message.FailedPrecondition, Reason: reasonRejected, Text: "the stream of " + r.subject + " rejected the message", Cause: err}
		switch {
		case answer.ErrorCode == jetstream.JSErrCodeStreamMessageExceedsMaximum || answer.ErrorCode == codeHeadersTooLarge:
			return handlers.Permanent(rejected)
		case answer.ErrorCode != codeStoreFailed && (answer.Code == http.StatusServiceUnavailable || answer.Code == http.StatusTooManyRequests):
			return outage(err)
		default:
			return rejected
		}
	}
	if l.down() != nil || r.transport.intake.Err() != nil {
		return outage(err)
	}
	if r.transport.streams.covering(r.subject) != "" {
		r.transport.streams.doubt()
		return outage(err)
	}
	// Silence is the same from a stream that is electing a leader and from none at all.
	ctx, cancel := context.WithTimeout(ctx, r.transport.options.Timeout)
	defer cancel()
	if _, lookup := l.js.StreamNameBySubject(ctx, r.subject); errors.Is(lookup, jetstream.ErrStreamNotFound) {
		return &message.Error{Code: message.FailedPrecondition, Reason: reasonNoStream, Text: "no stream covers the subject " + r.subject}
	}
	return outage(err)
}

func outage(cause error) error {
	return handlers.RetryAt(time.Now().Add(retry.Backoff(mendInterval, mendInterval, 1)), unavailable("NATS is unavailable", cause))
}

func unavailable(text string, cause error) *message.Error {
	return &message.Error{Code: message.Unavailable, Reason: reasonUnavailable, RetryAfter: refusal.RetryAfter, Text: text, Cause: cause}
}

func tooLarge(l *link) *message.Error {
	return &message.Error{
		Code: message.ResourceExhausted, Reason: refusal.BodyTooLarge,
		Text: fmt.Sprintf("the message and its headers are larger than the server's limit of %d bytes", l.conn.MaxPayload()),
	}
}
