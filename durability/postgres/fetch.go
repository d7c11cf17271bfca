package postgres

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
)

// notLeased says that no live lease is on an envelope e.
const notLeased = `(e.token IS NULL OR (e.visible_at <= statement_timestamp() AND NOT {schema}.envelope_renewed(e.sequence, e.token)))`

// fetchDue asks again once it has the lock, which a renewal may have held a moment before.
const fetchDue = `
	WITH due AS MATERIALIZED (
		SELECT ctid AS place, visible_at AS due_at, token IS NOT NULL AS lapsed FROM {schema}.envelopes AS e
		WHERE queue = $1 AND NOT blocked AND visible_at BETWEEN coalesce($2::timestamptz, '-infinity') AND statement_timestamp() AND ` + notLeased + `
		ORDER BY visible_at, sequence LIMIT $3 FOR UPDATE SKIP LOCKED
	), leased AS (
		UPDATE {schema}.envelopes AS e
		SET token = $4, visible_at = statement_timestamp() + $5::interval, lapses = lapses + lapsed::int4
		FROM due WHERE e.ctid = due.place AND ` + notLeased + `
		RETURNING group_key, name, handler, message_id, ticket, envelope, sequence, attempts::int8, lapses::int8, lapsed, due_at
	)
	SELECT *, (SELECT count(*) FROM due) FROM leased ORDER BY due_at, sequence`

// Fetch implements durability.Queues.
func (s *Store) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	if limit <= 0 {
		return nil, nil
	}
	var (
		fetched  []durability.Delivery
		previous durability.Delivery
		reached  time.Time
	)
	cursor, token := s.cursorOf(queue), rand.Int64()
	b := s.newBulk()
	b.waitLongerForLocks()
	b.add(bulkSQL{one: `SELECT {schema}.advance_groups($1)`}, 1, nil, nil)
	addTexts(b, one(queue), itself)
	b.add(bulkSQL{one: fetchDue}, 1, func(row [][]byte) {
		if fetched == nil {
			fetched = make([]durability.Delivery, 0, intOf(row[11]))
		}
		previous = durability.Delivery{
			Entry: durability.Entry{
				Queue: queue, Group: string(row[0]), Name: textOf(row[1], previous.Name), Handler: textOf(row[2], previous.Handler),
				MessageID: string(row[3]), Ticket: string(row[4]), Envelope: bytes.Clone(row[5]),
			},
			Receipt:  durability.Receipt{Sequence: intOf(row[6]), Token: token},
			Attempts: int(intOf(row[7])), Lapses: int(intOf(row[8])), Lapsed: row[9][0] != 0,
		}
		fetched, reached = append(fetched, previous), timeOf(row[10])
	}, nil)
	addTexts(b, one(queue), itself)
	addTimes(b, one(cursor.from()), itself)
	addInts(b, one(int64(limit)), itself)
	addInts(b, one(token), itself)
	addSpans(b, one(lease), itself)
	if err := b.commit(ctx); err != nil || len(fetched) == 0 {
		return nil, err
	}
	cursor.advance(len(fetched), reached)
	return fetched, nil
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

// from returns the earliest time of delivery to look at, or zero for all.
func (c *fetchCursor) from() time.Time {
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
		return time.Time{}
	}
	return c.reached.Add(-cursorSlack)
}

func (c *fetchCursor) advance(fetched int, reached time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetched, c.reached = c.fetched+fetched, reached
}
