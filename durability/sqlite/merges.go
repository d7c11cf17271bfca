package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"math"

	"github.com/gulobus/gulo/durability"
)

var _ durability.Merger = (*Store)(nil)

// mergedAtOnce bounds how long one call keeps the write lock.
const mergedAtOnce = 1000

// stillStored says that a row of gulo_merges has its envelope.
const stillStored = `EXISTS (SELECT 1 FROM gulo_envelopes AS e WHERE e.sequence = gulo_merges.sequence)`

// noteMerge follows the insert of an entry that has a merge.
func (s session) noteMerge(ctx context.Context, merge *durability.Merge, at, due int64) error {
	limit := sql.NullInt64{Int64: at + merge.Limit.Microseconds(), Valid: merge.Limit != 0}
	_, err := s.exec(ctx, `INSERT INTO gulo_merges (sequence, merge_key, keep_last, due_at, limit_at) VALUES (last_insert_rowid(), ?, ?, ?, ?)`,
		merge.Key, merge.KeepLast, due, limit)
	return err
}

// MergeWaiting implements durability.Merger.
func (s *Store) MergeWaiting(ctx context.Context, receipts []durability.Receipt) ([]durability.MergeOutcome, error) {
	err := s.needMigration(ctx, durability.Envelopes, flowVersion)
	if err != nil || len(receipts) == 0 {
		return nil, err
	}
	outcomes := make([]durability.MergeOutcome, len(receipts))
	err = s.writer.write(ctx, func(w session) (err error) {
		for i := 0; i < len(receipts) && err == nil; i++ {
			outcomes[i], err = w.merge(ctx, receipts[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return outcomes, nil
}

// merging is one leased entry among those that wait with its key.
type merging struct {
	session
	own, kept int64
	key       []byte
	keepLast  bool
}

func (s session) merge(ctx context.Context, receipt durability.Receipt) (durability.MergeOutcome, error) {
	ours, err := s.exists(ctx, `SELECT 1 FROM gulo_envelopes WHERE `+leasedEntry, receipt.Sequence, receipt.Token)
	if !ours {
		return durability.MergeGone, err
	}
	m := merging{session: s, own: receipt.Sequence}
	err = s.row(ctx, `SELECT merge_key, keep_last FROM gulo_merges WHERE sequence = ?`, []any{m.own}, &m.key, &m.keepLast)
	if errors.Is(err, sql.ErrNoRows) {
		return durability.MergeStart, nil
	}
	if err == nil {
		err = m.chooseKept(ctx)
	}
	if err != nil {
		return 0, err
	}

	others, err := collect(ctx, s, scanOne[int64], `
		SELECT sequence FROM gulo_merges INDEXED BY gulo_merges_key WHERE merge_key = ? AND sequence NOT IN (?, ?) LIMIT ?`,
		m.key, m.own, m.kept, mergedAtOnce)
	if err != nil {
		return 0, err
	}
	switch {
	case len(others) == mergedAtOnce:
		return durability.MergeAgain, m.drop(ctx, others)
	case m.kept == m.own:
		return durability.MergeStart, errors.Join(m.drop(ctx, others), m.stopWaiting(ctx, m.own))
	}
	return durability.MergeGone, errors.Join(m.drop(ctx, append(others, m.own)), m.holdToDeadline(ctx))
}

func (m *merging) chooseKept(ctx context.Context) error {
	const waiting = `SELECT sequence FROM gulo_merges INDEXED BY gulo_merges_key WHERE merge_key = ? AND ` + stillStored
	if m.keepLast {
		return m.row(ctx, waiting+` ORDER BY sequence DESC LIMIT 1`, []any{m.key}, &m.kept)
	}
	return m.row(ctx, waiting+` AND (sequence = ? OR limit_at IS NULL OR limit_at > max(due_at, ?)) ORDER BY sequence LIMIT 1`,
		[]any{m.key, m.own, now()}, &m.kept)
}

// drop deletes entries. One that is kept for being the last takes on the earliest of their limits.
func (m *merging) drop(ctx context.Context, sequences []int64) error {
	deadline := int64(math.MaxInt64)
	for _, sequence := range sequences {
		var limit sql.NullInt64
		stored, err := changedAny(m.exec(ctx, `DELETE FROM gulo_envelopes WHERE sequence = ?`, sequence))
		if err == nil {
			err = m.row(ctx, `DELETE FROM gulo_merges WHERE sequence = ? RETURNING limit_at`, []any{sequence}, &limit)
		}
		if err != nil {
			return err
		}
		if stored && limit.Valid {
			deadline = min(deadline, limit.Int64)
		}
	}
	if !m.keepLast || deadline == math.MaxInt64 {
		return nil
	}
	_, err := m.exec(ctx, `UPDATE gulo_merges SET limit_at = min(coalesce(limit_at, ?1), ?1) WHERE sequence = ?2`, deadline, m.kept)
	return err
}

func (m *merging) holdToDeadline(ctx context.Context) error {
	var deadline sql.NullInt64
	err := m.row(ctx, `SELECT limit_at FROM gulo_merges WHERE sequence = ?`, []any{m.kept}, &deadline)
	if err != nil || !m.keepLast || !deadline.Valid {
		return err
	}
	_, err = m.exec(ctx, `UPDATE gulo_envelopes SET due_at = min(due_at, ?) WHERE sequence = ?`, deadline.Int64, m.kept)
	if err != nil || deadline.Int64 > now() {
		return err
	}
	// Past the deadline nothing may replace it, or sends that never stop would always be a step ahead.
	return m.stopWaiting(ctx, m.kept)
}

func (m *merging) stopWaiting(ctx context.Context, sequence int64) error {
	_, err := m.exec(ctx, `DELETE FROM gulo_merges WHERE sequence = ?`, sequence)
	return err
}
