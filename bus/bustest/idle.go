package bustest

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/port"
)

// watchedStore sees every delivery start, also of messages that a broker or the test's own transaction stored.
type watchedStore struct {
	durability.Store
	// inHand counts the deliveries that were fetched, and whose end has not been told.
	inHand atomic.Int64
	// fetches numbers them as they begin, and foundEmpty has each queue's last that found nothing.
	fetches    atomic.Int64
	foundEmpty sync.Map
	changed    chan struct{}
}

// Unwrap lets the bus find the store's other abilities.
func (s *watchedStore) Unwrap() durability.Store { return s.Store }

func (s *watchedStore) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	number := s.fetches.Add(1)
	fetched, err := s.Store.Fetch(ctx, queue, limit, lease)
	s.noteFetch(queue, number, len(fetched), err)
	return fetched, err
}

// FetchSelected keeps the bus from fetching unseen, behind Unwrap.
func (s *watchedStore) FetchSelected(ctx context.Context, selection durability.Selection) ([]durability.Delivery, bool, error) {
	selective, ok := ability.FindReplacement[durability.SelectiveFetcher](s.Store)
	if !ok {
		fetched, err := s.Fetch(ctx, selection.Queue, selection.Limit, selection.Lease)
		return fetched, false, err
	}
	number := s.fetches.Add(1)
	fetched, more, err := selective.FetchSelected(ctx, selection)
	s.noteFetch(selection.Queue, number, len(fetched), err)
	return fetched, more, err
}

func (s *watchedStore) noteFetch(queue string, number int64, found int, err error) {
	s.inHand.Add(int64(found))
	if found == 0 && err == nil {
		s.foundEmpty.Store(queue, number)
		s.signal()
	}
}

func (s *watchedStore) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// lull is a time in which nothing has been in hand or about to fall due. It began at these counts.
type lull struct {
	begun           bool
	events, fetches int64
}

// idle reports whether nothing is left to do. A message that is ready may be
// waiting behind a scheduled one of its group, which only an empty fetch proves.
func (b *Bus) idle(since *lull) bool {
	b.t.Helper()
	s, events := b.watched, b.events.Load()
	next, err := s.ScheduledEntries(b.t.Context(), 1)
	if err != nil {
		b.t.Fatal(err)
	}
	if s.inHand.Load() > 0 || (len(next) > 0 && time.Until(next[0].At) <= horizon) {
		*since = lull{}
		return false
	}
	if !since.begun || since.events != events {
		*since = lull{true, events, s.fetches.Load()}
	}
	queues, err := s.QueueStats(b.t.Context())
	if err != nil {
		b.t.Fatal(err)
	}
	for _, queue := range queues {
		last, _ := s.foundEmpty.Load(queue.Queue)
		if number, _ := last.(int64); queue.Running > 0 || (queue.Ready > 0 && number <= since.fetches) {
			port.Of(b.Bus).Wake()
			return false
		}
	}
	return s.inHand.Load() == 0 && b.events.Load() == events
}
