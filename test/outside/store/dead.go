package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
)

func (s *Store) addDeadLetter(stored durability.Entry, failure durability.Failure) {
	stored.Failure = &failure
	s.deadLetters = append(s.deadLetters, durability.DeadLetter{ID: s.nextNumber(), Entry: stored, DiedAt: time.Now()})
}

func matches(filter durability.DeadFilter, letter durability.DeadLetter) bool {
	is := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return is(filter.Queue, letter.Queue) && is(filter.Name, letter.Name) && is(filter.Handler, letter.Handler) &&
		is(filter.Reason, letter.Failure.Reason) && is(filter.Error, letter.Failure.Error) &&
		strings.Contains(letter.Failure.Error, filter.ErrorContains) &&
		(len(filter.IDs) == 0 || slices.Contains(filter.IDs, letter.ID)) &&
		(filter.BeforeID == 0 || letter.ID < filter.BeforeID) &&
		!letter.DiedAt.Before(filter.Since) && (filter.Until.IsZero() || letter.DiedAt.Before(filter.Until))
}

// matching returns the dead letters that match, oldest first.
func (s *Store) matching(filter durability.DeadFilter) []durability.DeadLetter {
	return slices.DeleteFunc(slices.Clone(s.deadLetters), func(letter durability.DeadLetter) bool { return !matches(filter, letter) })
}

// DeadLetters implements durability.Inspector.
func (s *Store) DeadLetters(_ context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadLetter, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.matching(filter)
	slices.Reverse(found)
	return upTo(limit, found), nil
}

// DeadGroups implements durability.Inspector.
func (s *Store) DeadGroups(_ context.Context, filter durability.DeadFilter, limit int) (groups []durability.DeadGroup, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	positions := map[durability.DeadGroup]int{}
	for _, letter := range s.matching(filter) {
		group := durability.DeadGroup{
			Queue: letter.Queue, Name: letter.Name, Handler: letter.Handler, Reason: letter.Failure.Reason, Error: letter.Failure.Error,
		}
		i, seen := positions[group]
		if !seen {
			i = len(groups)
			positions[group], groups = i, append(groups, group)
		}
		groups[i].Count++
		groups[i].LastDiedAt = letter.DiedAt
	}
	slices.SortStableFunc(groups, func(a, b durability.DeadGroup) int { return cmp.Compare(b.Count, a.Count) })
	return upTo(limit, groups), nil
}

// ReplayDead implements durability.Inspector.
func (s *Store) ReplayDead(_ context.Context, filter durability.DeadFilter, limit int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	letters := s.removeDead(filter, limit)
	for _, letter := range letters {
		letter.Failure = nil
		s.addEntry(letter.Entry, time.Now())
	}
	return len(letters), nil
}

// DiscardDead implements durability.Inspector.
func (s *Store) DiscardDead(_ context.Context, filter durability.DeadFilter, limit int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.removeDead(filter, limit)), nil
}

func (s *Store) removeDead(filter durability.DeadFilter, limit int) (removed []durability.DeadLetter) {
	s.deadLetters = slices.DeleteFunc(s.deadLetters, func(letter durability.DeadLetter) bool {
		if len(removed) >= limit || !matches(filter, letter) {
			return false
		}
		removed = append(removed, letter)
		return true
	})
	return removed
}
