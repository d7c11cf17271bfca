package dedup_test

import (
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/dedup"
)

// inMemory is a store for tests in virtual time. Its claims have leases, and no windows.
type inMemory struct {
	dedup.Store
	mu     sync.Mutex
	claims map[dedup.ID]storedClaim
}

type storedClaim struct {
	dedup.Record
	token    int64
	leaseEnd time.Time
}

func (*inMemory) PrepareClaims(context.Context) error { return nil }

func (m *inMemory) WriteClaims(_ context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.claims == nil {
		m.claims = map[dedup.ID]storedClaim{}
	}
	answers := make([]dedup.Answer, len(changes))
	for i, change := range changes {
		answers[i] = m.apply(change)
	}
	return answers, nil
}

func (m *inMemory) apply(change dedup.Change) dedup.Answer {
	stored, exists := m.claims[change.ID]
	isRunning := stored.State == dedup.StateRunning
	switch {
	case change.Action == dedup.ActionClaim && (!exists || (isRunning && time.Now().After(stored.leaseEnd))):
		m.claims[change.ID] = storedClaim{dedup.Record{State: dedup.StateRunning, Fingerprint: change.Fingerprint}, change.Token, time.Now().Add(change.Lease)}
	case change.Action == dedup.ActionClaim:
		return dedup.Answer{Verdict: dedup.Refused, Record: stored.Record}
	case !isRunning || stored.token != change.Token:
		return dedup.Answer{Verdict: dedup.Refused}
	case change.Action == dedup.ActionRelease:
		delete(m.claims, change.ID)
	case change.Action == dedup.ActionRenew:
		stored.leaseEnd = time.Now().Add(change.Lease)
		m.claims[change.ID] = stored
	default:
		stored.State, stored.Reply = change.State, change.Reply
		m.claims[change.ID] = stored
	}
	return dedup.Answer{Verdict: dedup.Applied}
}
