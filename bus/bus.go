// Package bus routes messages to handlers.
//
// [Invoke] and [Bus.Execute] run a handler now, in the caller's goroutine.
// [Bus.Send] and [Bus.Publish] queue a message for one handler or for every
// subscriber. Transports forward to the same handlers, and the bus starts and
// stops them with itself.
package bus

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
)

// Bus is safe for concurrent use. Register handlers and make transports first, then Start it.
type Bus struct {
	options  Options
	observer *observe.Observer
	store    durability.Store
	// claimStore is nil while deduplication is off.
	claimStore dedup.Store
	// sharesStore says that claims are in store, so that a handler's transaction can complete them.
	sharesStore  bool
	deduplicator *durability.Deduplicator
	sends        *batch.Batcher[[]durability.Entry, struct{}]

	// setup guards what is declared before Start.
	setup    sync.Mutex
	declared declarations

	// Start fills these in, and nothing changes them afterwards.
	byType     map[reflect.Type]*route
	byName     map[string]*route
	operations map[string]*binding
	queues     map[string]*queue
	recurring  []recurring
	manifest   atomic.Pointer[manifest.Manifest]

	// transition is held by Start and Stop.
	transition sync.Mutex
	phase      atomic.Int32
	// begun and finished count calls and deliveries. When they are equal, nothing is in hand.
	begun, finished atomic.Int64
	// handling is the root of queued handlers' contexts, and ends when a stop runs out of patience.
	handling      context.Context
	abortHandling context.CancelCauseFunc
	// intake takes on stored work. upkeep serves the work in hand, and so outlasts it.
	intake, upkeep *crew
	started        []port.Transport

	listening atomic.Pointer[error]
	activity  activity
	watchers  watchers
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
	b := &Bus{options: options, store: options.Store, observer: observe.New(options.Telemetry), intake: newCrew(), upkeep: newCrew()}
	if options.Durability.EnableMessageDeduplication {
		if b.claimStore = options.ClaimStore; b.claimStore == nil && b.store != nil {
			b.claimStore = b.store
		}
	}
	b.sharesStore = b.store != nil && b.claimStore != nil &&
		(options.ClaimStore == nil || (reflect.ValueOf(b.store).Comparable() && b.claimStore == dedup.Store(b.store)))
	b.deduplicator = durability.NewDeduplicator(b.claimStore, options.Durability, options.Telemetry)
	b.handling, b.abortHandling = context.WithCancelCause(context.Background())
	b.sends = batch.New(batch.Config[[]durability.Entry, struct{}]{
		Write:   b.writeEntries,
		Lanes:   2,
		Timeout: options.Durability.StoreTimeout,
		Bytes:   entryBytes,
	})
	return b
}

// Register adds handlers. It panics once the bus has been started.
func (b *Bus) Register(handlers ...handlers.Handler) {
	b.declare("a handler", func(d *declarations) { d.handlers = append(d.handlers, handlers...) })
}

func (b *Bus) declare(what string, add func(*declarations)) {
	b.setup.Lock()
	defer b.setup.Unlock()
	if b.phase.Load() != phaseNew {
		panic("gulo: " + what + " was added to a bus that has been started")
	}
	add(&b.declared)
}

// Manifest lists every handler, route, RPC and subject, with its policy and its
// guarantee. It is empty until the bus has started. Do not change its slices.
func (b *Bus) Manifest() manifest.Manifest {
	if m := b.manifest.Load(); m != nil {
		return *m
	}
	return manifest.Manifest{}
}

// Engine returns the bus's claim engine, for guarding a router or a gRPC server
// of the user's own beside it. It is nil while deduplication is off.
func (b *Bus) Engine() *dedup.Engine { return b.deduplicator.Engine() }

// crew is background goroutines that stop together. They never inherit the context of Start, which soon ends.
type crew struct {
	ctx     context.Context
	dismiss context.CancelFunc
	working sync.WaitGroup
}

func newCrew() *crew {
	c := &crew{}
	c.ctx, c.dismiss = context.WithCancel(context.Background())
	return c
}

func (c *crew) start(work func(context.Context)) {
	c.working.Go(func() { work(c.ctx) })
}

// wait returns when every goroutine has, or ctx ends.
func (c *crew) wait(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		c.working.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
