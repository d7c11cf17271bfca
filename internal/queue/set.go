// Package queue works a bus's queues. A gate says what a worker may fetch, the
// worker runs each delivery, and [decide] says what becomes of it.
package queue

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/background"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// Config is what a bus gives its queues.
type Config struct {
	// The set fills in Queues itself.
	work.Config
	// Intake takes on stored work. Upkeep serves the work in hand, and so outlasts it.
	Intake, Upkeep *background.Group
	InHand         *background.Tally
	// Retry holds the bus's own rules.
	Retry []retry.Rule
	// Reroute stores a message again, for those that take it now. It reports false if none does.
	Reroute func(context.Context, message.Envelope) (taken bool, err error)
}

// Recipient is a handler, or a relay to a broker, that takes queued messages.
type Recipient struct {
	// MessageName is the wire name of what it takes, and Operation the name under which that is stored for it.
	MessageName, Operation string
	Queue                  *Queue
	// Retry holds its own rules, and then the bus's.
	Retry []retry.Rule
	// Exactly one of Handler and Relay is set.
	Handler *work.Handler
	Relay   func(context.Context, message.Envelope) error
	// OnDead, if set, gets the messages that this one gives up on. IsHook is set on that recipient.
	OnDead *Recipient
	IsHook bool
}

// IsGuarded reports whether it is a handler with a deduplication policy.
func (to *Recipient) IsGuarded() bool { return to.Handler != nil && to.Handler.Guard != nil }

// Set is the queues of one bus. Queues and recipients are added before Start.
type Set struct {
	config     Config
	runner     *work.Runner
	queues     map[string]*Queue
	recipients map[string]*Recipient
	// selective is nil unless the store has the ability.
	selective durability.SelectiveFetcher
	abilities Abilities
	sends     *batch.Batcher[[]durability.Entry, struct{}]
	merges    *batch.Batcher[durability.Receipt, durability.MergeOutcome]
	// records is nil unless the store has the ability.
	records  inspect.Records
	keyNotes *batch.Batcher[inspect.KeyNote, struct{}]
	// mergesChecked is set once the schema is known to take merges.
	mergesChecked atomic.Bool
	// registry holds nil where the store has none.
	registry atomic.Pointer[registry.Registry]

	// suspectRunning is taken by the one message in this process that may be what crashes it.
	suspectRunning atomic.Bool
	listening      atomic.Pointer[error]
	activity       activity
	watchers       watchers
	skipped        skippedTime
}

// NewSet returns a set with no queues.
func NewSet(config Config) *Set {
	s := &Set{queues: map[string]*Queue{}, recipients: map[string]*Recipient{}}
	config.Queues = s
	s.config, s.runner = config, work.NewRunner(config.Config)
	s.selective, _ = ability.FindReplacement[durability.SelectiveFetcher](config.Store)
	s.abilities = findAbilities(config.Store)
	s.sends = batch.New(batch.Config[[]durability.Entry, struct{}]{
		Write: s.writeEntries, Lanes: 2, Timeout: config.Durability.StoreTimeout, Bytes: entryBytes,
	})
	s.merges = batch.New(batch.Config[durability.Receipt, durability.MergeOutcome]{Write: s.writeMerges, Lanes: 1, Timeout: config.Durability.StoreTimeout})
	s.records = inspect.StoreOf(config.Store)
	s.keyNotes = batch.New(batch.Config[inspect.KeyNote, struct{}]{Write: s.writeKeyNotes, Lanes: 1, Timeout: config.Durability.StoreTimeout})
	return s
}

// Runner returns the runner whose sends and cancels come to these queues.
func (s *Set) Runner() *work.Runner { return s.runner }

// Add returns the queue of that name, and makes it if it is new.
func (s *Set) Add(name string, options Options) *Queue {
	if s.queues[name] == nil {
		s.queues[name] = newQueue(s, name, options.withDefaults())
	}
	return s.queues[name]
}

// AddRecipient lets the workers deliver what is stored under its operation, on whichever queue.
func (s *Set) AddRecipient(recipient *Recipient) {
	s.recipients[recipient.Operation] = recipient
	if recipient.takesBatches() {
		recipient.Queue.makeRoomForBatches(recipient.Handler.Batch.Size)
	} else if !recipient.IsHook { // whose messages are too rare to slow every fetch for
		recipient.Queue.takesUnbatched = true
	}
}

// Named returns nil for a queue that was not added.
func (s *Set) Named(name string) *Queue { return s.queues[name] }

// Sorted returns the queues by name.
func (s *Set) Sorted() (queues []*Queue) {
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		queues = append(queues, s.queues[name])
	}
	return queues
}

// Start starts all that this process's own sends need. instances is nil where the store has no registry.
func (s *Set) Start(instances *registry.Registry) {
	s.registry.Store(instances)
	upkeep := s.config.Upkeep
	for _, q := range s.queues {
		if q.local != nil {
			upkeep.Go(q.local.work)
		}
	}
	upkeep.Go(s.reportLevels)
	if s.config.Store != nil {
		s.config.Intake.Go(s.listen)
		upkeep.Go(s.recordActivity)
	}
	if s.records != nil {
		upkeep.Go(s.recordLevels)
	}
}

// TakeOnStoredWork follows Start, once nothing more can fail the bus's start.
func (s *Set) TakeOnStoredWork() {
	intake := s.config.Intake
	for _, q := range s.queues {
		if q.stored != nil {
			intake.Go(q.stored.work)
			s.config.Upkeep.Go(q.stored.leases.Run)
		}
	}
	if s.registry.Load() != nil {
		intake.Go(s.tendLeftovers)
	}
}

// RunScheduled makes every waiting message due now, in the store and in memory.
func (s *Set) RunScheduled(ctx context.Context) (err error) {
	for _, q := range s.queues {
		if q.memory != nil {
			q.memory.RunScheduled()
		}
	}
	if s.config.Store != nil {
		_, err = s.config.Store.RunScheduled(ctx)
	}
	s.WakeAll()
	return err
}

func (s *Set) withStoreTimeout(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.Durability.StoreTimeout)
	defer cancel()
	return call(ctx)
}
