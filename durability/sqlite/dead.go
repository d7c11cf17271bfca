package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
)

// DeadLetters implements durability.Inspector.
func (s *Store) DeadLetters(ctx context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadLetter, error) {
	matching, args := deadLettersMatching(filter)
	return collect(ctx, s.reader, scanDeadLetter,
		`SELECT `+deadColumns+matching+` ORDER BY id DESC LIMIT ?`, append(args, max(limit, 0))...)
}

const deadColumns = entryColumns + `, id, died_at, reason, error, attempts`

func scanDeadLetter(rows *sql.Rows, d *durability.DeadLetter) error {
	var diedAt int64
	d.Failure = &durability.Failure{}
	err := scanEntry(rows, &d.Entry, &d.ID, &diedAt, &d.Failure.Reason, &d.Failure.Error, &d.Failure.Attempts)
	d.DiedAt = time.UnixMicro(diedAt)
	return err
}

// DeadGroups implements durability.Inspector.
func (s *Store) DeadGroups(ctx context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadGroup, error) {
	matching, args := deadLettersMatching(filter)
	return collect(ctx, s.reader, func(rows *sql.Rows, g *durability.DeadGroup) error {
		var lastDiedAt int64
		err := rows.Scan(&g.Queue, &g.Name, &g.Handler, &g.Reason, &g.Error, &g.Count, &lastDiedAt)
		g.LastDiedAt = time.UnixMicro(lastDiedAt)
		return err
	}, `SELECT queue, name, handler, reason, error, count(*), max(died_at)`+matching+`
		GROUP BY queue, name, handler, reason, error
		ORDER BY count(*) DESC, max(died_at) DESC LIMIT ?`, append(args, max(limit, 0))...)
}

// ReplayDead implements durability.Inspector. It commits every 8 MiB, and after an error returns how many it had moved.
func (s *Store) ReplayDead(ctx context.Context, filter durability.DeadFilter, limit int) (int, error) {
	return s.removeDead(ctx, filter, limit, func(w session, id int64) (int, error) {
		_, err := w.exec(ctx, `
			INSERT INTO gulo_envelopes (`+entryColumns+`, due_at, blocked)
			SELECT `+entryColumns+`, ?, EXISTS (
				SELECT 1 FROM gulo_envelopes INDEXED BY gulo_envelopes_group
				WHERE queue = dead.queue AND group_key = dead.group_key AND group_key <> ''
			)
			FROM gulo_dead_letters AS dead WHERE id = ?`, now(), id)
		if err == nil && s.migrated(durability.Envelopes, recordsVersion) {
			_, err = w.exec(ctx, noteReplay, now(), id)
		}
		if err != nil {
			return 0, err
		}
		return w.exec(ctx, deleteDeadLetter, id)
	})
}

// DiscardDead implements durability.Inspector.
func (s *Store) DiscardDead(ctx context.Context, filter durability.DeadFilter, limit int) (int, error) {
	return s.removeDead(ctx, filter, limit, func(w session, id int64) (int, error) { return w.exec(ctx, deleteDeadLetter, id) })
}

const deleteDeadLetter = `DELETE FROM gulo_dead_letters WHERE id = ?`

// removeDead searches before it takes the write lock, since a filter may have to
// read every row. If others remove some of what it found, it searches again.
func (s *Store) removeDead(
	ctx context.Context, filter durability.DeadFilter, limit int, remove func(w session, id int64) (int, error),
) (total int, err error) {
	matching, args := deadLettersMatching(filter)
	for total < limit {
		found, err := collect(ctx, s.reader, scanSizedRow,
			`SELECT id, coalesce(length(envelope), 0)`+matching+` ORDER BY id LIMIT ?`, append(args, limit-total)...)
		if err != nil {
			return total, err
		}
		removed, err := s.writer.changeEach(ctx, found, remove)
		total += removed
		if err != nil || removed == len(found) {
			return total, err
		}
	}
	return total, nil
}

func deadLettersMatching(f durability.DeadFilter) (clauses string, args []any) {
	return matching("gulo_dead_letters", "id", f)
}

// matching returns a FROM and a WHERE clause, and their arguments.
func matching(table, id string, f durability.DeadFilter) (clauses string, args []any) {
	clauses = fmt.Sprintf(` FROM %s WHERE %t`, table, f.Cause == "")
	ids, _ := json.Marshal(f.IDs) // numbers always encode
	for _, condition := range []struct {
		set  bool
		sql  string
		with any
	}{
		{len(f.IDs) > 0, id + ` IN (SELECT value FROM json_each(?))`, string(ids)},
		{f.BeforeID != 0, id + ` < ?`, f.BeforeID},
		{f.Queue != "", `queue = ?`, f.Queue},
		{f.Name != "", `name = ?`, f.Name},
		{f.Handler != "", `handler = ?`, f.Handler},
		{f.Reason != "", `reason = ?`, f.Reason},
		{f.Error != "", `error = ?`, f.Error},
		{f.ErrorContains != "", `instr(error, ?) > 0`, f.ErrorContains},
		{!f.Since.IsZero(), `died_at >= ?`, microsecondsUp(f.Since)},
		{!f.Until.IsZero(), `died_at < ?`, microsecondsUp(f.Until)},
	} {
		if condition.set {
			clauses, args = clauses+` AND `+condition.sql, append(args, condition.with)
		}
	}
	return clauses, args
}

// microsecondsUp rounds a bound so that stored times compare with it as they would with t.
func microsecondsUp(t time.Time) int64 { return t.Add(time.Microsecond - 1).UnixMicro() }
