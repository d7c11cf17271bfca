package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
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
	counts.Queue = queue
	switch kind {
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
func (s *Set) recordActivity(ctx context.Context) {
	for more := true; more; {
		more = pause.For(ctx, activityInterval)
		counts := s.activity.take()
		if len(counts) > 0 {
			limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			_ = s.config.Store.AddActivity(limited, counts)
			cancel()
		}
	}
}
