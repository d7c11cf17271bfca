package queue

import (
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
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
// runs while its message waits. Only the worker's own goroutine calls its methods.
type gate struct {
	queue *Queue
	// What is in hand. Deliveries lower these, and signal freed.
	running, unsettled, bytes atomic.Int64
	freed                     chan struct{}

	// only lists the handlers to fetch for, while the queue may hold messages for others.
	only []string
	// view is what only was made from.
	view *registry.View
	// metForeign is set by a delivery whose handler is not here.
	metForeign atomic.Bool

	// suspectsUntil is set while suspects may be waiting for their turn, and probed after a fetch for one.
	suspectsUntil time.Time
	probed        bool
}

// room returns how many messages and bytes may be taken on. Either may be zero or less.
func (g *gate) room() (messages, bytes int) {
	options := g.queue.Options
	messages = min(options.Concurrency-int(g.running.Load()), unsettledPerSlot*options.Concurrency-int(g.unsettled.Load()))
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
	if view != g.view {
		g.view, g.only = view, nil
		g.metForeign.Store(set.sharesWithOthers(g.queue.Name, view))
	}
	if g.only == nil && g.metForeign.Load() {
		g.only = set.wanted(view)
	}
	return g.only, true
}

// fetched is told what each fetch found.
func (g *gate) fetched(found, suspectsPutBack int) {
	switch {
	case suspectsPutBack > 0:
		g.suspectsUntil = time.Now().Add(suspectsExpected)
	case g.probed && found == 0:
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
