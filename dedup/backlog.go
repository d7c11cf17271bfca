package dedup

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

const (
	// maxLateReleases bounds memory in an outage. A release that is dropped only
	// leaves its key to lapse with the lease.
	maxLateReleases = 10_000
	backlogBatch    = 64
	firstRecheck    = 100 * time.Millisecond
)

// backlog retries what the store did not take. A claim that awaits its
// completion stays held and renewed, so its work is not run again meanwhile.
type backlog struct {
	engine *Engine
	wake   chan struct{}

	mu       sync.Mutex
	items    []lateChange
	releases int
}

type lateChange struct {
	change Change
	claim  *claim // nil for a release
	since  time.Time
	due    time.Time // zero unless it must wait for a recheck
	// recheck is set for the release of a claim whose write may still be on its
	// way, and could arrive second. It is the pause before a refused release is repeated.
	recheck time.Duration
}

func newBacklog(e *Engine) *backlog {
	return &backlog{engine: e, wake: make(chan struct{}, 1)}
}

func (b *backlog) add(item lateChange) {
	item.since = time.Now()
	b.keep(item)
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *backlog) keep(items ...lateChange) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, item := range items {
		if item.claim == nil {
			if b.releases == maxLateReleases {
				continue
			}
			b.releases++
		}
		b.items = append(b.items, item)
	}
}

func (b *backlog) run(ctx context.Context) {
	longest := min(b.engine.options.Lease/10, 250*time.Millisecond)
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.wake:
		}
		for delay := time.Millisecond; !b.flush(ctx, time.Now()) && pause.For(ctx, delay); {
			delay = min(2*delay, longest)
		}
	}
}

// flush tries all that is due by now once, and reports whether nothing is left.
func (b *backlog) flush(ctx context.Context, now time.Time) bool {
	b.mu.Lock()
	items := b.items
	b.items, b.releases = nil, 0
	b.mu.Unlock()

	drained := true
	items = slices.DeleteFunc(items, func(item lateChange) bool {
		early := item.due.After(now)
		if early {
			drained = false
			b.keep(item)
		}
		return early
	})

	// Completions go first: they are what keeps work from running twice.
	slices.SortStableFunc(items, func(x, y lateChange) int { return int(x.change.Action) - int(y.change.Action) })
	for len(items) > 0 {
		n := min(len(items), backlogBatch)
		left, err := b.write(ctx, items[:n])
		if err != nil {
			b.keep(items...)
			return false
		}
		b.keep(left...)
		drained, items = drained && len(left) == 0, items[n:]
	}
	return drained
}

// write returns the items that need another try.
func (b *backlog) write(ctx context.Context, items []lateChange) (left []lateChange, err error) {
	changes := make([]Change, len(items))
	for i, item := range items {
		if err := b.engine.restore(ctx, item.claim, item.change); err != nil {
			return nil, err
		}
		changes[i] = item.change
	}
	ctx, cancel := context.WithTimeout(ctx, b.engine.options.StoreTimeout)
	defer cancel()
	answers, err := b.engine.writeBatch(ctx, changes)
	if err != nil {
		return nil, err
	}
	for i, item := range items {
		switch answer := answers[i]; {
		case answer.Verdict == Refused && item.recheck > 0 && item.recheck < b.engine.options.Lease:
			item.due, item.recheck = time.Now().Add(item.recheck), 4*item.recheck
			left = append(left, item)
		case answer.Err == nil && answer.Verdict != Busy:
			if item.claim != nil {
				b.engine.settled(item.claim, item.change, answer)
			}
		case item.claim == nil:
			if time.Since(item.since) < b.engine.options.Lease {
				left = append(left, item)
			}
		case time.Since(item.since) >= item.claim.guard.rules.Window:
			b.engine.forget(item.claim) // the key would have expired by now
		default:
			if answer.Err != nil && item.change.State == StateReplied {
				item.change = item.claim.settlement(StateDone, nil) // the reply may be what the store refuses
			}
			left = append(left, item)
		}
	}
	return left, nil
}
