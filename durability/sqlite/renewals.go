package sqlite

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

// renewals are those asked for while a handler's transaction holds the write
// lock. Taking over a lease needs that lock too, so it is enough that the
// transaction writes them before it lets go.
type renewals struct {
	mu      sync.Mutex
	closed  bool
	claims  map[ownership]time.Duration
	entries map[durability.Receipt]time.Duration
	// nested says, of each claim that was changed through the transaction, whether it is running. Reads cannot see that.
	nested map[ownership]bool
}

type ownership struct {
	id    dedup.ID
	token int64
}

// renewClaimInMemory reports false if the renewal has to go to the file.
func (s *Store) renewClaimInMemory(ctx context.Context, change dedup.Change) (bool, error) {
	t := s.writer.open.Load()
	if t == nil {
		return false, nil
	}
	owned, err := s.claimReader.exists(ctx, `SELECT 1 FROM gulo_claims WHERE `+ownedClaim, change.ID[:], change.Token)
	if err != nil {
		return false, err
	}

	r, claim := &t.renewals, ownership{change.ID, change.Token}
	r.mu.Lock()
	defer r.mu.Unlock()
	if running, changed := r.nested[claim]; changed {
		owned = running
	}
	if !owned || r.closed || s.writer.rolledBack.Load() {
		return false, nil
	}
	put(&r.claims, claim, change.Lease)
	return true, nil
}

// renewEntriesInMemory returns nil if the renewals have to go to the file.
func (s *Store) renewEntriesInMemory(ctx context.Context, receipts []durability.Receipt, lease time.Duration) ([]bool, error) {
	t := s.writer.open.Load()
	if t == nil {
		return nil, nil
	}
	owned := make([]bool, len(receipts))
	for i, receipt := range receipts {
		found, err := s.claimReader.exists(ctx, `SELECT 1 FROM gulo_envelopes WHERE `+leasedEntry, receipt.Sequence, receipt.Token)
		if err != nil {
			return nil, err
		}
		owned[i] = found
	}

	r := &t.renewals
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || s.writer.rolledBack.Load() {
		return nil, nil
	}
	for _, receipt := range receipts {
		put(&r.entries, receipt, lease)
	}
	return owned, nil
}

// note records a change that was applied through the transaction.
func (r *renewals) note(change dedup.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	put(&r.nested, ownership{change.ID, change.Token}, change.Action == dedup.ActionClaim || change.Action == dedup.ActionRenew)
}

// close sends later renewals to the file, and reports whether any were taken.
func (r *renewals) close() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return len(r.claims)+len(r.entries) > 0
}

// flush writes the renewals. It keeps them, since a rollback may undo the write.
func (r *renewals) flush(ctx context.Context, s session) error {
	r.mu.Lock()
	claims, entries := maps.Clone(r.claims), maps.Clone(r.entries)
	r.mu.Unlock()
	for claim, lease := range claims {
		if _, err := s.applyChange(ctx, dedup.Change{Action: dedup.ActionRenew, ID: claim.id, Token: claim.token, Lease: lease}); err != nil {
			return err
		}
	}
	for receipt, lease := range entries {
		if _, err := s.renewEntry(ctx, receipt, lease); err != nil {
			return err
		}
	}
	return nil
}

// put makes the map on first use. Most transactions are too short to see a renewal.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
