package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
)

// DeadLetters implements durability.Inspector.
func (s *Store) DeadLetters(ctx context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadLetter, error) {
	matching, args := s.deadLettersMatching(filter, limit)
	return list(ctx, s, func(rows pgx.Rows, d *durability.DeadLetter) error {
		d.Failure = &durability.Failure{}
		return scanEntry(rows, &d.Entry, &d.ID, &d.DiedAt, &d.Failure.Reason, &d.Failure.Error, &d.Failure.Attempts)
	}, `SELECT `+entryColumns+`, id, died_at, reason, error, attempts`+matching+` ORDER BY id DESC LIMIT $1`, args...)
}

// DeadGroups implements durability.Inspector.
func (s *Store) DeadGroups(ctx context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadGroup, error) {
	matching, args := s.deadLettersMatching(filter, limit)
	return list(ctx, s, func(rows pgx.Rows, g *durability.DeadGroup) error {
		return rows.Scan(&g.Queue, &g.Name, &g.Handler, &g.Reason, &g.Error, &g.Count, &g.LastDiedAt)
	}, `SELECT queue, name, handler, reason, error, count(*), max(died_at)`+matching+`
		GROUP BY queue, name, handler, reason, error
		ORDER BY count(*) DESC, max(died_at) DESC LIMIT $1`, args...)
}

// replayBytes bounds the envelopes that one transaction moves, apart from its first.
const replayBytes = "33554432"

// ReplayDead implements durability.Inspector. Large messages take several
// transactions, so after an error the count says how many were replayed before it.
func (s *Store) ReplayDead(ctx context.Context, filter durability.DeadFilter, limit int) (total int, err error) {
	type replayed struct {
		queue  string
		chosen int
	}
	history := ``
	if s.migrated(durability.Envelopes, recordsVersion) {
		history = noteReplays
	}
	for {
		matching, args := s.deadLettersMatching(filter, limit-total)
		rows, err := list(ctx, s, func(rows pgx.Rows, r *replayed) error { return rows.Scan(&r.queue, &r.chosen) }, `
			WITH chosen AS MATERIALIZED (
				SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before
				FROM (SELECT id, coalesce(octet_length(envelope), 0) AS bytes`+matching+` ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED) AS locked
			), removed AS (
				DELETE FROM {schema}.dead_letters WHERE id = ANY (ARRAY(SELECT id FROM chosen WHERE bytes_before < `+replayBytes+`)) RETURNING *
			)`+history+`
			INSERT INTO {schema}.envelopes (`+entryColumns+`, blocked, visible_at)
			SELECT `+entryColumns+`, group_key <> '', statement_timestamp() FROM removed ORDER BY id
			RETURNING queue, (SELECT count(*) FROM chosen)`, args...)
		s.announcer.announce(column(rows, func(r *replayed) string { return r.queue })...)
		total += len(rows)
		if len(rows) == 0 || len(rows) == rows[0].chosen {
			return total, err
		}
		limit = total + rows[0].chosen - len(rows) // no more than were there, though some may die again meanwhile
	}
}

// DiscardDead implements durability.Inspector.
func (s *Store) DiscardDead(ctx context.Context, filter durability.DeadFilter, limit int) (int, error) {
	matching, args := s.deadLettersMatching(filter, limit)
	ids, err := list(ctx, s, func(rows pgx.Rows, id *int64) error { return rows.Scan(id) }, deleteOldest(matching)+` RETURNING id`, args...)
	return len(ids), err
}

func deleteOldest(matching string) string {
	return `DELETE FROM {schema}.dead_letters WHERE id = ANY (ARRAY(SELECT id` + matching + ` ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))`
}

func (s *Store) deadLettersMatching(f durability.DeadFilter, limit int) (clauses string, args []any) {
	return s.matching("dead_letters", "id", f, limit)
}

// matching returns a FROM and a WHERE clause, and the arguments, of which the first is limit.
func (s *Store) matching(table, id string, f durability.DeadFilter, limit int) (clauses string, args []any) {
	clauses, args = fmt.Sprintf(` FROM {schema}.%s WHERE %t`, table, f.Cause == ""), []any{max(limit, 0)}
	for _, condition := range []struct {
		set  bool
		sql  string
		with any
	}{
		{len(f.IDs) > 0, id + ` = ANY ($%d::int8[])`, f.IDs},
		{f.BeforeID != 0, id + ` < $%d`, f.BeforeID},
		{f.Queue != "", `queue = $%d`, f.Queue},
		{f.Name != "", `name = $%d`, f.Name},
		{f.Handler != "", `handler = $%d`, f.Handler},
		{f.Reason != "", `reason = $%d`, f.Reason},
		{f.Error != "", `error = $%d`, s.storable.description(f.Error)},
		{f.ErrorContains != "", `strpos(error, $%d) > 0`, s.storable.description(f.ErrorContains)},
		{!f.Since.IsZero(), `died_at >= $%d`, roundedUp(f.Since)},
		{!f.Until.IsZero(), `died_at < $%d`, roundedUp(f.Until)},
	} {
		if condition.set {
			args = append(args, condition.with)
			clauses += ` AND ` + fmt.Sprintf(condition.sql, len(args))
		}
	}
	return clauses, args
}

// roundedUp returns a bound that stored times compare with as they would with t.
func roundedUp(t time.Time) time.Time { return t.Add(time.Microsecond - 1).Truncate(time.Microsecond) }
