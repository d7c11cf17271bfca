package work

import (
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
)

// Call is what a handler is asked to do.
type Call struct {
	// Message is nil if the handler receives a stream. It may be a value or a pointer.
	Message message.Message
	// Key is the sender's key, for a call that has no Envelope.
	Key string
	// Envelope may be nil. The handler then gets a new one if it asks.
	Envelope *message.Envelope
	// Stream is set for a streaming handler.
	Stream *handler.Stream
	// Admitted says that the message has been validated and authorized.
	Admitted bool
	// Edge is set if the handler's commit may seal the claim of the route or RPC that leads to it.
	Edge *port.EdgeClaim
	// Delivery is set if the message comes from a queue.
	Delivery *Delivery
}

// Delivery is what a run knows of the queued message that it handles.
type Delivery struct {
	MessageID, Ticket, Group string
	// Sequence is its place in its queue.
	Sequence int64
	// Receipts are settled by the run's commit. A queue in memory gives none.
	Receipts []durability.Receipt
	// Timeout applies unless the handler has one of its own.
	Timeout time.Duration
	// Batching is set if the message is to be handled in a batch.
	Batching *Batching

	metOutage atomic.Bool
	settled   bool
}

// MetOutage reports whether the bus's own store failed the run, or one that it invoked.
func (d *Delivery) MetOutage() bool { return d.metOutage.Load() }

// Settled reports whether the run's commit has removed the message from its queue.
func (d *Delivery) Settled() bool { return d.settled }

// Stage is how far a call got.
type Stage uint8

// The stages, in order.
const (
	Admitting Stage = iota
	Claiming
	Running
)

// Result is what came of a call. Stage is set beside an error too.
type Result struct {
	Reply any
	// Replayed says that Reply is a stored one, and the handler did not run.
	Replayed bool
	// Parked says that a saga has set the message aside, and no step ran.
	Parked bool
	Stage  Stage
}
