package bustest

import (
	"math"
	"time"

	"github.com/gulobus/gulo/internal/sagas"
)

// never is the wait for the next message when there is none.
const never = time.Duration(math.MaxInt64 / 2)

// batchPatience is how long nothing must happen before batches stop waiting for more messages.
const batchPatience = 50 * time.Millisecond

// awaitIdle returns once nothing is in hand, or can start within the horizon. It says how long it is until something can.
func (b *Bus) awaitIdle(horizon time.Duration) time.Duration {
	b.t.Helper()
	b.queues.WakeAll()
	for giveUp, quiet := time.After(patience), new(lull); ; {
		next, known := b.nextStart(quiet)
		if known && next > horizon {
			return next
		}
		select {
		case <-b.watched.changed:
		case <-time.After(batchPatience):
			b.queues.Hurry()
		case <-giveUp:
			b.t.Fatalf("bustest: the bus is still busy after %s, with %d messages in hand", patience, b.watched.inHand.Load())
		}
	}
}

// lull is a time in which nothing has been in hand. It began at these counts.
type lull struct {
	begun           bool
	events, fetches int64
	// firstDue is the time of the first scheduled message. Once that has fallen due, an earlier fetch proves nothing.
	firstDue time.Time
}

// nextStart is not known while the bus is busy. A message that is ready may be waiting for
// its queue's rate, or behind a scheduled one of its group, which only an empty fetch proves.
func (b *Bus) nextStart(since *lull) (next time.Duration, known bool) {
	b.t.Helper()
	s, events := b.watched, b.events.Load()
	if s.inHand.Load() > 0 {
		*since = lull{}
		return 0, false
	}
	scheduled, err := s.ScheduledEntries(b.t.Context(), 1)
	b.check(err)
	var firstDue time.Time
	if len(scheduled) > 0 {
		firstDue = scheduled[0].At
	}
	if !since.begun || since.events != events || !since.firstDue.Equal(firstDue) {
		*since = lull{true, events, s.fetches.Load(), firstDue}
	}
	queues, err := s.QueueStats(b.t.Context())
	b.check(err)

	next = never
	for _, queue := range queues {
		found, _ := s.foundEmpty.Load(queue.Queue)
		last, _ := found.(emptyFetch)
		switch held := b.queues.HeldFor(queue.Queue); {
		case queue.Running > 0:
			return 0, false
		case queue.Ready == 0:
		case held > 0:
			next = min(next, held)
		case last.number <= since.fetches:
			b.queues.WakeAll()
			return 0, false
		case !last.nextStart.IsZero():
			next = min(next, time.Until(last.nextStart))
		}
	}
	if len(scheduled) > 0 {
		next = min(next, time.Until(firstDue))
	}
	if next <= 0 { // it fell due meanwhile, so an earlier fetch proves nothing
		*since = lull{}
	}
	return next, s.inHand.Load() == 0 && b.events.Load() == events
}

// undoPatience is how long Advance waits, after its span, for a saga to send its next undo.
const undoPatience = 200 * time.Millisecond

// nextReview returns how long it is until a saga next looks at what an instance waits for.
func (b *Bus) nextReview() time.Duration {
	b.t.Helper()
	scheduled, err := b.watched.ScheduledEntries(b.t.Context(), 100)
	b.check(err)
	for _, entry := range scheduled {
		if entry.Name == sagas.ReviewName {
			return time.Until(entry.At)
		}
	}
	return never
}

func (b *Bus) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}
