package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/dedup"
)

type claim struct {
	dedup.Record
	label dedup.Label
	// token is nil once an operator has settled the claim.
	token      *int64
	atMostOnce bool
	window     time.Duration
	// endsAt is the end of the lease, and then of the window.
	claimedAt, settledAt, endsAt time.Time
}

// current returns what time has made of the claim, and when that state ends or ended.
func (c *claim) current() (dedup.State, time.Time) {
	state, endsAt, now := c.State, c.endsAt, time.Now()
	if state == dedup.StateRunning && now.After(endsAt) {
		if !c.atMostOnce {
			return dedup.StateLapsed, endsAt
		}
		state, endsAt = dedup.StateUnknown, endsAt.Add(c.window)
	}
	if now.After(endsAt) {
		return dedup.StateExpired, endsAt
	}
	return state, endsAt
}

func (c *claim) hasToken(token int64) bool { return c != nil && c.token != nil && *c.token == token }

func (c *claim) runsUnder(token int64) bool {
	return c.hasToken(token) && c.State == dedup.StateRunning
}

func (c *claim) settle(state dedup.State, reply []byte) {
	c.State, c.Reply, c.settledAt = state, bytes.Clone(reply), time.Now()
	c.endsAt = c.settledAt.Add(c.window)
}

// WriteClaims implements dedup.Store.
func (s *Store) WriteClaims(_ context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answers := make([]dedup.Answer, len(changes))
	for i, change := range changes {
		answers[i] = s.apply(change)
	}
	return answers, nil
}

func (s *Store) apply(change dedup.Change) dedup.Answer {
	stored := s.claims[change.ID]
	switch {
	case change.Action == dedup.ActionClaim:
		return s.take(change)
	case change.Action == dedup.ActionSettle && stored.hasToken(change.Token):
		if stored.State == dedup.StateRunning {
			stored.settle(change.State, change.Reply)
		}
	case !stored.runsUnder(change.Token):
		return dedup.Answer{Verdict: dedup.Refused}
	case change.Action == dedup.ActionRelease:
		delete(s.claims, change.ID)
	case change.Action == dedup.ActionRenew:
		stored.endsAt = time.Now().Add(change.Lease)
	default:
		return dedup.Answer{Err: fmt.Errorf("unknown claim action %d", change.Action)}
	}
	return dedup.Answer{Verdict: dedup.Applied}
}

func (s *Store) take(change dedup.Change) dedup.Answer {
	if stored, ok := s.claims[change.ID]; ok {
		record := stored.Record
		record.State, _ = stored.current()
		switch {
		case record.State == dedup.StateRunning && stored.hasToken(change.Token):
			return dedup.Answer{Verdict: dedup.Applied}
		case record.State != dedup.StateLapsed && record.State != dedup.StateExpired:
			return dedup.Answer{Verdict: dedup.Refused, Record: record}
		}
	}
	now := time.Now()
	s.claims[change.ID] = &claim{
		Record: dedup.Record{State: dedup.StateRunning, Fingerprint: bytes.Clone(change.Fingerprint)},
		label:  change.Label, token: &change.Token, atMostOnce: change.AtMostOnce, window: change.Window,
		claimedAt: now, endsAt: now.Add(change.Lease),
	}
	return dedup.Answer{Verdict: dedup.Applied}
}

// SweepClaims implements dedup.Store.
func (s *Store) SweepClaims(_ context.Context, limit int) (swept int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, stored := range s.claims {
		state, _ := stored.current()
		abandoned := state == dedup.StateLapsed && time.Since(stored.claimedAt) > stored.window
		if swept < limit && (state == dedup.StateExpired || abandoned) {
			delete(s.claims, id)
			swept++
		}
	}
	return swept, nil
}

// FindClaims implements dedup.Store.
func (s *Store) FindClaims(_ context.Context, key string, limit int) (found []dedup.ClaimInfo, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, stored := range s.claims {
		if stored.label.Key != key {
			continue
		}
		info := dedup.ClaimInfo{ID: id, Label: stored.label, ClaimedAt: stored.claimedAt, SettledAt: stored.settledAt}
		info.State, info.ExpiresAt = stored.current()
		if info.State == dedup.StateFailed {
			info.Failure = stored.Reply
		}
		found = append(found, info)
	}
	slices.SortFunc(found, func(a, b dedup.ClaimInfo) int { return b.ClaimedAt.Compare(a.ClaimedAt) })
	return upTo(limit, found), nil
}

// ForceClaim implements dedup.Store.
func (s *Store) ForceClaim(_ context.Context, id dedup.ID, action dedup.Action) (bool, error) {
	if action != dedup.ActionRelease && action != dedup.ActionSettle {
		return false, fmt.Errorf("claim action %d cannot be forced", action)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, found := s.claims[id]
	if !found || action == dedup.ActionRelease {
		delete(s.claims, id)
		return found, nil
	}
	state, _ := stored.current()
	if state != dedup.StateUnknown && state != dedup.StateLapsed {
		return false, nil
	}
	stored.token = nil
	stored.settle(dedup.StateDone, nil)
	return true, nil
}
