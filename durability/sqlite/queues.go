package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
)

// leasedEntry takes a receipt's sequence and token.
const leasedEntry = `sequence = ? AND token = ?`

// Renew implements durability.Queues. It does not wait for a handler's transaction in this store.
func (s *Store) Renew(ctx context.Context, receipts []durability.Receipt, lease time.Duration) ([]bool, error) {
	for {
		owned, err := s.renewEntriesInMemory(ctx, receipts, lease)
		if owned != nil || err != nil {
			return owned, err
		}
		owned = make([]bool, len(receipts))
		err = s.writer.tryWrite(ctx, func(w session) (err error) {
			for i := 0; i < len(receipts) && err == nil; i++ {
				owned[i], err = w.renewEntry(ctx, receipts[i], lease)
			}
			return err
		})
		if err == nil {
			return owned, nil
		}
		if !errors.Is(err, errLocked) {
			return nil, err
		}
	}
}

func (s session) renewEntry(ctx context.Context, receipt durability.Receipt, lease time.Duration) (bool, error) {
	return changedAny(s.exec(ctx, `UPDATE gulo_envelopes SET leased_until = ? WHERE `+leasedEntry,
		now()+lease.Microseconds(), receipt.Sequence, receipt.Token))
}

// Settle implements durability.Queues.
func (s *Store) Settle(ctx context.Context, settlements []durability.Settlement) ([]bool, error) {
	owned := make([]bool, len(settlements))
	err := s.writer.write(ctx, func(w session) (err error) {
		for i := 0; i < len(settlements) && err == nil; i++ {
			owned[i], err = w.settleEntry(ctx, settlements[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return owned, nil
}

func (s session) settleEntry(ctx context.Context, end durability.Settlement) (bool, error) {
	failure := end.Failure
	switch end.Outcome {
	case durability.Done:
		return s.deleteEntry(ctx, end.Receipt)
	case durability.Retry:
		return changedAny(s.exec(ctx, `
			UPDATE gulo_envelopes SET token = NULL, leased_until = NULL, due_at = ?, reason = ?, error = ?, attempts = ?
			WHERE `+leasedEntry,
			now()+end.Delay.Microseconds(), failure.Reason, failure.Error, failure.Attempts, end.Sequence, end.Token))
	case durability.Dead:
		_, err := s.exec(ctx, `
			INSERT INTO gulo_dead_letters (`+entryColumns+`, died_at, reason, error, attempts)
			SELECT `+entryColumns+`, ?, ?, ?, ? FROM gulo_envelopes WHERE `+leasedEntry,
			now(), failure.Reason, failure.Error, failure.Attempts, end.Sequence, end.Token)
		if err != nil {
			return false, err
		}
		return s.deleteEntry(ctx, end.Receipt)
	}
	return false, fmt.Errorf("a settlement has the unknown outcome %d", end.Outcome)
}

func (s session) deleteEntry(ctx context.Context, receipt durability.Receipt) (bool, error) {
	return changedAny(s.exec(ctx, `DELETE FROM gulo_envelopes WHERE `+leasedEntry, receipt.Sequence, receipt.Token))
}

// Cancel implements durability.Queues.
func (s *Store) Cancel(ctx context.Context, ticket string) (int, error) {
	return s.writer.exec(ctx, cancelEntries, ticket, now())
}

// cancelEntries takes a ticket and a time.
const cancelEntries = `DELETE FROM gulo_envelopes INDEXED BY gulo_envelopes_ticket
	WHERE ticket = ? AND ticket <> '' AND ` + notLeased

// Watch implements durability.Store. SQLite has no notifications, so other processes' work is found by polling.
func (s *Store) Watch(ctx context.Context, wake func(queue string)) error {
	wake("")
	<-ctx.Done()
	return ctx.Err()
}
