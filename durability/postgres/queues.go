package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
)

const (
	// renewEnvelopes takes a lock that keeps out a takeover. An envelope that is
	// locked already is being sealed or taken over, and the next renewal will tell which.
	renewEnvelopes = `
		WITH asked AS (
			SELECT * FROM unnest($1::int8[], $2::int8[]) WITH ORDINALITY AS asked (sequence, token, position)
		), renewed AS (
			INSERT INTO {schema}.envelope_renewals
			SELECT DISTINCT asked.sequence, asked.token, statement_timestamp() + $3::int8 * interval '1 microsecond'
			FROM asked, LATERAL (
				SELECT FROM {schema}.envelopes WHERE sequence = asked.sequence AND token = asked.token LIMIT 1 FOR KEY SHARE SKIP LOCKED
			) AS locked
			ON CONFLICT (sequence, token) DO UPDATE SET expires_at = excluded.expires_at
		)
		SELECT (position - 1)::int4 FROM asked
		WHERE token = (SELECT token FROM {schema}.envelopes WHERE sequence = asked.sequence)`

	cancelEnvelopes = `DELETE FROM {schema}.envelopes AS e WHERE ticket = $1 AND ticket <> '' AND ` + notLeased
)

// Each takes the position, the sequence and the token, and a failure's statement the rest too.
const (
	receiptColumns = `SELECT unnest($1::int8[]) AS position, unnest($2::int8[]) AS sequence, unnest($3::int8[]) AS token`
	failureColumns = receiptColumns + `, unnest($4::text[]) AS reason, unnest($5::text[]) AS error,
		unnest($6::int8[]) AS attempts, unnest($7::interval[]) AS delay`
	stillLeased = ` AS asked WHERE e.sequence = ANY (ARRAY[asked.sequence]) AND e.token = asked.token`
)

var settleStatements = [...]bulkSQL{
	durability.Done: forRows(`
		DELETE FROM {schema}.envelopes AS e USING (` + receiptColumns + `)` + stillLeased + `
		RETURNING asked.position`),

	durability.Retry: forRows(`
		UPDATE {schema}.envelopes AS e
		SET token = NULL, visible_at = statement_timestamp() + asked.delay, reason = asked.reason, error = asked.error, attempts = asked.attempts
		FROM (` + failureColumns + `)` + stillLeased + `
		RETURNING asked.position`),

	durability.Dead: forRows(`
		WITH removed AS (
			DELETE FROM {schema}.envelopes AS e USING (` + failureColumns + `)` + stillLeased + `
			RETURNING ` + entryColumns + `, asked.position, asked.reason, asked.error, asked.attempts
		), buried AS (
			INSERT INTO {schema}.dead_letters (` + entryColumns + `, reason, error, attempts)
			SELECT ` + entryColumns + `, reason, error, attempts FROM removed ORDER BY position
		)
		SELECT position FROM removed`),
}

// Renew implements durability.Queues.
func (s *Store) Renew(ctx context.Context, receipts []durability.Receipt, lease time.Duration) ([]bool, error) {
	var positions []int32
	t := s.newRoundTrip(forEnvelopes)
	t.add(renewEnvelopes,
		column(receipts, func(r *durability.Receipt) int64 { return r.Sequence }),
		column(receipts, func(r *durability.Receipt) int64 { return r.Token }),
		lease.Microseconds(),
	).Query(collectInto(&positions, func(rows pgx.Rows, position *int32) error { return rows.Scan(position) }))
	err := t.commit(ctx)
	if err != nil {
		return nil, err
	}
	leased := make([]bool, len(receipts))
	for _, position := range positions {
		leased[position] = true
	}
	return leased, nil
}

// Settle implements durability.Queues.
func (s *Store) Settle(ctx context.Context, settlements []durability.Settlement) (leased []bool, err error) {
	err = s.waitingOutLocks(func(b *bulk) (err error) {
		leased, err = s.settleIn(ctx, b, settlements)
		return err
	})
	return leased, err
}

// settleIn adds the settlements to b, and commits it.
func (s *Store) settleIn(ctx context.Context, b *bulk, settlements []durability.Settlement) ([]bool, error) {
	type ending struct {
		*durability.Settlement
		position int64
	}
	var byOutcome [len(settleStatements)][]ending
	for i := range settlements {
		outcome := settlements[i].Outcome
		if outcome < durability.Done || outcome > durability.Dead {
			return nil, fmt.Errorf("a settlement has the unknown outcome %d", outcome)
		}
		byOutcome[outcome] = append(byOutcome[outcome], ending{&settlements[i], int64(i)})
	}

	leased := make([]bool, len(settlements))
	for outcome, endings := range byOutcome {
		if len(endings) == 0 {
			continue
		}
		b.add(settleStatements[outcome], len(endings), func(row [][]byte) { leased[intOf(row[0])] = true }, nil)
		addInts(b, endings, func(e *ending) int64 { return e.position })
		addInts(b, endings, func(e *ending) int64 { return e.Sequence })
		addInts(b, endings, func(e *ending) int64 { return e.Token })
		if durability.Outcome(outcome) != durability.Done {
			addTexts(b, endings, func(e *ending) string { return s.storable.description(e.Failure.Reason) })
			addTexts(b, endings, func(e *ending) string { return s.storable.description(e.Failure.Error) })
			addInts(b, endings, func(e *ending) int64 { return int64(e.Failure.Attempts) })
			addSpans(b, endings, func(e *ending) time.Duration { return e.Delay })
		}
	}
	err := b.commit(ctx)
	if err != nil {
		return nil, err
	}
	return leased, nil
}

// Cancel implements durability.Queues.
func (s *Store) Cancel(ctx context.Context, ticket string) (int, error) {
	return s.change(ctx, cancelEnvelopes, s.storable.identity(ticket))
}
