package queue

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/port"
)

// MergeHeader marks the envelope of a Unique or Debounce send, so that no other delivery asks the store whether to start.
const MergeHeader = "gulo-merge"

// CheckMerges fails if the store's schema is too old for Unique and Debounce.
func (s *Set) CheckMerges(ctx context.Context) error {
	if s.mergesChecked.Load() {
		return nil
	}
	err := s.withStoreTimeout(ctx, func(ctx context.Context) error {
		_, err := s.abilities.Merges.MergeWaiting(ctx, nil)
		return err
	})
	if err != nil && !errors.Is(err, durability.ErrNeedsMigration) {
		return s.runner.StoreFailure(ctx, err)
	}
	s.mergesChecked.Store(err == nil)
	return err
}

func (s *Set) writeMerges(ctx context.Context, receipts []durability.Receipt) ([]durability.MergeOutcome, error) {
	start := s.config.Observer.Now()
	outcomes, err := s.abilities.Merges.MergeWaiting(ctx, receipts)
	s.config.Observer.Store(ctx, "merge", len(receipts), start, err)
	return outcomes, err
}

// merge reports whether the delivery may start. If not, it says what becomes of it.
//
// A guarded handler's message might be a repeat, which must replace no other. Only another build can have marked one.
func (d *delivery) merge(to *Recipient) (decided decision, starts bool) {
	set := d.worker.queue.set
	_, marked := d.envelope.Headers[MergeHeader]
	delete(d.envelope.Headers, MergeHeader)
	if !marked || to.IsGuarded() || d.worker.leases == nil || set.abilities.Merges == nil {
		return decision{}, true
	}
	for {
		outcome, err := set.merges.Do(d.ctx, d.Receipt)
		switch {
		case errors.Is(err, durability.ErrNeedsMigration), outcome == durability.MergeStart:
			return decision{}, true
		case err != nil:
			return putBack(d.Attempts, time.Second, err), false
		case outcome == durability.MergeGone:
			return decision{kind: port.Merged}, false
		}
	}
}
