package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
)

// heldEnvelope joins each receipt that was asked about to its envelope e, if the token still holds that.
const heldEnvelope = `LATERAL (SELECT ctid AS place FROM {schema}.envelopes WHERE sequence = asked.sequence LIMIT 1) AS found
	WHERE e.ctid = found.place AND e.token = asked.token`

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

	settleDone = `
		DELETE FROM {schema}.envelopes AS e
		USING unnest($1::int4[], $2::int8[], $3::int8[]) AS asked (position, sequence, token), ` + heldEnvelope + `
		RETURNING asked.position`

	failedArrays = `unnest($1::int4[], $2::int8[], $3::int8[], $4::text[], $5::text[], $6::int8[], $7::int8[])
		AS asked (position, sequence, token, reason, error, attempts, delay)`

	settleRetry = `
		UPDATE {schema}.envelopes AS e
		SET token = NULL, visible_at = statement_timestamp() + asked.delay * interval '1 microsecond',
			reason = asked.reason, error = asked.error, attempts = asked.attempts
		FROM ` + failedArrays + `, ` + heldEnvelope + `
		RETURNING asked.position`

	settleDead = `
		WITH removed AS (
			DELETE FROM {schema}.envelopes AS e USING ` + failedArrays + `, ` + heldEnvelope + `
			RETURNING ` + entryColumns + `, asked.position, asked.reason, asked.error, asked.attempts
		), buried AS (
			INSERT INTO {schema}.dead_letters (` + entryColumns + `, reason, error, attempts)
			SELECT ` + entryColumns + `, reason, error, attempts FROM removed ORDER BY position
		)
		SELECT position FROM removed`

	cancelEnvelopes = `DELETE FROM {schema}.envelopes AS e WHERE ticket = $1 AND ticket <> '' AND ` + unheld
)

// Renew implements durability.Queues.
func (s *Store) Renew(ctx context.Context, receipts []durability.Receipt, lease time.Duration) ([]bool, error) {
	held := make([]bool, len(receipts))
	t := s.newTrip(forEnvelopes)
	t.add(renewEnvelopes,
		column(receipts, func(r *durability.Receipt) int64 { return r.Sequence }),
		column(receipts, func(r *durability.Receipt) int64 { return r.Token }),
		lease.Microseconds(),
	).Query(eachPosition(func(position int) { held[position] = true }))
	if err := t.commit(ctx); err != nil {
		return nil, err
	}
	return held, nil
}

// Settle implements durability.Queues.
func (s *Store) Settle(ctx context.Context, settlements []durability.Settlement) ([]bool, error) {
	type ending struct {
		*durability.Settlement
		position int32
	}
	statements := [...]string{durability.Done: settleDone, durability.Retry: settleRetry, durability.Dead: settleDead}
	var byOutcome [len(statements)][]ending
	for i := range settlements {
		outcome := settlements[i].Outcome
		if outcome < durability.Done || outcome > durability.Dead {
			return nil, fmt.Errorf("a settlement has the unknown outcome %d", outcome)
		}
		byOutcome[outcome] = append(byOutcome[outcome], ending{&settlements[i], int32(i)})
	}

	held := make([]bool, len(settlements))
	t := s.newTrip(forEnvelopes)
	for outcome, endings := range byOutcome {
		if len(endings) == 0 {
			continue
		}
		args := []any{
			column(endings, func(e *ending) int32 { return e.position }),
			column(endings, func(e *ending) int64 { return e.Sequence }),
			column(endings, func(e *ending) int64 { return e.Token }),
		}
		if durability.Outcome(outcome) != durability.Done {
			args = append(args,
				column(endings, func(e *ending) string { return e.Failure.Reason }),
				column(endings, func(e *ending) string { return e.Failure.Error }),
				column(endings, func(e *ending) int64 { return int64(e.Failure.Attempts) }),
				column(endings, func(e *ending) int64 { return e.Delay.Microseconds() }))
		}
		t.add(statements[outcome], args...).Query(eachPosition(func(position int) { held[position] = true }))
	}
	if err := t.commit(ctx); err != nil {
		return nil, err
	}
	return held, nil
}

// Cancel implements durability.Queues.
func (s *Store) Cancel(ctx context.Context, ticket string) (int, error) {
	return s.change(ctx, cancelEnvelopes, ticket)
}
