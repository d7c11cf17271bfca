package sqlite

import (
	"context"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/migration"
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
func (s *Store) SweepEnvelopes(ctx context.Context, limit int) (total int, err error) {
	for _, stale := range [...]struct {
		table, key, condition string
		age                   time.Duration
		version               int
	}{
		{"gulo_inbox", "inbox_key", "expires_at < ?", 0, migration.First},
		{"gulo_activity", "minute, queue", "minute < ?", activityRetention, migration.First},
		{"gulo_merges", "sequence", "due_at < ? AND NOT " + stillStored, 0, flowVersion},
		{"gulo_sagas", "number", sweepableSaga, 0, sagaVersion},
		{"gulo_message_history", "id", "at < ?", inspect.HistoryRetention, recordsVersion},
		{"gulo_queue_levels", "minute, queue", "minute < ?", inspect.LevelRetention, recordsVersion},
		{"gulo_audit", "id", "at < ?", inspect.AuditRetention, recordsVersion},
	} {
		if stale.version > migration.First && !s.migrated(durability.Envelopes, stale.version) {
			break
		}
		deleted, err := s.sweep(ctx, stale.table, stale.key, stale.condition, now()-stale.age.Microseconds(), limit-total)
		total += deleted
		if err != nil {
			return total, err
		}
	}
	return total, nil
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
