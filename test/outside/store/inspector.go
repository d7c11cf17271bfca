package store

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
)

// QueueStats implements durability.Inspector.
func (s *Store) QueueStats(context.Context) ([]durability.QueueStats, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byQueue := map[string]durability.QueueStats{}
	for _, e := range s.entries {
		stats := byQueue[e.stored.Queue]
		stats.Queue = e.stored.Queue
		switch {
		case e.leased():
			stats.Running++
		case e.scheduled():
			stats.Scheduled++
		default:
			stats.Ready++
			stats.OldestAge = max(stats.OldestAge, time.Since(e.dueAt))
		}
		byQueue[stats.Queue] = stats
	}
	for _, letter := range s.deadLetters {
		stats := byQueue[letter.Queue]
		stats.Queue = letter.Queue
		stats.Dead++
		byQueue[stats.Queue] = stats
	}
	return slices.SortedFunc(maps.Values(byQueue), func(a, b durability.QueueStats) int { return cmp.Compare(a.Queue, b.Queue) }), nil
}

// ScheduledEntries implements durability.Inspector.
func (s *Store) ScheduledEntries(_ context.Context, limit int) (found []durability.Entry, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.scheduled() {
			waiting := e.stored
			waiting.At, waiting.Failure = e.dueAt, e.lastFailure
			found = append(found, waiting)
		}
	}
	slices.SortStableFunc(found, func(a, b durability.Entry) int { return a.At.Compare(b.At) })
	return upTo(limit, found), nil
}

// RunScheduled implements durability.Inspector.
func (s *Store) RunScheduled(context.Context) (count int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.scheduled() {
			e.dueAt = time.Now()
			count++
		}
	}
	return count, nil
}

// AddActivity implements durability.Inspector.
func (s *Store) AddActivity(_ context.Context, counts []durability.Activity) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	minute := time.Now().Truncate(time.Minute)
	for _, count := range counts {
		i := slices.IndexFunc(s.activity, func(a durability.Activity) bool { return a.Minute.Equal(minute) && a.Queue == count.Queue })
		if i < 0 {
			i = len(s.activity)
			s.activity = append(s.activity, durability.Activity{Minute: minute, Queue: count.Queue})
		}
		s.activity[i].Handled += count.Handled
		s.activity[i].Retried += count.Retried
		s.activity[i].Dead += count.Dead
	}
	return nil
}

// Activity implements durability.Inspector.
func (s *Store) Activity(_ context.Context, span time.Duration) ([]durability.Activity, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := time.Now().Add(-span).Truncate(time.Minute)
	return slices.DeleteFunc(slices.Clone(s.activity), func(a durability.Activity) bool { return a.Minute.Before(since) }), nil
}

// SaveManifest implements durability.Inspector.
func (s *Store) SaveManifest(_ context.Context, manifest []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.manifest = bytes.Clone(manifest)
	return nil
}

// Manifest implements durability.Inspector.
func (s *Store) Manifest(context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.manifest, nil
}
