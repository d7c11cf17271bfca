package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/registry"
)

const (
	longestTendingInterval = 30 * time.Second
	judgedAtOnce           = 200
)

// tendLeftovers looks now and then for what a deploy has left behind: messages on
// a queue where nobody works for their handler, and those whose handler is gone.
func (s *Set) tendLeftovers(ctx context.Context) {
	instances := s.registry.Load()
	adopted := map[string]context.CancelFunc{}
	var workers sync.WaitGroup
	defer workers.Wait()
	for pause.For(ctx, min(s.config.Durability.HandlerGrace/4, longestTendingInterval)) {
		if !instances.MayJudge() {
			continue
		}
		names, err := s.busyQueues(ctx)
		if err != nil {
			s.config.Observer.Log.Debug("the store's queues could not be listed", "error", err)
			continue
		}
		for name, stop := range adopted {
			if !slices.Contains(names, name) {
				stop()
				delete(adopted, name)
			}
		}
		for _, name := range names {
			if s.queues[name] == nil && adopted[name] == nil && len(s.adoptable(name, instances.View())) > 0 {
				working, stop := context.WithCancel(ctx)
				adopted[name] = stop
				workers.Go(func() { s.adopt(working, name) })
			}
			if instances.IsJudge() && !instances.Paused(name) {
				s.judgeQueue(ctx, name)
			}
		}
	}
}

// busyQueues names at least those queues in the store that have a message which is due.
func (s *Set) busyQueues(ctx context.Context) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.config.Durability.StoreTimeout)
	defer cancel()
	if lister, ok := ability.Find[durability.QueueLister](s.config.Store); ok {
		return lister.QueueNames(ctx)
	}
	all, err := s.config.Store.QueueStats(ctx)
	for _, stats := range all {
		if stats.Ready+stats.Running > 0 {
			names = append(names, stats.Queue)
		}
	}
	return names, err
}

// adoptable lists the handlers that work here, and that nobody has worked for on a queue within the grace.
func (s *Set) adoptable(queue string, view *registry.View) []string {
	operations := slices.DeleteFunc(view.Stranded(queue), func(operation string) bool {
		to := s.recipients[operation]
		return to == nil || to.Queue.Options.SendOnly
	})
	if len(operations) > 0 && !view.Worked(queue) {
		operations = append(operations, "")
	}
	return operations
}

// adopt works a queue that this bus does not name, at the limits that it last had, until ctx ends.
func (s *Set) adopt(ctx context.Context, name string) {
	q := newQueue(s, name, optionsOf(s.registry.Load().Queue(name)))
	if q.Options.limited() && s.abilities.Limits == nil {
		s.config.Observer.Log.Warn("a queue that nobody works is left alone, since this instance's store cannot keep its limits", "queue", name)
		return
	}
	q.adopted = true
	renewing, stopRenewing := context.WithCancel(s.config.Upkeep.Context())
	s.config.Upkeep.Go(func(context.Context) { q.stored.leases.Run(renewing) })
	q.stored.work(ctx)
	s.config.Upkeep.Go(func(upkeep context.Context) {
		defer stopRenewing()
		for q.stored.gate.unsettled.Load() > 0 && pause.For(upkeep, 50*time.Millisecond) {
		}
	})
}

// judgeQueue ends the wait of a queue's messages whose handlers are gone, or were never seen.
func (s *Set) judgeQueue(ctx context.Context, name string) {
	view := s.registry.Load().View()
	from := newQueue(s, name, Options{}.withDefaults()).stored
	selection := durability.Selection{Queue: name, Limit: judgedAtOnce, Lease: s.config.Durability.Lease, MaxBytes: maxFetchBytes}
	if s.selective == nil {
		if !view.Worked(name) && len(s.adoptable(name, view)) == 0 {
			s.judgeSelected(ctx, from, selection) // a queue's own workers judge whatever they fetch
		}
		return
	}
	gone, neverSeen := selection, selection
	gone.Only = view.Operations(registry.Absent, registry.Retired)
	if len(gone.Only) > 0 {
		s.judgeSelected(ctx, from, gone)
	}
	neverSeen.Except = append(view.Operations(registry.Live, registry.Absent, registry.Retired), "")
	neverSeen.OverdueBy = s.config.Durability.HandlerGrace
	s.judgeSelected(ctx, from, neverSeen)
}

// judgeSelected runs no handler, and stops at a fetch in which something had to be put back.
func (s *Set) judgeSelected(ctx context.Context, from *worker, selection durability.Selection) {
	for progress := true; progress && ctx.Err() == nil; {
		fetch, err := from.source.fetch(selection, durability.Limits{})
		if err != nil {
			return
		}
		fetched := fetch.Deliveries
		if len(fetched) > 0 {
			// An instance that has their handler may have started a moment ago.
			err = s.registry.Load().Refresh(ctx)
		}
		progress = fetch.More || len(fetched) == selection.Limit ||
			slices.ContainsFunc(fetched, func(d durability.Delivery) bool { return d.Group != "" }) // the next of its group follows
		var settling sync.WaitGroup
		for _, leased := range fetched {
			d := &delivery{Delivery: leased, worker: from, ctx: s.config.Patience}
			_ = d.envelope.UnmarshalBinary(d.Envelope) // only for its age
			decided := d.judge(s.registry.Load())
			if err != nil {
				decided = putBack(d.Attempts, time.Second, err)
			}
			progress = progress && decided.kind != port.Retried
			settling.Go(func() { d.settle(decided) })
		}
		settling.Wait()
	}
}
