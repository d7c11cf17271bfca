package store

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
)

type entry struct {
	// stored has only the fields that Fetch returns.
	stored durability.Entry
	// The receipt's token and leasedUntil are zero unless a worker has fetched the entry.
	receipt            durability.Receipt
	dueAt, leasedUntil time.Time
	lapses             int
	lastFailure        *durability.Failure
	// canceling is set while a transaction that has canceled the entry is open.
	canceling bool
}

func (e *entry) leased() bool    { return e.leasedUntil.After(time.Now()) }
func (e *entry) scheduled() bool { return e.dueAt.After(time.Now()) }

// Enqueue implements durability.Outbox.
func (s *Store) Enqueue(_ context.Context, entries []durability.Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(entries)
	return nil
}

func (s *Store) enqueue(entries []durability.Entry) {
	now := time.Now()
	for _, e := range entries {
		if len(e.InboxKey) > 0 {
			if s.inbox[string(e.InboxKey)].After(now) {
				continue
			}
			s.inbox[string(e.InboxKey)] = now.Add(e.InboxRetention)
		}
		stored := durability.Entry{
			Queue: e.Queue, Name: e.Name, Handler: e.Handler, MessageID: e.MessageID,
			Envelope: bytes.Clone(e.Envelope), Group: e.Group, Ticket: e.Ticket,
		}
		switch {
		case e.Failure != nil:
			s.addDeadLetter(stored, *e.Failure)
		case e.At.IsZero():
			s.addEntry(stored, now.Add(e.Delay))
		default:
			s.addEntry(stored, e.At)
		}
	}
}

func (s *Store) addEntry(stored durability.Entry, dueAt time.Time) {
	s.entries = append(s.entries, &entry{stored: stored, receipt: durability.Receipt{Sequence: s.nextNumber()}, dueAt: dueAt})
}

func (s *Store) remove(removed ...*entry) {
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return slices.Contains(removed, e) })
}

// Fetch implements durability.Queues.
func (s *Store) Fetch(_ context.Context, queue string, limit int, lease time.Duration) (fetched []durability.Delivery, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range upTo(limit, s.available(queue)) {
		delivery := durability.Delivery{Entry: e.stored, Lapsed: !e.leasedUntil.IsZero()}
		if delivery.Lapsed {
			e.lapses++
		}
		if e.lastFailure != nil {
			delivery.Attempts = e.lastFailure.Attempts
		}
		e.receipt.Token, e.leasedUntil = s.nextNumber(), time.Now().Add(lease)
		delivery.Receipt, delivery.Lapses = e.receipt, e.lapses
		fetched = append(fetched, delivery)
	}
	return fetched, nil
}

// available returns the entries that a worker may take, in the order in which they fell due.
func (s *Store) available(queue string) (found []*entry) {
	groupsSeen := map[string]bool{}
	for _, e := range s.entries {
		if e.stored.Queue != queue || groupsSeen[e.stored.Group] {
			continue
		}
		groupsSeen[e.stored.Group] = e.stored.Group != ""
		if !e.scheduled() && !e.leased() && !e.canceling {
			found = append(found, e)
		}
	}
	slices.SortStableFunc(found, func(a, b *entry) int { return a.dueAt.Compare(b.dueAt) })
	return found
}

// entryOf returns nil if the receipt's token no longer owns its entry.
func (s *Store) entryOf(receipt durability.Receipt) *entry {
	i := slices.IndexFunc(s.entries, func(e *entry) bool { return e.receipt == receipt && receipt.Token != 0 })
	if i < 0 {
		return nil
	}
	return s.entries[i]
}

// Renew implements durability.Queues.
func (s *Store) Renew(_ context.Context, receipts []durability.Receipt, lease time.Duration) ([]bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owned := make([]bool, len(receipts))
	for i, receipt := range receipts {
		e := s.entryOf(receipt)
		if e != nil {
			owned[i], e.leasedUntil = true, time.Now().Add(lease)
		}
	}
	return owned, nil
}

// Settle implements durability.Queues.
func (s *Store) Settle(_ context.Context, settlements []durability.Settlement) ([]bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owned := make([]bool, len(settlements))
	for i, settlement := range settlements {
		e := s.entryOf(settlement.Receipt)
		if e == nil {
			continue
		}
		owned[i] = true
		switch settlement.Outcome {
		case durability.Done:
			s.remove(e)
		case durability.Retry:
			e.receipt.Token, e.leasedUntil = 0, time.Time{}
			e.dueAt, e.lastFailure = time.Now().Add(settlement.Delay), &settlement.Failure
		case durability.Dead:
			s.remove(e)
			s.addDeadLetter(e.stored, settlement.Failure)
		}
	}
	return owned, nil
}

// Cancel implements durability.Queues.
func (s *Store) Cancel(_ context.Context, ticket string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	canceled := s.cancelable(ticket)
	s.remove(canceled...)
	return len(canceled), nil
}

func (s *Store) cancelable(ticket string) (found []*entry) {
	for _, e := range s.entries {
		if ticket != "" && e.stored.Ticket == ticket && !e.leased() && !e.canceling {
			found = append(found, e)
		}
	}
	return found
}

// SweepEnvelopes implements durability.Store.
func (s *Store) SweepEnvelopes(_ context.Context, limit int) (swept int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, until := range s.inbox {
		if swept < limit && time.Now().After(until) {
			delete(s.inbox, key)
			swept++
		}
	}
	for swept < limit && len(s.activity) > 0 && time.Since(s.activity[0].Minute) > 24*time.Hour {
		s.activity = s.activity[1:]
		swept++
	}
	return swept, nil
}
