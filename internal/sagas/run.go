package sagas

import (
	"context"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/message"
)

// Run is a step's run, as its context holds it.
type Run interface {
	Host() Host
	// Queued returns the message that the run took from a queue, and false if it was invoked.
	Queued() (Delivery, bool)
	// TakeTurn waits for the turn, and returns it Taken or Missing. From then on, the commands that the run sends are the instance's.
	TakeTurn(ctx context.Context, ask Ask) (Turn, error)
	// SentCommands names those commands.
	SentCommands() []string
	// EndTurn adds a change, and the messages that go with it, to the run's commit.
	EndTurn(ctx context.Context, change *Change, entries []durability.Entry) error
}

// Delivery is what a step must know of a queued message.
type Delivery struct {
	Sequence                 int64
	MessageID, Ticket, Group string
}

// Host is the bus, as a saga needs it.
type Host interface {
	Observer() *observe.Observer
	Sagas() Store
	Store() durability.Store
	// AskStore calls the store within its time limit, and words an error as an outage.
	AskStore(ctx context.Context, call func(context.Context) error) error

	// Envelop returns the envelope that a send would make of a message.
	Envelop(ctx context.Context, msg message.Message) (message.Envelope, error)
	// Address returns the entries that a send would store. Each option is a bus.SendOption.
	Address(ctx context.Context, command message.Message, options []any) ([]durability.Entry, error)
	// Handles reports whether this instance or another that is live has a handler.
	Handles(operation string) bool
}
