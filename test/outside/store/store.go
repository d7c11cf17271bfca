// Package store is a transactional store that is written from Gulo's exported
// API alone, as one in another module would be. It keeps everything in memory,
// so it is a model to read and no store to deploy.
//
// The application's data is a set of counters, which handlers change through [Tx].
package store

import (
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

// Store is a durability.Store in memory. It is safe for concurrent use. Get one from [New].
type Store struct {
	// mu makes each method atomic, as a transaction would in a database.
	mu       sync.Mutex
	counters map[string]int
	claims   map[dedup.ID]*claim
	// entries and deadLetters are in the order in which they were stored.
	entries     []*entry
	deadLetters []durability.DeadLetter
	// inbox says until when each key is remembered.
	inbox    map[string]time.Time
	activity []durability.Activity
	manifest []byte
	// lastNumber is the latest sequence, token or ID, none of which may be used twice.
	lastNumber int64
}

var _ durability.Store = (*Store)(nil)

// New returns an empty store.
func New() *Store {
	return &Store{counters: map[string]int{}, claims: map[dedup.ID]*claim{}, inbox: map[string]time.Time{}}
}

// Counter returns what committed transactions have added to a counter.
func (s *Store) Counter(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counters[name]
}

// PrepareClaims implements dedup.Store. There are no tables to create.
func (*Store) PrepareClaims(context.Context) error { return nil }

// PrepareEnvelopes implements durability.Store. There are no tables to create.
func (*Store) PrepareEnvelopes(context.Context) error { return nil }

// Ping implements dedup.Store.
func (*Store) Ping(context.Context) error { return nil }

// Watch implements durability.Store, and leaves other buses' work to polling.
func (*Store) Watch(ctx context.Context, wake func(queue string)) error {
	wake("")
	<-ctx.Done()
	return ctx.Err()
}

func (s *Store) nextNumber() int64 {
	s.lastNumber++
	return s.lastNumber
}

func upTo[T any](limit int, all []T) []T { return all[:min(max(limit, 0), len(all))] }
