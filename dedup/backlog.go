package dedup

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

const (
	// maxLateReleases bounds memory in an outage. A release that is dropped only
	// leaves its key to lapse with the lease.
	maxLateReleases = 10_000
	// maxBacklogBytes bounds the replies that await the store. Past it no new work starts, so none is dropped.
	maxBacklogBytes = 64 << 20

	backlogBatch      = 64
	backlogBatchBytes = 4 << 20
	firstRecheck      = 100 * time.Millisecond

	// A store that renews a claim and fails its settlement is not down, so the
	// settlement may be at fault. After so many renewals it is written apart
	// from others, and after so many more without its reply.
	renewalsUntilAlone   = 1
	renewalsUntilNoReply = 2
)

// backlog retries what the store did not take. A claim that awaits its
// settlement is still renewed, so its work is not run again meanwhile.
type backlog struct {
	engine *Engine
	wake   chan struct{}
	// replyBytes counts the replies that wait, or are being written.
	replyBytes atomic.Int64

	mu       sync.Mutex
	items    []lateChange
	releases int
}

type lateChange struct {
	change Change
	claim  *claim // nil for a release
	// mayHaveMarker says that the claim's route has tried to seal it.
	mayHaveMarker bool
	since         time.Time
	due           time.Time // zero unless it must wait for a recheck
	// recheck is set for the release of a claim whose write may still be on its
	// way, and could arrive second. It is the pause before a refused release is repeated.
	recheck time.Duration
	// renewalsBefore is how often the claim had been renewed when its settlement first failed.
	renewalsBefore int32
}

// renewals returns how often the store has renewed the claim while failing to settle it.
func (l *lateChange) renewals() int32 {
	if l.claim == nil {
		return 0
	}
	return l.claim.renewals.Load() - l.renewalsBefore
}

func newBacklog(e *Engine) *backlog {
	return &backlog{engine: e, wake: make(chan struct{}, 1)}
}

func (b *backlog) full() bool { return b.replyBytes.Load() >= maxBacklogBytes }

func (b *backlog) add(item lateChange) {
	item.since, item.renewalsBefore = time.Now(), item.renewals()
	b.replyBytes.Add(int64(len(item.change.Reply)))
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
		for delay := time.Millisecond; ; delay = min(2*delay, longest) {
			drained := b.flush(ctx, time.Now())
			if drained || !pause.For(ctx, delay) {
				break
			}
		}
	}
}

// flush tries all that is due by now once, and reports whether nothing is left.
func (b *backlog) flush(ctx context.Context, now time.Time) (drained bool) {
	due, drained := b.takeDue(now)
	// Settlements go first: they are what keeps work from running twice.
	slices.SortStableFunc(due, func(x, y lateChange) int { return int(x.change.Action) - int(y.change.Action) })
	for len(due) > 0 {
		items := nextBatch(due)
		due = due[len(items):]
		left, err := b.write(ctx, items)
		if err != nil {
			b.keep(due...) // they go first next time, in case this batch is at fault
			b.keep(left...)
			return false
		}
		b.keep(left...)
		drained = drained && len(left) == 0
	}
	return drained
}

func (b *backlog) takeDue(now time.Time) (due []lateChange, all bool) {
	b.mu.Lock()
	items := b.items
	b.items, b.releases = nil, 0
	b.mu.Unlock()

	due = items[:0]
	for _, item := range items {
		if item.due.After(now) {
			b.keep(item)
		} else {
			due = append(due, item)
		}
	}
	return due, len(due) == len(items)
}

// nextBatch returns the first items that can share a write, and at least one.
func nextBatch(items []lateChange) []lateChange {
	first := &items[0]
	if first.renewals() >= renewalsUntilAlone {
		return items[:1]
	}
	n, bytes := 1, len(first.change.Reply)
	for ; n < min(len(items), backlogBatch); n++ {
		bytes += len(items[n].change.Reply)
		if bytes > backlogBatchBytes || items[n].renewals() >= renewalsUntilAlone {
			break
		}
	}
	return items[:n]
}

// write returns the items that need another try, beside an error too.
func (b *backlog) write(ctx context.Context, items []lateChange) (left []lateChange, err error) {
	// Counted before the write, since a renewal during it may mark the end of an outage.
	replyAtFault := len(items) == 1 && items[0].change.State == StateReplied && items[0].renewals() >= renewalsUntilNoReply
	answers, err := b.send(ctx, items)
	for i, item := range items {
		answer := Answer{Err: err}
		if err == nil {
			answer = answers[i]
		}
		b.replyBytes.Add(-int64(len(item.change.Reply)))
		if replyAtFault && answer.Err != nil {
			b.engine.observer.Log.WarnContext(item.claim, "the store refuses a reply, so repeats will not get it", "operation", item.claim.guard.operation, "error", answer.Err)
			item.change = item.claim.settlement(StateDone, nil)
		}
		finished := b.finish(&item, answer, err == nil)
		if !finished {
			b.replyBytes.Add(int64(len(item.change.Reply)))
			left = append(left, item)
		}
	}
	return left, err
}

func (b *backlog) send(ctx context.Context, items []lateChange) ([]Answer, error) {
	changes, write := make([]Change, len(items)), b.engine.writeBatch
	for i, item := range items {
		err := b.engine.restore(ctx, item.claim, item.change)
		if err != nil {
			return nil, err
		}
		changes[i] = item.change
		if item.mayHaveMarker {
			write = b.engine.endSealed // which ends other claims as usual
		}
	}
	ctx, cancel := context.WithTimeout(ctx, b.engine.options.StoreTimeout)
	defer cancel()
	return write(ctx, changes)
}

// finish acts on the answer to an item, and reports whether the item needs no further try.
func (b *backlog) finish(item *lateChange, answer Answer, storeAnswered bool) bool {
	e := b.engine
	switch {
	case answer.Verdict == Refused && item.recheck > 0 && item.recheck < e.options.Lease:
		item.due, item.recheck = time.Now().Add(item.recheck), 4*item.recheck
		return false
	case answer.Err == nil && answer.Verdict != Busy:
		if item.claim != nil {
			e.settled(item.claim, item.change, answer)
		}
		return true
	case !storeAnswered:
		return false
	case item.claim == nil:
		// A lapsed claim needs no release, except under AtMostOnce.
		return time.Since(item.since) >= e.options.Lease
	case time.Since(item.since) >= max(item.claim.guard.rules.Window, e.options.Lease):
		e.forget(item.claim) // the key would have expired by now
		return true
	}
	return false
}
