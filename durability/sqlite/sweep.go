package sqlite

import (
	"context"
	"time"
)

const activityRetention = 24 * time.Hour

// SweepClaims implements dedup.Store.
func (s *Store) SweepClaims(ctx context.Context, limit int) (int, error) {
	return s.sweep(ctx, "gulo_claims", "rowid", "sweep_at", now(), limit)
}

// SweepEnvelopes implements durability.Store.
func (s *Store) SweepEnvelopes(ctx context.Context, limit int) (int, error) {
	keys, err := s.sweep(ctx, "gulo_inbox", "inbox_key", "expires_at", now(), limit)
	if err != nil {
		return 0, err
	}
	minutes, err := s.sweep(ctx, "gulo_activity", "minute, queue", "minute", now()-activityRetention.Microseconds(), limit-keys)
	return keys + minutes, err
}

// sweep deletes up to limit rows whose indexed time column is before a time. It takes no lock if there are none.
func (s *Store) sweep(ctx context.Context, table, key, column string, before int64, limit int) (int, error) {
	if limit <= 0 {
		return 0, nil
	}
	stale := `SELECT ` + key + ` FROM ` + table + ` WHERE ` + column + ` < ?`
	if found, err := s.reader.exists(ctx, stale, before); !found {
		return 0, err
	}
	return s.writer.exec(ctx, `DELETE FROM `+table+` WHERE (`+key+`) IN (`+stale+` LIMIT ?)`, before, limit)
}
