package queue

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/registry"
)

const (
	// unsettledPerSlot lets handlers go on while earlier settlements are written, within a bound.
	unsettledPerSlot = 4
	// maxFetchBytes keeps a fetch of large messages well within the store's timeout.
	maxFetchBytes = 8 << 20
	// suspectsExpected is how long a worker looks out for suspects that it has put back.
	suspectsExpected = 10 * time.Minute
)

// gate decides, before each fetch, whether a worker may fetch and what. A worker
// takes only what it can start at once, so instances share a backlog and no lease
// runs while its message waits. Only the worker's own goroutine calls its methods, but for ended and free.
type gate struct {
	queue *Queue
	// What is in hand. Deliveries lower these, and signal freed.
	running, unsettled, bytes atomic.Int64
	freed                     chan struct{}
	// unbatched counts those among running that need a slot each.
	unbatched atomic.Int64

	throttle throttle
	// reopened ends any wait at the closed gate, and settled one for a slot.
	reopened, settled chan struct{}

	// only lists the handlers to fetch for, while the queue may hold messages for others.
	only []string
	// view and mayJudge are what only was made from.
	view     *registry.View
	mayJudge bool
	// metForeign is set by a delivery whose handler is not here.
	metForeign atomic.Bool

	// suspectsUntil is set while suspects may be waiting for their turn, and probed after a fetch for one.
	suspectsUntil time.Time
	probed        bool
}

func newGate(q *Queue) *gate {
	return &gate{queue: q, freed: make(chan struct{}, 1), reopened: make(chan struct{}, 1), settled: make(chan struct{}, 1)}
}

// closedFor returns how long the worker must not fetch, whatever waits. It is zero or less if the gate is open.
func (g *gate) closedFor() time.Duration {
	held, trying := g.heldFor()
	if trying {
		return untilReopened
	}
	return max(held, time.Until(g.throttle.until))
}

// heldFor returns how long a pause or the breaker will last, and whether the breaker's trial is under way. Any goroutine may call it.
func (g *gate) heldFor() (wait time.Duration, trying bool) {
	if g.paused() {
		return untilReopened, false
	}
	return g.queue.breaker.holdsFor()
}

// paused may be called by any goroutine.
func (g *gate) paused() bool {
	q := g.queue
	return q.stored != nil && g == q.stored.gate && q.set.registry.Load().Paused(q.Name)
}

// await waits at the closed gate.
func (g *gate) await(ctx context.Context, wait time.Duration) {
	if g.queue.adopted { // nothing wakes it
		wait = min(wait, g.queue.Options.PollInterval)
	}
	var slotFreed chan struct{}
	if g.throttle.forSlot {
		slotFreed = g.settled
	}
	select {
	case <-g.reopened:
		g.throttle.until = time.Time{}
	case <-slotFreed:
		g.throttle.until = time.Time{}
	case <-time.After(wait):
	case <-ctx.Done():
	}
}

// limits returns those of the fetch that is about to begin, which will see all that was signaled so far.
func (g *gate) limits() durability.Limits {
	limits := g.queue.Options.limits()
	if g.queue.Options.limited() {
		unsignal(g.reopened)
		unsignal(g.settled)
		limits.Unused = int(g.throttle.unused.Swap(0))
	}
	return limits
}

// ended is told of each delivery that was settled.
func (g *gate) ended(d *delivery, decided decision) {
	options := &g.queue.Options
	// A message that was put back keeps its token spent, or it could be fetched in a spin.
	if options.Rate.Count > 0 && !d.started && decided.kind != port.Retried {
		g.throttle.unused.Add(1)
		signal(g.reopened)
	}
	if options.GlobalConcurrency > 0 {
		signal(g.settled)
	}
}

// room returns how many messages and bytes may be taken on. Either may be zero or less.
func (g *gate) room() (messages, bytes int) {
	options := g.queue.Options
	most := options.Concurrency + g.queue.batchRoom
	messages = min(most-int(g.running.Load()), unsettledPerSlot*most-int(g.unsettled.Load()))
	// Others must not fill the room for batches, where they would wait for a slot while another instance is idle.
	if slots := options.Concurrency - int(g.unbatched.Load()); g.queue.takesUnbatched || slots <= 0 {
		messages = min(messages, slots)
	}
	return messages, options.MaxBytes - int(g.bytes.Load())
}

// next returns the fetch to make from the store, given room for that much.
func (g *gate) next(messages, bytes int) (selection durability.Selection, open bool) {
	set := g.queue.set
	selection = durability.Selection{
		Queue: g.queue.Name, Limit: messages, Lease: set.config.Durability.Lease, MaxBytes: min(bytes, maxFetchBytes),
	}
	selection.Only, open = g.handlers()

	// While suspects wait, fetches pass over them, so that they come to the front. In between, a fetch of one finds the next.
	expected, running := time.Now().Before(g.suspectsUntil), set.suspectRunning.Load()
	g.probed = expected && !running && !g.probed && set.selective != nil
	switch {
	case g.probed:
		selection.Limit = 1
	case expected || running:
		selection.FewerLapses = g.queue.suspectLapses()
	}
	return selection, open
}

// handlers returns those whose messages to fetch, or nil for all. It reports false if there are none.
func (g *gate) handlers() (only []string, some bool) {
	set := g.queue.set
	view := set.registry.Load().View()
	if g.queue.adopted {
		only = set.adoptable(g.queue.Name, view)
		return only, len(only) > 0
	}
	if mayJudge := set.registry.Load().MayJudge(); view != g.view || mayJudge != g.mayJudge {
		g.view, g.mayJudge, g.only = view, mayJudge, nil
		g.metForeign.Store(set.sharesWithOthers(g.queue.Name, view))
	}
	if g.only == nil && g.metForeign.Load() {
		g.only = set.wanted(view, g.mayJudge)
	}
	return g.only, true
}

// fetched is told what each fetch found.
func (g *gate) fetched(fetch durability.LimitedFetch, suspectsPutBack int) {
	g.throttle.note(fetch, g.queue.Options)
	switch {
	case suspectsPutBack > 0:
		g.suspectsUntil = time.Now().Add(suspectsExpected)
	case g.probed && len(fetch.Deliveries) == 0 && g.throttle.until.IsZero():
		g.suspectsUntil = time.Time{}
	}
}

func (g *gate) free(counter *atomic.Int64) {
	counter.Add(-1)
	signal(g.freed)
}

// suspectLapses is how many lost leases make a message a suspect. One is the
// ordinary cost of a killed process, and the last before MaxCrashes must be its own doing.
func (q *Queue) suspectLapses() int { return max(1, min(2, q.Options.MaxCrashes-1)) }
