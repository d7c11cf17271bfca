package postgres

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/durability"
)

// unheld says that no live lease is on an envelope e.
const unheld = `(e.token IS NULL OR (e.visible_at <= statement_timestamp() AND NOT {schema}.envelope_renewed(e.sequence, e.token)))`

// fetchDue asks again once it has the lock, which a renewal may have held a moment before.
const fetchDue = `
	WITH due AS MATERIALIZED (
		SELECT ctid AS place, visible_at AS due_at, token IS NOT NULL AS lapsed FROM {schema}.envelopes AS e
		WHERE queue = $1 AND NOT blocked AND visible_at BETWEEN $2 AND statement_timestamp() AND ` + unheld + `
		ORDER BY visible_at, sequence LIMIT $3 FOR UPDATE SKIP LOCKED
	)
	UPDATE {schema}.envelopes AS e
	SET token = $4, visible_at = statement_timestamp() + $5::int8 * interval '1 microsecond', lapses = lapses + lapsed::int4
	FROM due WHERE e.ctid = due.place AND ` + unheld + `
	RETURNING ` + entryColumns + `, sequence, attempts, lapses, lapsed, due_at`

// Fetch implements durability.Queues.
func (s *Store) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	if limit <= 0 {
		return nil, nil
	}
	type leased struct {
		durability.Delivery
		dueAt time.Time
	}
	var rows []leased
	cursor, token := s.cursorOf(queue), rand.Int64()
	t := s.newTrip(forEnvelopes)
	t.add(`SELECT {schema}.advance_groups($1)`, queue)
	t.add(fetchDue, queue, cursor.from(), limit, token, lease.Microseconds()).Query(collectInto(&rows, func(rows pgx.Rows, l *leased) error {
		l.Token = token
		return scanEntry(rows, &l.Entry, &l.Sequence, &l.Attempts, &l.Lapses, &l.Lapsed, &l.dueAt)
	}))
	if err := t.commit(ctx); err != nil || len(rows) == 0 {
		return nil, err
	}
	slices.SortFunc(rows, func(x, y leased) int { return cmp.Or(x.dueAt.Compare(y.dueAt), cmp.Compare(x.Sequence, y.Sequence)) })
	cursor.advance(len(rows), rows[len(rows)-1].dueAt)
	return column(rows, func(l *leased) durability.Delivery { return l.Delivery }), nil
}

const (
	// A busy queue is read from its start once in each cursorPeriod, which finds what committed late.
	cursorPeriod = 500 * time.Millisecond
	busyEntries  = 500
	// cursorSlack covers sends that commit out of order.
	cursorSlack = 50 * time.Millisecond
)

// fetchCursor lets a busy queue skip the index entries of handled envelopes, which stay until a vacuum.
type fetchCursor struct {
	mu      sync.Mutex
	began   time.Time
	fetched int
	reached time.Time
}

func (s *Store) cursorOf(queue string) *fetchCursor {
	cursor, ok := s.fetchCursor.Load(queue)
	if !ok {
		cursor, _ = s.fetchCursor.LoadOrStore(queue, &fetchCursor{})
	}
	return cursor.(*fetchCursor)
}

// from returns the earliest time of delivery to look at.
func (c *fetchCursor) from() pgtype.Timestamptz {
	c.mu.Lock()
	defer c.mu.Unlock()
	busy := c.fetched >= busyEntries
	if time.Since(c.began) >= cursorPeriod {
		c.began, c.fetched, busy = time.Now(), c.fetched/2, false
		if c.fetched < busyEntries {
			c.fetched = 0
		}
	}
	if !busy {
		return pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	}
	return pgtype.Timestamptz{Time: c.reached.Add(-cursorSlack), Valid: true}
}

func (c *fetchCursor) advance(fetched int, reached time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetched, c.reached = c.fetched+fetched, reached
}
