package broker

import (
	"context"
	"time"

	"github.com/gulobus/gulo/internal/observe"
)

// The most that a [Source] should fetch at once. One message may pass the bytes.
const (
	MaxBatchMessages = 256
	MaxBatchBytes    = 8 << 20
)

// Source is a transport's side of a [Listener], which calls it from one goroutine.
type Source interface {
	// Fetch waits for messages, and returns nil if none come for a while or ctx
	// ends. A batch beside an error is stored too. Fetch is not called again
	// until the batch is settled, and after an error it should mend what it can.
	Fetch(ctx context.Context) (Batch, error)
}

// Batch is what one fetch took from the broker.
type Batch interface {
	// Messages are in the order in which they must be stored.
	Messages() []Message
	// Acknowledge tells the broker that Messages()[from:to] are stored, as all
	// before them are. It may fail in silence, since the inbox drops a redelivery.
	Acknowledge(from, to int)
	// GiveBack returns Messages()[from:] to the broker. It is only called at a stop.
	GiveBack(from int)
	// Hold keeps the broker from giving the batch to another instance, until release is called.
	Hold(ctx context.Context) (release func())
}

// Message is one message as it arrived.
type Message struct {
	Headers *HeaderReader
	Body    []byte
	// Expected is what the listener believes of this message.
	Expected Expectation
	// Destination is its subject, topic or queue.
	Destination string
	// FallbackID keys the inbox if the headers hold no ID. It must be the same on
	// a redelivery, and never that of another message. Where the broker offers nothing of the kind, make it random.
	FallbackID string
	// FallbackGroup and FallbackSentAt stand in for absent headers, if they are set.
	FallbackGroup  string
	FallbackSentAt time.Time
	// Annotate, if set, adds the broker's own attributes to the message's span.
	Annotate func(observe.Span)
}
