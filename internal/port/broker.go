package port

import (
	"context"
	"reflect"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/message"
)

// Broker is the part of the port that a message broker's transport uses. Routes
// are added before the bus starts, and their problems are reported when it does.
type Broker interface {
	// Route sends messages of a type through the outbox to a relay. Send goes to
	// the relay instead of a local handler. Publish goes to both, and a local
	// subscriber's inbox drops the copy if the broker brings it back.
	Route(msg reflect.Type, relay Relay)
	// RouteInvoke makes Invoke and Execute of a type a remote call.
	RouteInvoke(msg reflect.Type, remote func(context.Context, message.Envelope) (Encoded, error))

	// Handles says why no local handler can take messages of a type, or is nil. It works from Transport.Check on.
	Handles(msg reflect.Type) error
	// Receive stores a delivery for each local handler of each message, unless
	// that handler's inbox has seen it. Once it returns nil the broker can be
	// acknowledged. An unknown or malformed message is stored too, and becomes a
	// dead letter, so an error always means that the store is unavailable.
	Receive(ctx context.Context, messages []Incoming) error
	// Serve invokes the handler of an encoded message, as the envelope's caller.
	Serve(ctx context.Context, envelope message.Envelope) (Encoded, error)
}

// Relay hands stored envelopes to a broker.
type Relay struct {
	// Queue is the durable queue in which they wait, such as "nats".
	Queue string
	// MaxBytes, if set, returns the largest body that the broker takes, or 0 while that is unknown.
	MaxBytes func() int
	// Deliver returns once the broker has the envelope. It is called
	// concurrently, and steers retries as a handler does. While the bus stops it
	// may be called after the transport's Stop, and until Close.
	Deliver func(context.Context, message.Envelope) error
}

// Closer is a Transport that the bus still needs while its queues drain.
type Closer interface {
	// Close comes after Stop, once no worker is left.
	Close(ctx context.Context) error
}

// Encoded is a reply that crosses a network.
type Encoded struct {
	Body        []byte
	ContentType string
	Replayed    bool
}

// Incoming is a message from a broker.
type Incoming struct {
	// Envelope's ID keys the inbox, so it must be the same on every redelivery.
	// For a foreign message, derive it from its place in the stream.
	Envelope message.Envelope
	// Failure, if set, stores the message as a dead letter at once.
	Failure *durability.Failure
}

// EventKind says what happened to a queued message.
type EventKind string

// Queued starts one handler's delivery. Retried may follow any number of times, and one of the others ends it.
const (
	Queued    EventKind = "QUEUED"
	Retried   EventKind = "RETRIED"
	Handled   EventKind = "HANDLED"
	Refused   EventKind = "REFUSED" // a repeat, acknowledged without a run
	Discarded EventKind = "DISCARDED"
	Merged    EventKind = "MERGED" // another message with its Unique or Debounce name runs in its place
	Parked    EventKind = "PARKED" // a saga has set it aside, and will queue it again
	Dead      EventKind = "DEAD"
	Canceled  EventKind = "CANCELED"
	// Unheard is an event published with no subscriber.
	Unheard EventKind = "UNHEARD"
)

// Event is told to watchers once the store has it. What a handler sent is told
// before its own end. A quick worker may tell a delivery's end before its
// Queued. Messages that this bus did not store by itself, such as those of an
// enlisted transaction or a broker, have no Queued.
type Event struct {
	Kind EventKind
	// Envelope is unset for Canceled.
	Envelope message.Envelope
	// Operation is the handler's.
	Operation string
	// Ticket is set for Queued and Canceled.
	Ticket string
	// Due is set for Queued and Retried if the message must wait.
	Due time.Time
	Err error
}
