// Package port is the bus as its transports see it.
package port

import (
	"context"
	"reflect"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// Of returns the port of a *bus.Bus. Package bus sets it, which keeps these methods out of its API.
var Of func(bus any) Bus

// Bus is what a transport may ask of the bus.
type Bus interface {
	Broker

	// Attach gives the bus a transport to check, start and stop. It must come before the bus starts.
	Attach(Transport)
	// Engine is nil while deduplication is off; its Guard method then says so.
	Engine() *dedup.Engine
	Observer() *observe.Observer
	// Store is nil if there is none.
	Store() durability.Store
	// Ready is the cheap part of health: the bus has started, and has not begun to stop.
	Ready() bool
	// Drain is the first part of the bus's Stop: it drops readiness, and stops the
	// transports and the fetching. It does nothing the second time.
	Drain(ctx context.Context) error

	// Target finds the handler that a forward leads to, or says why there is
	// none that fits. A nil reply accepts any handler of the message. Handlers
	// are known from Transport.Check on.
	Target(msg, reply reflect.Type, shape handler.Shape) (Target, error)
	// Enqueuer is a Target that sends or publishes the message instead of
	// handling it. Its reply is the envelope's ID, a string. It admits a message
	// for each of its handlers, and an EdgeClaim commits with the stored message.
	Enqueuer(msg reflect.Type) (Target, error)

	Queues() Queues
	SagaHost() sagas.Host
}

// Queues is how tests watch and drive a bus's queues.
type Queues interface {
	// Watch tells watch what becomes of each queued message, until stop is called.
	Watch(watch func(Event)) (stop func())
	// WakeAll makes every worker look for work now.
	WakeAll()
	// Refresh learns of pauses now.
	Refresh(ctx context.Context) error
	// HeldFor returns how long a pause or a breaker will keep a queue waiting, which may be zero or less.
	HeldFor(queue string) time.Duration
	// Hurry starts the batches that are waiting to fill.
	Hurry()
	// RunScheduled makes every waiting message due now, in the store and in memory.
	RunScheduled(ctx context.Context) error
	// Advance acts as if that much time had passed.
	Advance(ctx context.Context, by time.Duration) error
}

// Transport carries calls or messages to and from a bus, which runs its life.
type Transport interface {
	// Name identifies the transport in health checks and errors, such as "http".
	Name() string
	// Check binds the transport to the handlers, with no I/O, and returns every
	// problem at once. Each names its route or method, and the remedy.
	Check() ([]manifest.Operation, []error)
	// Start opens listeners. It comes after every check and migration, and before any stored message is handled.
	// If it fails it must leave nothing open. ctx bounds only the start.
	Start(ctx context.Context) error
	// Stop stops taking work and lets calls in hand finish. When ctx ends it
	// closes what is left and returns, even if a handler ignores its context.
	// Transports stop at the same time, while handlers still run and can send.
	Stop(ctx context.Context) error
	// Health says why the transport cannot serve, or is nil.
	Health(ctx context.Context) error
}

// Target is the handler behind a route or an RPC.
type Target interface {
	// Operation is the handler's name in claims and in the manifest.
	Operation() string
	// Rules is the handler's policy, with defaults filled in but for Header,
	// which is empty unless the policy names one, so that a transport's default can apply.
	Rules() dedup.Rules
	// NeedsKey reports whether the handler refuses every call whose sender gives no key.
	NeedsKey() bool
	// SealsInTransaction reports whether the handler is transactional, and its commit seals an EdgeClaim.
	SealsInTransaction() bool
	// Describe returns the manifest's entry for a route or an RPC that forwards
	// here and seals. edge is its own guard's rules, and header the one from
	// which it reads the handler's key.
	Describe(kind manifest.Kind, name string, edge dedup.Rules, header string) manifest.Operation

	// Admit validates and authorizes a message. A transport with a guard of its
	// own calls it before the claim, so that it runs on repeats too.
	Admit(ctx context.Context, msg message.Message) error
	// CheckKey returns the refusal that a handler's policy would give the message
	// for its key. A transport asks before it queues a message, while the sender can still be told.
	CheckKey(ctx context.Context, key string, msg message.Message) error
	// Invoke runs the handler under its own policy. It recovers and logs panics.
	// The transport logs other uncoded errors, and answers with message.Public.
	// The error must reach the transport's Guard.Do with its chain intact, since
	// its marks decide what becomes of the claim.
	Invoke(ctx context.Context, call Call) (Reply, error)
}

// Call is one forwarded call. Its caller is the context's.
type Call struct {
	// Message is nil if the handler receives a stream. It may be the handler's type, or a pointer to it.
	Message message.Message
	// Key is for the handler's policy.
	Key string
	// Admitted says that Admit has passed.
	Admitted bool
	// Stream is set for a streaming shape. The bus admits each message as it is
	// received, and fails the call if either end fails or ctx ends.
	Stream *handler.Stream
	// Edge, if set, says that the handler is the whole of the transport's guarded call.
	Edge *EdgeClaim
}

// EdgeClaim lets a handler's commit complete the claim of the route or RPC that leads to it.
type EdgeClaim struct {
	// Operation is the name of the transport's guard. Only the context's
	// innermost claim is sealed, and only if it has this name.
	Operation string
	// Encode returns what the work given to Guard.Do would return for this
	// reply. It is called at most once, before the commit, and only if there is
	// one. If it is nil or fails, the claim completes with no reply.
	Encode func(reply any) ([]byte, error)
}

// Reply is a forwarded call's success.
type Reply struct {
	// Value is the handler's R, or nil for a command.
	Value any
	// Replayed says that the handler's own policy answered.
	Replayed bool
	// Ran says that the handler started. It is set beside an error too.
	Ran bool
}
