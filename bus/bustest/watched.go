package bustest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

// watchedStore sees every delivery start, also of messages that a broker or the test's own transaction stored.
type watchedStore struct {
	durability.Store
	// inHand counts the deliveries that were fetched, and whose end has not been told.
	inHand atomic.Int64
	// fetches numbers them as they begin, and foundEmpty has each queue's last emptyFetch.
	fetches    atomic.Int64
	foundEmpty sync.Map
	changed    chan struct{}
}

// emptyFetch is one that found nothing.
type emptyFetch struct {
	number int64
	// nextStart is set if the queue's rate allowed none.
	nextStart time.Time
}

// Unwrap lets the bus find the store's other abilities.
func (s *watchedStore) Unwrap() durability.Store { return s.Store }

func (s *watchedStore) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	number := s.fetches.Add(1)
	fetched, err := s.Store.Fetch(ctx, queue, limit, lease)
	s.noteFetch(queue, emptyFetch{number: number}, len(fetched), err)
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
	s.noteFetch(selection.Queue, emptyFetch{number: number}, len(fetched), err)
	return fetched, more, err
}

// FetchLimited is FetchSelected for a queue with limits.
func (s *watchedStore) FetchLimited(ctx context.Context, selection durability.Selection, limits durability.Limits) (durability.LimitedFetch, error) {
	limited, ok := ability.Find[durability.LimitedFetcher](s.Store)
	if !ok {
		return durability.LimitedFetch{}, errors.New("the store is no durability.LimitedFetcher")
	}
	ifEmpty := emptyFetch{number: s.fetches.Add(1)}
	fetch, err := limited.FetchLimited(ctx, selection, limits)
	if fetch.Wait > 0 {
		ifEmpty.nextStart = time.Now().Add(fetch.Wait)
	}
	s.noteFetch(selection.Queue, ifEmpty, len(fetch.Deliveries), err)
	return fetch, err
}

func (s *watchedStore) noteFetch(queue string, ifEmpty emptyFetch, found int, err error) {
	s.inHand.Add(int64(found))
	if found == 0 && err == nil {
		s.foundEmpty.Store(queue, ifEmpty)
		s.signal()
	}
}

func (s *watchedStore) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}
