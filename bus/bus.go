// Package bus routes messages to handlers.
//
// [Invoke] and [Bus.Execute] run a handler now, in the caller's goroutine.
// [Bus.Send] and [Bus.Publish] queue a message for one handler or for every
// subscriber. Transports forward to the same handlers, and the bus starts and
// stops them with itself.
package bus

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// Bus takes messages to their handlers. Make one with [New], register handlers
// and make transports, and then call [Bus.Start]. It is safe for concurrent use.
type Bus struct {
	options  Options
	observer *observe.Observer
	// claimStore is nil while deduplication is off.
	claimStore   dedup.Store
	deduplicator *durability.Deduplicator

	life   *lifecycle
	routes *routes
	queues *queue.Set
	runner *work.Runner
	sender *sender
	inbox  *inbox
	sagas  *sagaHost

	// setup guards what is declared before Start.
	setup    sync.Mutex
	declared declarations

	// Start fills these in, and nothing changes them afterwards.
	schedules []recurring
	manifest  atomic.Pointer[manifest.Manifest]
}

// declarations is what users and transports have told a bus that has not started.
type declarations struct {
	handlers   []handlers.Handler
	transports []port.Transport
	relays     []declaredRelay
	remotes    []declaredRemote
}

// New returns an empty bus, which handlers' constructors may already depend on.
// Problems with the options are reported by [Bus.Start], with all others.
func New(options Options) *Bus {
	options = options.withDefaults()
	b := &Bus{
		options: options, observer: observe.New(options.Telemetry), claimStore: options.claimStore(),
		life: newLifecycle(), routes: newRoutes(),
	}
	b.deduplicator = durability.NewDeduplicator(b.claimStore, options.Durability, options.Telemetry)
	b.sagas = &sagaHost{bus: b, store: sagas.StoreOf(options.Store)}
	b.queues = queue.NewSet(queue.Config{
		Config: work.Config{
			Store:         options.Store,
			ClaimsInStore: options.Store != nil && b.claimStore != nil && (options.ClaimStore == nil || ability.SameStore(options.Store, b.claimStore)),
			Durability:    options.Durability, Observer: b.observer, Patience: b.life.patience, SagaHost: b.sagas,
		},
		Intake: b.life.intake, Upkeep: b.life.upkeep, InHand: &b.life.inHand, Retry: options.retryRules(nil),
		Reroute: func(ctx context.Context, envelope message.Envelope) (bool, error) {
			return b.inbox.reroute(ctx, envelope)
		},
	})
	b.runner = b.queues.Runner()
	b.sender = &sender{options: &b.options, observer: b.observer, life: b.life, routes: b.routes, queues: b.queues}
	b.inbox = &inbox{options: &b.options, routes: b.routes, queues: b.queues}
	return b
}

// Register adds handlers. It panics once the bus has been started. Problems
// with them, such as two for one command, are reported by [Bus.Start].
func (b *Bus) Register(handlers ...handlers.Handler) {
	b.declare("a handler", func(d *declarations) { d.handlers = append(d.handlers, handlers...) })
}

func (b *Bus) declare(what string, add func(*declarations)) {
	b.setup.Lock()
	defer b.setup.Unlock()
	if b.life.current() != phaseNew {
		panic("gulo: " + what + " was added to a bus that has been started")
	}
	add(&b.declared)
}

// Manifest lists every handler, route, RPC and subject, with its policy and its
// guarantee. It is empty until the bus has started. Do not change its slices.
func (b *Bus) Manifest() manifest.Manifest {
	fixed := b.manifest.Load()
	if fixed == nil {
		return manifest.Manifest{}
	}
	m := *fixed
	m.Queues = []manifest.Queue{}
	for _, q := range b.queues.Sorted() {
		m.Queues = append(m.Queues, q.Describe())
	}
	return m
}

// Engine returns the bus's claim engine, for guarding a router or a gRPC server
// of the user's own beside it. It is nil while deduplication is off.
func (b *Bus) Engine() *dedup.Engine { return b.deduplicator.Engine() }
