package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// recordsVersion is the version of the envelopes' schema that brings messages' histories, queues' levels and the audit.
const recordsVersion = 5

func (s inspection) Ready(ctx context.Context) error {
	return s.needMigration(ctx, durability.Envelopes, recordsVersion)
}

func (s inspection) NoteKeys(ctx context.Context, notes []inspect.KeyNote) error {
	_, err := s.change(ctx, `
		INSERT INTO {schema}.message_history (message_id, handler, client_key) SELECT * FROM unnest($1::text[], $2::text[], $3::text[])`,
		column(notes, func(n *inspect.KeyNote) string { return n.MessageID }),
		column(notes, func(n *inspect.KeyNote) string { return n.Handler }),
		column(notes, func(n *inspect.KeyNote) string { return s.storable.description(n.Key) }))
	return err
}

// noteReplays is a step of a statement that has removed dead letters.
const noteReplays = `, noted AS (
	INSERT INTO {schema}.message_history (message_id, handler, died_at, reason, error, attempts)
	SELECT message_id, handler, died_at, reason, error, attempts FROM removed WHERE message_id <> ''
)`

func (s inspection) History(ctx context.Context, messageID, handler string, limit int) ([]inspect.Past, error) {
	return list(ctx, s.Store, func(rows pgx.Rows, p *inspect.Past) error {
		return rows.Scan(&p.At, &p.DiedAt, &p.Key, &p.Reason, &p.Error, &p.Attempts)
	}, `
		SELECT at, died_at, client_key, reason, error, attempts FROM {schema}.message_history
		WHERE hashtext(message_id) = hashtext($1) AND message_id = $1 AND handler = $2 ORDER BY at DESC LIMIT $3`, messageID, handler, limit)
}

func (s inspection) NotedUnder(ctx context.Context, keys []string, limit int) ([]string, error) {
	return list(ctx, s.Store, func(rows pgx.Rows, id *string) error { return rows.Scan(id) }, `
		SELECT message_id FROM {schema}.message_history WHERE client_key = ANY ($1::text[]) AND client_key <> ''
		GROUP BY message_id ORDER BY max(at) DESC LIMIT $2`,
		column(keys, func(key *string) string { return s.storable.description(*key) }), limit)
}

const thisMinute = `date_trunc('minute', statement_timestamp())`

func (s inspection) BeginLevels(ctx context.Context) (bool, error) {
	taken, err := s.change(ctx, `INSERT INTO {schema}.queue_levels VALUES (`+thisMinute+`, 0, 0, '') ON CONFLICT DO NOTHING`)
	return taken > 0, err
}

func (s inspection) AddLevels(ctx context.Context, queues []durability.QueueStats) error {
	_, err := s.change(ctx, `
		INSERT INTO {schema}.queue_levels SELECT `+thisMinute+`, * FROM unnest($1::int8[], $2::int8[], $3::text[]) ON CONFLICT DO NOTHING`,
		column(queues, func(q *durability.QueueStats) int64 { return int64(q.Ready) }),
		column(queues, func(q *durability.QueueStats) int64 { return q.OldestAge.Microseconds() }),
		column(queues, func(q *durability.QueueStats) string { return q.Queue }))
	return err
}

func (s inspection) Levels(ctx context.Context, span time.Duration) ([]inspect.Level, error) {
	return list(ctx, s.Store, func(rows pgx.Rows, l *inspect.Level) error {
		return rows.Scan(&l.Minute, &l.Queue, &l.Ready, &l.OldestAge)
	}, `
		SELECT minute, queue, ready, oldest_age * interval '1 microsecond' FROM {schema}.queue_levels
		WHERE minute > statement_timestamp() - $1::int8 * interval '1 microsecond' AND queue <> ''
		ORDER BY minute, queue COLLATE "C"`, span.Microseconds())
}

func (s inspection) BeginAudit(ctx context.Context, change inspect.Change) (int64, error) {
	ids, err := lookUp(ctx, s.Store, func(rows pgx.Rows, id *int64) error { return rows.Scan(id) },
		`INSERT INTO {schema}.audit (operator, action, subject) VALUES ($1, $2, $3) RETURNING id`,
		s.storable.description(change.Operator), change.Action, s.storable.description(change.Subject))
	if err != nil {
		return 0, err
	}
	return ids[0], nil
}

func (s inspection) EndAudit(ctx context.Context, change inspect.Change) error {
	_, err := s.change(ctx, `UPDATE {schema}.audit SET count = $2, error = $3 WHERE id = $1`, change.ID, change.Count, s.storable.description(change.Error))
	return err
}

func (s inspection) Audit(ctx context.Context, before int64, limit int) ([]inspect.Change, error) {
	return list(ctx, s.Store, func(rows pgx.Rows, c *inspect.Change) error {
		return rows.Scan(&c.ID, &c.At, &c.Operator, &c.Action, &c.Subject, &c.Finished, &c.Count, &c.Error)
	}, `
		SELECT id, at, operator, action, subject, count IS NOT NULL, coalesce(count, 0), error
		FROM {schema}.audit WHERE id < $1 ORDER BY id DESC LIMIT $2`, before, limit)
}

// SweepDead reads only the oldest, since ids grow with time and died_at has no index.
func (s inspection) SweepDead(ctx context.Context, age time.Duration, limit int) (int, error) {
	return s.change(ctx, `
		DELETE FROM {schema}.dead_letters WHERE id = ANY (ARRAY(
			SELECT id FROM {schema}.dead_letters WHERE died_at < statement_timestamp() - $1::int8 * interval '1 microsecond' AND id = ANY (ARRAY(
				SELECT id FROM {schema}.dead_letters AS d
				WHERE (SELECT true FROM {schema}.saga_troubles WHERE letter = d.id) IS NULL ORDER BY id LIMIT $2
			)) FOR UPDATE SKIP LOCKED
		))`, age.Microseconds(), limit)
}
