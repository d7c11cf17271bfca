package queue

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gulobus/gulo/internal/memqueue"
	"github.com/gulobus/gulo/internal/refusal"
)

// Options has the fields of bus.QueueOptions, which documents them.
type Options struct {
	Concurrency    int
	HandlerTimeout time.Duration
	PollInterval   time.Duration
	MaxCrashes     int
	SendOnly       bool
	InMemory       bool
	Capacity       int
	MaxBytes       int

	Rate              Rate
	GlobalConcurrency int
	Breaker           Breaker
}

func (o Options) withDefaults() Options {
	o.Concurrency = cmp.Or(o.Concurrency, 100)
	o.HandlerTimeout = cmp.Or(o.HandlerTimeout, time.Minute)
	o.PollInterval = cmp.Or(o.PollInterval, 500*time.Millisecond)
	o.MaxCrashes = cmp.Or(o.MaxCrashes, 5)
	o.Capacity = cmp.Or(o.Capacity, 10_000)
	o.MaxBytes = cmp.Or(o.MaxBytes, 64<<20)
	return o
}

// Queue is a name under which messages wait, in the store or in memory.
//
// A queue in memory beside a store works both. Some messages must be stored all
// the same: a broker's, a schedule's, a group's, an enlisted transaction's and replayed dead letters.
type Queue struct {
	Name    string
	Options Options

	set    *Set
	memory *memqueue.Queue
	// adopted says that the bus works this queue only for what a deploy has left on it.
	adopted bool
	// stored and local work the store and the memory. Either may be nil.
	stored, local *worker
	// slots keeps the concurrency limit where the gate cannot: between two workers, and for batches.
	slots chan struct{}
	// batchRoom is how many messages beyond that limit may be in hand, to fill batches.
	batchRoom int
	// takesUnbatched says that any fetch may bring messages that need a slot each.
	takesUnbatched bool
	hurry          hurry
	breaker        *breaker
}

func newQueue(s *Set, name string, options Options) *Queue {
	q := &Queue{set: s, Name: name, Options: options}
	if options.Breaker.Failures > 0 {
		q.breaker = &breaker{queue: q}
	}
	if s.config.Store != nil && !options.SendOnly {
		q.stored = newStoreWorker(q)
	}
	if s.config.Store == nil || options.InMemory {
		q.memory = memqueue.New()
		q.local = newWorker(q, memorySource{q})
	}
	if q.stored != nil && q.local != nil {
		q.slots = make(chan struct{}, max(options.Concurrency, 1))
	}
	return q
}

// InMemory reports whether sent messages stay in this process.
func (q *Queue) InMemory() bool { return q.memory != nil }

// WaitForRoom is a queue in memory's back-pressure.
func (q *Queue) WaitForRoom(ctx context.Context) error {
	config, runner := q.set.config, q.set.runner
	stopped, capacity := config.Patience.Done(), q.Options.Capacity
	inRun, inDelivery := runner.Within(ctx)
	if !inRun {
		if q.memory.WaitForRoom(ctx, stopped, capacity) {
			return nil
		}
		return cmp.Or[error](ctx.Err(), refusal.NotRunning())
	}
	// A handler may hold what the queue's workers need: a slot, or a lock. So it
	// waits only for a while, and a worker may overfill the queue rather than wait for itself.
	if inDelivery {
		capacity *= 2
	}
	limited, cancel := context.WithTimeout(ctx, config.Durability.StoreTimeout)
	defer cancel()
	if q.memory.WaitForRoom(limited, stopped, capacity) {
		return nil
	}
	return runner.StoreFailure(ctx, fmt.Errorf("queue %q is full", q.Name))
}

// drainHorizon is how soon a message in memory must be due for a stop to wait for it.
const drainHorizon = 2 * time.Second

// Drained reports whether no message in memory is running or about to. A stop does not wait for an open breaker.
func (s *Set) Drained() bool {
	for _, q := range s.queues {
		if q.memory != nil && q.memory.BusyWithin(drainHorizon) && (!q.breaker.isOpen() || q.local.gate.unsettled.Load() > 0) {
			return false
		}
	}
	return true
}

// WarnOfDropped logs the messages that a stop has left in memory.
func (s *Set) WarnOfDropped() {
	for _, q := range s.queues {
		if q.memory != nil && q.memory.Len() > 0 {
			s.config.Observer.Log.Warn("messages in memory were dropped at the stop", "queue", q.Name, "messages", q.memory.Len())
		}
	}
}
