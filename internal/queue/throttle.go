package queue

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
)

// Rate has the fields of bus.Rate, which documents them.
type Rate struct {
	Count int
	Per   time.Duration
}

// longestRateStep is the most that a worker waits for tokens beyond the first, so that one fetch takes many.
const longestRateStep = 100 * time.Millisecond

// limits returns what the store must hold the queue to.
//
// The bucket holds half a period's tokens. That leaves room, within twice Count,
// for starts that follow their fetch late. A bucket of one would lose whatever time a worker oversleeps.
func (o Options) limits() durability.Limits {
	limits := durability.Limits{Concurrency: o.GlobalConcurrency}
	if o.Rate.Count > 0 && o.Rate.Per > 0 {
		limits.Rate, limits.Burst = float64(o.Rate.Count)/o.Rate.Per.Seconds(), max(float64(o.Rate.Count)/2, 1.5)
	}
	return limits
}

func (o Options) limited() bool { return o.Rate != Rate{} || o.GlobalConcurrency != 0 }

// CheckLimits fails if a queue has limits that the store's schema is too old for.
func (s *Set) CheckLimits(ctx context.Context) error {
	for _, q := range s.Sorted() {
		if !q.Options.limited() {
			continue
		}
		_, err := s.abilities.Limits.FetchLimited(ctx, durability.Selection{Queue: q.Name}, q.Options.limits())
		if err != nil {
			return fmt.Errorf("queue %q has a Rate or a GlobalConcurrency: %w", q.Name, err)
		}
	}
	return nil
}

// throttle is what the store last said of a queue's limits. While they are used up, new messages wake no worker.
type throttle struct {
	until time.Time
	// forSlot says that the end of a delivery here ends the wait.
	forSlot bool
	// unused counts the deliveries that took a token and never started.
	unused atomic.Int64
}

func (t *throttle) note(fetch durability.LimitedFetch, options Options) {
	t.until, t.forSlot = time.Time{}, false
	switch {
	case fetch.Wait > 0:
		t.until = time.Now().Add(max(fetch.Wait, min(options.Rate.Per/8, longestRateStep)))
	case fetch.Full:
		t.until, t.forSlot = time.Now().Add(options.PollInterval), true
	}
}
