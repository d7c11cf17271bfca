package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
)

const notYetDue = `token IS NULL AND visible_at > statement_timestamp()`

// QueueStats implements durability.Inspector.
func (s *Store) QueueStats(ctx context.Context) ([]durability.QueueStats, error) {
	return list(ctx, s, func(rows pgx.Rows, q *durability.QueueStats) error {
		return rows.Scan(&q.Queue, &q.Ready, &q.Running, &q.Scheduled, &q.Dead, &q.OldestAge)
	}, `
		WITH waiting AS (
			SELECT queue,
				count(*) FILTER (WHERE visible_at <= statement_timestamp() AND NOT running) AS ready,
				count(*) FILTER (WHERE running) AS running,
				count(*) FILTER (WHERE `+notYetDue+`) AS scheduled,
				min(visible_at) FILTER (WHERE NOT running) AS oldest
			FROM {schema}.envelopes, LATERAL (
				SELECT `+isRunning+` AS running
			) AS lease
			GROUP BY queue
		), dead AS (
			SELECT queue, count(*) AS dead FROM {schema}.dead_letters GROUP BY queue
		)
		SELECT queue, coalesce(ready, 0), coalesce(running, 0), coalesce(scheduled, 0), coalesce(dead, 0),
			greatest(statement_timestamp() - oldest, interval '0')
		FROM waiting FULL JOIN dead USING (queue)
		ORDER BY queue COLLATE "C"`)
}

// ScheduledEntries implements durability.Inspector.
func (s *Store) ScheduledEntries(ctx context.Context, limit int) ([]durability.Entry, error) {
	return list(ctx, s, func(rows pgx.Rows, e *durability.Entry) error {
		var (
			retried bool
			failure durability.Failure
		)
		err := scanEntry(rows, e, &e.At, &retried, &failure.Reason, &failure.Error, &failure.Attempts)
		if retried {
			e.Failure = &failure
		}
		return err
	}, `
		SELECT `+entryColumns+`, visible_at, reason IS NOT NULL, coalesce(reason, ''), coalesce(error, ''), attempts
		FROM {schema}.envelopes WHERE `+notYetDue+` ORDER BY visible_at, sequence LIMIT $1`, max(limit, 0))
}

// RunScheduled implements durability.Inspector.
func (s *Store) RunScheduled(ctx context.Context) (changed int, err error) {
	t := s.newRoundTrip(forOperators)
	t.add(`UPDATE {schema}.envelopes SET visible_at = statement_timestamp() WHERE ` + notYetDue).Exec(countInto(&changed))
	err = t.inspect(ctx)
	if err != nil {
		return 0, err
	}
	return changed, nil
}

// AddActivity implements durability.Inspector.
func (s *Store) AddActivity(ctx context.Context, counts []durability.Activity) error {
	_, err := s.change(ctx, `
		INSERT INTO {schema}.activity AS a (minute, queue, handled, retried, dead)
		SELECT `+thisMinute+`, queue, sum(handled), sum(retried), sum(dead)
		FROM unnest($1::text[], $2::int8[], $3::int8[], $4::int8[]) AS counts (queue, handled, retried, dead)
		GROUP BY queue ORDER BY queue
		ON CONFLICT (minute, queue) DO UPDATE
		SET handled = a.handled + excluded.handled, retried = a.retried + excluded.retried, dead = a.dead + excluded.dead`,
		column(counts, func(a *durability.Activity) string { return a.Queue }),
		column(counts, func(a *durability.Activity) int64 { return int64(a.Handled) }),
		column(counts, func(a *durability.Activity) int64 { return int64(a.Retried) }),
		column(counts, func(a *durability.Activity) int64 { return int64(a.Dead) }))
	return err
}

// Activity implements durability.Inspector. It includes the minute in which the span begins.
func (s *Store) Activity(ctx context.Context, span time.Duration) ([]durability.Activity, error) {
	return list(ctx, s, func(rows pgx.Rows, a *durability.Activity) error {
		return rows.Scan(&a.Minute, &a.Queue, &a.Handled, &a.Retried, &a.Dead)
	}, `
		SELECT minute, queue, handled, retried, dead FROM {schema}.activity
		WHERE minute >= date_trunc('minute', statement_timestamp() - $1::int8 * interval '1 microsecond')
		ORDER BY minute, queue COLLATE "C"`, span.Microseconds())
}

// SaveManifest implements durability.Inspector.
func (s *Store) SaveManifest(ctx context.Context, manifest []byte) error {
	_, err := s.change(ctx, `INSERT INTO {schema}.manifest VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET manifest = excluded.manifest`, manifest)
	return err
}

// Manifest implements durability.Inspector.
func (s *Store) Manifest(ctx context.Context) ([]byte, error) {
	saved, err := list(ctx, s, func(rows pgx.Rows, manifest *[]byte) error { return rows.Scan(manifest) }, `SELECT manifest FROM {schema}.manifest`)
	if len(saved) == 0 {
		return nil, err
	}
	return saved[0], nil
}
