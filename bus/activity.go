package bus

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
)

const activityInterval = 10 * time.Second

// activity counts deliveries for the console's charts, between writes to the store.
type activity struct {
	mu     sync.Mutex
	counts map[string]durability.Activity
}

func (a *activity) count(queue string, kind port.EventKind) {
	a.mu.Lock()
	defer a.mu.Unlock()
	counts := a.counts[queue]
	switch counts.Queue = queue; kind {
	case port.Retried:
		counts.Retried++
	case port.Dead:
		counts.Dead++
	default:
		counts.Handled++
	}
	if a.counts == nil {
		a.counts = map[string]durability.Activity{}
	}
	a.counts[queue] = counts
}

func (a *activity) take() []durability.Activity {
	a.mu.Lock()
	defer a.mu.Unlock()
	counts := slices.Collect(maps.Values(a.counts))
	clear(a.counts)
	return counts
}

// recordActivity writes once more when ctx ends. Counts that the store does not take are dropped.
func (b *Bus) recordActivity(ctx context.Context) {
	for more := true; more; {
		more = pause.For(ctx, activityInterval)
		if counts := b.activity.take(); len(counts) > 0 {
			limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			_ = b.store.AddActivity(limited, counts)
			cancel()
		}
	}
}

// reportQueues offers the queues' depth and age as metrics, until ctx ends.
func (b *Bus) reportQueues(ctx context.Context) {
	defer b.observer.WatchQueues(b.queueLevels)()
	<-ctx.Done()
}

func (b *Bus) queueLevels(ctx context.Context) (levels []observe.QueueLevel) {
	var stored []durability.QueueStats
	if b.store != nil {
		if err := b.withStoreTimeout(ctx, func(ctx context.Context) (err error) {
			stored, err = b.store.QueueStats(ctx)
			return err
		}); err != nil {
			return nil // a gap in the chart is truer than a zero
		}
	}
	byName := map[string][]durability.QueueStats{}
	for _, stats := range stored {
		byName[stats.Queue] = append(byName[stats.Queue], stats)
	}
	for name, q := range b.queues {
		var inMemory durability.QueueStats
		if q.memory != nil {
			inMemory = q.memory.Stats()
		}
		byName[name] = append(byName[name], inMemory)
	}
	for name, parts := range byName {
		level := observe.QueueLevel{Queue: name, Depth: map[string]int{}}
		for _, stats := range parts {
			level.Depth["ready"] += stats.Ready
			level.Depth["running"] += stats.Running
			level.Depth["scheduled"] += stats.Scheduled
			level.Depth["dead"] += stats.Dead
			level.OldestAge = max(level.OldestAge, stats.OldestAge)
		}
		levels = append(levels, level)
	}
	return levels
}

// watchers are told what becomes of queued messages. Tests have them, and production pays one load.
type watchers struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*func(port.Event)]
}

func (w *watchers) add(watch func(port.Event)) (remove func()) {
	w.change(func(list []*func(port.Event)) []*func(port.Event) { return append(list, &watch) })
	return func() {
		w.change(func(list []*func(port.Event)) []*func(port.Event) {
			return slices.DeleteFunc(list, func(other *func(port.Event)) bool { return other == &watch })
		})
	}
}

func (w *watchers) change(edit func([]*func(port.Event)) []*func(port.Event)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []*func(port.Event)
	if current := w.list.Load(); current != nil {
		list = slices.Clone(*current)
	}
	list = edit(list)
	w.list.Store(&list)
}

func (w *watchers) tell(event port.Event) {
	if list := w.list.Load(); list != nil {
		for _, watch := range *list {
			(*watch)(event)
		}
	}
}
