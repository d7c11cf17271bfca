package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// recordsVersion is the version of the envelopes' schema that brings messages' histories, queues' levels and the audit.
const recordsVersion = 6

func (s inspection) Ready(ctx context.Context) error {
	return s.needMigration(ctx, durability.Envelopes, recordsVersion)
}

func (s inspection) NoteKeys(ctx context.Context, notes []inspect.KeyNote) error {
	return s.writer.write(ctx, func(w session) (err error) {
		for i := 0; i < len(notes) && err == nil; i++ {
			_, err = w.exec(ctx, `INSERT INTO gulo_message_history (at, message_id, handler, client_key) VALUES (?, ?, ?, ?)`,
				now(), notes[i].MessageID, notes[i].Handler, notes[i].Key)
		}
		return err
	})
}

// noteReplay takes a time and a dead letter's id.
const noteReplay = `
	INSERT INTO gulo_message_history (at, message_id, handler, died_at, reason, error, attempts)
	SELECT ?, message_id, handler, died_at, reason, error, attempts FROM gulo_dead_letters WHERE id = ? AND message_id <> ''`

func (s inspection) History(ctx context.Context, messageID, handler string, limit int) ([]inspect.Past, error) {
	return collect(ctx, s.reader, func(rows *sql.Rows, p *inspect.Past) error {
		var at, diedAt int64
		err := rows.Scan(&at, &diedAt, &p.Key, &p.Reason, &p.Error, &p.Attempts)
		p.At, p.DiedAt = time.UnixMicro(at), time.UnixMicro(diedAt)
		return err
	}, `
		SELECT at, died_at, client_key, reason, error, attempts FROM gulo_message_history INDEXED BY gulo_message_history_message
		WHERE message_id = ? AND handler = ? ORDER BY id DESC LIMIT ?`, messageID, handler, limit)
}

func (s inspection) NotedUnder(ctx context.Context, keys []string, limit int) ([]string, error) {
	return collect(ctx, s.reader, scanOne[string], `
		SELECT message_id FROM gulo_message_history INDEXED BY gulo_message_history_key
		WHERE client_key IN (SELECT value FROM json_each(?)) AND client_key <> '' GROUP BY message_id ORDER BY max(id) DESC LIMIT ?`, jsonList(keys), limit)
}

func thisMinute() int64 { return time.Now().Truncate(time.Minute).UnixMicro() }

const addLevel = `INSERT INTO gulo_queue_levels (minute, queue, ready, oldest_age) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`

func (s inspection) BeginLevels(ctx context.Context) (bool, error) {
	return changedAny(s.writer.exec(ctx, addLevel, thisMinute(), "", 0, 0))
}

func (s inspection) AddLevels(ctx context.Context, queues []durability.QueueStats) error {
	minute := thisMinute()
	return s.writer.write(ctx, func(w session) (err error) {
		for i := 0; i < len(queues) && err == nil; i++ {
			_, err = w.exec(ctx, addLevel, minute, queues[i].Queue, queues[i].Ready, queues[i].OldestAge.Microseconds())
		}
		return err
	})
}

func (s inspection) Levels(ctx context.Context, span time.Duration) ([]inspect.Level, error) {
	return collect(ctx, s.reader, func(rows *sql.Rows, l *inspect.Level) error {
		var minute int64
		err := rows.Scan(&minute, &l.Queue, &l.Ready, &l.OldestAge)
		l.Minute, l.OldestAge = time.UnixMicro(minute), l.OldestAge*time.Microsecond
		return err
	}, `SELECT minute, queue, ready, oldest_age FROM gulo_queue_levels WHERE minute > ? AND queue <> '' ORDER BY minute, queue`, now()-span.Microseconds())
}

func (s inspection) BeginAudit(ctx context.Context, change inspect.Change) (id int64, err error) {
	err = s.writer.write(ctx, func(w session) error {
		return w.row(ctx, `INSERT INTO gulo_audit (at, operator, action, subject) VALUES (?, ?, ?, ?) RETURNING id`,
			[]any{now(), change.Operator, change.Action, change.Subject}, &id)
	})
	return id, err
}

func (s inspection) EndAudit(ctx context.Context, change inspect.Change) error {
	_, err := s.writer.exec(ctx, `UPDATE gulo_audit SET count = ?, error = ? WHERE id = ?`, change.Count, change.Error, change.ID)
	return err
}

func (s inspection) Audit(ctx context.Context, before int64, limit int) ([]inspect.Change, error) {
	return collect(ctx, s.reader, func(rows *sql.Rows, c *inspect.Change) error {
		var at int64
		err := rows.Scan(&c.ID, &at, &c.Operator, &c.Action, &c.Subject, &c.Finished, &c.Count, &c.Error)
		c.At = time.UnixMicro(at)
		return err
	}, `SELECT id, at, operator, action, subject, count IS NOT NULL, coalesce(count, 0), error FROM gulo_audit WHERE id < ? ORDER BY id DESC LIMIT ?`, before, limit)
}

// SweepDead reads only the oldest, since ids grow with time.
func (s inspection) SweepDead(ctx context.Context, age time.Duration, limit int) (int, error) {
	old, err := collect(ctx, s.reader, scanSizedRow, `
		SELECT id, size FROM (
			SELECT id, died_at, coalesce(length(envelope), 0) AS size FROM gulo_dead_letters AS d NOT INDEXED
			WHERE NOT EXISTS (SELECT 1 FROM gulo_saga_troubles WHERE letter = d.id) ORDER BY id LIMIT ?
		) WHERE died_at < ?`, limit, now()-age.Microseconds())
	if err != nil {
		return 0, err
	}
	return s.writer.changeEach(ctx, old, func(w session, id int64) (int, error) { return w.exec(ctx, deleteDeadLetter, id) })
}
