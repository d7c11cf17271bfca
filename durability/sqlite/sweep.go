package sqlite

import (
	"context"
	"time"

	"github.com/gulobus/gulo/durability"
)

const activityRetention = 24 * time.Hour

// SweepClaims implements dedup.Store. It takes no lock if no claim has expired.
func (s *Store) SweepClaims(ctx context.Context, limit int) (int, error) {
	at := now()
	expired, err := collect(ctx, s.reader, scanSizedRow, `
		SELECT rowid, coalesce(length(reply), 0) FROM gulo_claims INDEXED BY gulo_claims_sweep
		WHERE sweep_at < ? LIMIT ?`, at, max(limit, 0))
	if err != nil {
		return 0, err
	}
	return s.writer.changeEach(ctx, expired, func(w session, id int64) (int, error) {
		return w.exec(ctx, `DELETE FROM gulo_claims WHERE rowid = ? AND sweep_at < ?`, id, at)
	})
}

// SweepEnvelopes implements durability.Store.
func (s *Store) SweepEnvelopes(ctx context.Context, limit int) (int, error) {
	keys, err := s.sweep(ctx, "gulo_inbox", "inbox_key", "expires_at < ?", now(), limit)
	if err != nil {
		return 0, err
	}
	minutes, err := s.sweep(ctx, "gulo_activity", "minute, queue", "minute < ?", now()-activityRetention.Microseconds(), limit-keys)
	if err != nil || !s.migrated(durability.Envelopes, flowVersion) {
		return keys + minutes, err
	}
	merges, err := s.sweep(ctx, "gulo_merges", "sequence", "due_at < ? AND NOT "+stillStored, now(), limit-keys-minutes)
	return keys + minutes + merges, err
}

// sweep deletes up to limit rows that meet a condition on an indexed time. It takes no lock if there are none.
func (s *Store) sweep(ctx context.Context, table, key, condition string, before int64, limit int) (int, error) {
	if limit <= 0 {
		return 0, nil
	}
	stale := `SELECT ` + key + ` FROM ` + table + ` WHERE ` + condition
	found, err := s.reader.exists(ctx, stale, before)
	if !found {
		return 0, err
	}
	return s.writer.exec(ctx, `DELETE FROM `+table+` WHERE (`+key+`) IN (`+stale+` LIMIT ?)`, before, limit)
}
