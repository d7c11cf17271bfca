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
	matching, args := deadLettersMatching(filter, limit)
	return list(ctx, s, func(rows pgx.Rows, d *durability.DeadLetter) error {
		d.Failure = &durability.Failure{}
		return scanEntry(rows, &d.Entry, &d.ID, &d.DiedAt, &d.Failure.Reason, &d.Failure.Error, &d.Failure.Attempts)
	}, `SELECT `+entryColumns+`, id, died_at, reason, error, attempts`+matching+` ORDER BY id DESC LIMIT $1`, args...)
}

// DeadGroups implements durability.Inspector.
func (s *Store) DeadGroups(ctx context.Context, filter durability.DeadFilter, limit int) ([]durability.DeadGroup, error) {
	matching, args := deadLettersMatching(filter, limit)
	return list(ctx, s, func(rows pgx.Rows, g *durability.DeadGroup) error {
		return rows.Scan(&g.Queue, &g.Name, &g.Handler, &g.Reason, &g.Error, &g.Count, &g.LastDiedAt)
	}, `SELECT queue, name, handler, reason, error, count(*), max(died_at)`+matching+`
		GROUP BY queue, name, handler, reason, error
		ORDER BY count(*) DESC, max(died_at) DESC LIMIT $1`, args...)
}

// ReplayDead implements durability.Inspector.
func (s *Store) ReplayDead(ctx context.Context, filter durability.DeadFilter, limit int) (int, error) {
	matching, args := deadLettersMatching(filter, limit)
	queues, err := list(ctx, s, func(rows pgx.Rows, queue *string) error { return rows.Scan(queue) }, `
		WITH removed AS (`+deleteOldest(matching)+` RETURNING *)
		INSERT INTO {schema}.envelopes (`+entryColumns+`, blocked, visible_at)
		SELECT `+entryColumns+`, group_key <> '', statement_timestamp() FROM removed ORDER BY id
		RETURNING queue`, args...)
	s.announcer.announce(queues...)
	return len(queues), err
}

// DiscardDead implements durability.Inspector.
func (s *Store) DiscardDead(ctx context.Context, filter durability.DeadFilter, limit int) (int, error) {
	matching, args := deadLettersMatching(filter, limit)
	ids, err := list(ctx, s, func(rows pgx.Rows, id *int64) error { return rows.Scan(id) }, deleteOldest(matching)+` RETURNING id`, args...)
	return len(ids), err
}

func deleteOldest(matching string) string {
	return `DELETE FROM {schema}.dead_letters WHERE id = ANY (ARRAY(SELECT id` + matching + ` ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))`
}

// deadLettersMatching returns a FROM and a WHERE clause, and the arguments, of which the first is limit.
func deadLettersMatching(f durability.DeadFilter, limit int) (clauses string, args []any) {
	clauses, args = ` FROM {schema}.dead_letters WHERE true`, []any{max(limit, 0)}
	for _, condition := range []struct {
		set  bool
		sql  string
		with any
	}{
		{len(f.IDs) > 0, `id = ANY ($%d::int8[])`, f.IDs},
		{f.BeforeID != 0, `id < $%d`, f.BeforeID},
		{f.Queue != "", `queue = $%d`, f.Queue},
		{f.Name != "", `name = $%d`, f.Name},
		{f.Handler != "", `handler = $%d`, f.Handler},
		{f.Reason != "", `reason = $%d`, f.Reason},
		{f.Error != "", `error = $%d`, f.Error},
		{f.ErrorContains != "", `strpos(error, $%d) > 0`, f.ErrorContains},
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
