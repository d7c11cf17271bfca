package message

import (
	"context"
	"time"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/codec"
)

// Envelope is a message on its way: the encoded body and all that travels with it.
// The bus makes envelopes. A handler reads its own with [EnvelopeFrom], and a
// store or transport carries one whole.
type Envelope struct {
	// ID is unique to one Send or Publish, and the same on every redelivery.
	ID string
	// Name is the message's wire name.
	Name string
	// ContentType is "application/json" or "application/protobuf". Empty means JSON.
	ContentType string
	// Body is the encoded message.
	Body []byte
	// Key is the sender's deduplication key, if it gave one.
	Key string
	// Caller is the sender, or the caller of the handler that sent the message.
	Caller Caller
	// CorrelationID is shared by everything that one first message led to.
	CorrelationID string
	// CausationID is the ID of the message whose handler sent this one.
	CausationID string
	// Group, if set, orders the message among those of its queue with the same group.
	Group string
	// TraceParent and TraceState are the sender's W3C trace context.
	TraceParent, TraceState string
	// Baggage is the sender's W3C baggage, as its header has it.
	Baggage string
	// Headers are the sender's own, with names in lower case.
	Headers map[string]string
	// SentAt is when the message was sent, by the sender's clock.
	SentAt time.Time
	// ExpiresAt, if set, is when the message stops being worth handling.
	ExpiresAt time.Time
}

// Decode reads the body into the message that into points to. A protobuf
// message is also read from its JSON form. Unknown fields are no error, but an
// unknown content type is, and so is a body that does not fit. In an interface,
// a number that a float64 would round becomes a json.Number.
func (e Envelope) Decode(into Message) error {
	return codec.Decode(e.Body, e.ContentType, into)
}

// EnvelopeFrom returns the envelope of the message being handled, and false
// outside a handler. An invoked message is never encoded, so its Body is nil.
func EnvelopeFrom(ctx context.Context) (Envelope, bool) {
	handling, ok := ctx.Value(ambient.HandlingKey{}).(interface{ Envelope() Envelope })
	if !ok {
		return Envelope{}, false
	}
	return handling.Envelope(), true
}
