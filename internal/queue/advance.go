package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

// What follows serves bustest.

// Advance acts as if that much time had passed, in the store and for breakers and expiry.
func (s *Set) Advance(ctx context.Context, by time.Duration) error {
	advancer, ok := ability.Find[durability.TimeAdvancer](s.config.Store)
	if !ok {
		return errors.New("time can only be advanced in a store that is a durability.TimeAdvancer, as those in PostgreSQL and SQLite are")
	}
	s.skipped.add(by)
	err := advancer.AdvanceTime(ctx, by)
	for _, q := range s.queues {
		q.breaker.advance(by)
	}
	s.WakeAll()
	return err
}

// HeldFor returns how long a pause or a breaker will keep a queue's stored messages waiting, which may be zero or less.
func (s *Set) HeldFor(name string) (wait time.Duration) {
	if q := s.queues[name]; q != nil && q.stored != nil {
		wait, _ = q.stored.gate.heldFor()
	}
	return wait
}

// Hurry starts the batches that are waiting to fill.
func (s *Set) Hurry() {
	for _, q := range s.queues {
		q.hurry.now()
	}
}

// Refresh learns of pauses now.
func (s *Set) Refresh(ctx context.Context) error { return s.registry.Load().Refresh(ctx) }

// skippedTime is what Advance has skipped. A message ages only by what was skipped after it was sent.
type skippedTime struct {
	mu    sync.Mutex
	skips []skip
}

type skip struct {
	at time.Time
	by time.Duration
}

func (s *skippedTime) add(by time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skips = append(s.skips, skip{time.Now(), by})
}

func (s *skippedTime) since(sent time.Time) (total time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := len(s.skips) - 1; i >= 0 && s.skips[i].at.After(sent); i-- {
		total += s.skips[i].by
	}
	return total
}
