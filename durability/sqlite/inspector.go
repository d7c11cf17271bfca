package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/gulobus/gulo/durability"
)

// scheduleBatch is how many entries RunScheduled changes before it lets other writers in.
const scheduleBatch = 2000

// queueNames hops from each queue of a table to the next through an index, without reading the rows between.
func queueNames(table string) string {
	return `WITH RECURSIVE hops (queue) AS (
			SELECT min(queue) FROM ` + table + `
			UNION ALL
			SELECT (SELECT min(queue) FROM ` + table + ` WHERE queue > hops.queue) FROM hops WHERE queue IS NOT NULL
		) SELECT queue FROM hops WHERE queue IS NOT NULL`
}

// notYetDue takes a time. It names every queue and both values of blocked, to reach due_at in the index.
var notYetDue = `FROM gulo_envelopes INDEXED BY gulo_envelopes_due
	WHERE queue IN (` + queueNames("gulo_envelopes") + `) AND blocked IN (0, 1) AND due_at > ?1`

// QueueStats implements durability.Inspector.
func (s *Store) QueueStats(ctx context.Context) ([]durability.QueueStats, error) {
	at := now()
	return collect(ctx, s.reader, func(rows *sql.Rows, q *durability.QueueStats) error {
		var due, oldest int64
		err := rows.Scan(&q.Queue, &due, &q.Running, &q.Scheduled, &q.Dead, &oldest)
		q.Ready, q.OldestAge = int(due)-q.Running, time.UnixMicro(at).Sub(time.UnixMicro(oldest))
		return err
	}, `
		SELECT q.queue,
			(SELECT count(*) FROM gulo_envelopes WHERE queue = q.queue AND blocked IN (0, 1) AND due_at <= ?1),
			(SELECT count(*) FROM gulo_envelopes WHERE queue = q.queue AND leased_until > ?1 AND +due_at <= ?1),
			(SELECT count(*) FROM gulo_envelopes WHERE queue = q.queue AND blocked IN (0, 1) AND due_at > ?1),
			(SELECT count(*) FROM gulo_dead_letters WHERE queue = q.queue),
			min(?1,
				coalesce((SELECT due_at FROM gulo_envelopes WHERE queue = q.queue AND blocked = 1 ORDER BY due_at LIMIT 1), ?1),
				coalesce((SELECT due_at FROM gulo_envelopes WHERE queue = q.queue AND blocked = 0
					AND coalesce(leased_until, 0) <= ?1 ORDER BY due_at LIMIT 1), ?1))
		FROM (
			SELECT queue FROM (`+queueNames("gulo_envelopes")+`)
			UNION SELECT queue FROM (`+queueNames("gulo_dead_letters")+`)
		) AS q
		ORDER BY q.queue`, at)
}

// ScheduledEntries implements durability.Inspector.
func (s *Store) ScheduledEntries(ctx context.Context, limit int) ([]durability.Entry, error) {
	return collect(ctx, s.reader, func(rows *sql.Rows, e *durability.Entry) error {
		var (
			due          int64
			reason, text sql.NullString
			attempts     int
		)
		err := scanEntry(rows, e, &due, &reason, &text, &attempts)
		e.At = time.UnixMicro(due)
		if reason.Valid {
			e.Failure = &durability.Failure{Reason: reason.String, Error: text.String, Attempts: attempts}
		}
		return err
	}, `SELECT `+entryColumns+`, due_at, reason, error, attempts `+notYetDue+` ORDER BY due_at, sequence LIMIT ?2`,
		now(), max(limit, 0))
}

// RunScheduled implements durability.Inspector. It commits in batches, and after an error returns how many it had changed.
func (s *Store) RunScheduled(ctx context.Context) (total int, err error) {
	at := now()
	for {
		scheduled, err := collect(ctx, s.reader, scanSizedRow,
			`SELECT sequence, coalesce(length(envelope), 0) `+notYetDue+` LIMIT ?2`, at, scheduleBatch)
		if err != nil {
			return total, err
		}
		changed, err := s.writer.changeEach(ctx, scheduled, func(w session, sequence int64) (int, error) {
			return w.exec(ctx, `UPDATE gulo_envelopes SET due_at = ?1 WHERE sequence = ?2 AND due_at > ?1`, at, sequence)
		})
		total += changed
		if err != nil || len(scheduled) < scheduleBatch {
			return total, err
		}
	}
}

// AddActivity implements durability.Inspector.
func (s *Store) AddActivity(ctx context.Context, counts []durability.Activity) error {
	minute := thisMinute()
	return s.writer.write(ctx, func(w session) error {
		for _, count := range counts {
			_, err := w.exec(ctx, `
				INSERT INTO gulo_activity (minute, queue, handled, retried, dead) VALUES (?, ?, ?, ?, ?)
				ON CONFLICT DO UPDATE
				SET handled = handled + excluded.handled, retried = retried + excluded.retried, dead = dead + excluded.dead`,
				minute, count.Queue, count.Handled, count.Retried, count.Dead)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Activity implements durability.Inspector. It includes the minute in which the span begins.
func (s *Store) Activity(ctx context.Context, span time.Duration) ([]durability.Activity, error) {
	return collect(ctx, s.reader, func(rows *sql.Rows, a *durability.Activity) error {
		var minute int64
		err := rows.Scan(&minute, &a.Queue, &a.Handled, &a.Retried, &a.Dead)
		a.Minute = time.UnixMicro(minute)
		return err
	}, `SELECT minute, queue, handled, retried, dead FROM gulo_activity WHERE minute >= ? ORDER BY minute, queue`,
		time.Now().Add(-span).Truncate(time.Minute).UnixMicro())
}

// SaveManifest implements durability.Inspector.
func (s *Store) SaveManifest(ctx context.Context, manifest []byte) error {
	_, err := s.writer.exec(ctx, `INSERT OR REPLACE INTO gulo_manifest (id, manifest) VALUES (1, ?)`, manifest)
	return err
}

// Manifest implements durability.Inspector.
func (s *Store) Manifest(ctx context.Context) (manifest []byte, err error) {
	if err = s.reader.row(ctx, `SELECT manifest FROM gulo_manifest`, nil, &manifest); errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return manifest, err
}
