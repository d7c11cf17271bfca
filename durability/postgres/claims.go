package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/dedup"
)

// claimBatch reads before it inserts. So a repeat writes nothing, and does not
// wait for a row that a seal has locked. It returns state 0 for a claim that
// is granted, and no row for one that needs a closer look.
const claimBatch = `
	WITH asked AS MATERIALIZED (
		SELECT asked.*, found.*
		FROM unnest($1::int4[], $2::bytea[], $3::int8[], $4::int8[], $5::int8[], $6::bool[],
				$7::text[], $8::text[], $9::text[], $10::text[], $11::bytea[])
			AS asked (position, id, token, lease, window_span, at_most_once, tenant, caller, operation, client_key, fingerprint)
		LEFT JOIN LATERAL (
			SELECT state, token = asked.token AS own, expires_at > statement_timestamp() AS live,
				fingerprint AS found_fingerprint, reply
			FROM {schema}.claims WHERE id = asked.id LIMIT 1
		) AS found ON true
	), inserted AS (
		INSERT INTO {schema}.claims (id, token, state, at_most_once, window_span, claimed_at, expires_at, sweep_at,
			tenant, caller, operation, client_key, fingerprint)
		SELECT id, token, 1, at_most_once, window_span * interval '1 microsecond', statement_timestamp(),
			statement_timestamp() + lease * interval '1 microsecond', statement_timestamp() + window_span * interval '1 microsecond',
			tenant, caller, operation, client_key, fingerprint
		FROM asked WHERE state IS NULL
		ON CONFLICT DO NOTHING
		RETURNING id
	)
	SELECT position, CASE WHEN state IS NULL OR (own AND state = 1) THEN 0::int2 ELSE state END, found_fingerprint, reply
	FROM asked WHERE live OR id IN (SELECT id FROM inserted)`

// unlockedClaim finds a row that nobody has locked or changed, without the cost of a lock.
const unlockedClaim = `LATERAL (SELECT ctid AS place FROM {schema}.claims WHERE id = asked.id AND xmax = '0' LIMIT 1) AS found
	WHERE claims.ctid = found.place AND claims.token = asked.token AND claims.state = 1
	RETURNING asked.position`

const settleBatch = `
	UPDATE {schema}.claims SET state = asked.state, reply = asked.reply, expires_at = statement_timestamp() + window_span
	FROM unnest($1::int4[], $2::bytea[], $3::int8[], $4::int2[], $5::bytea[]) AS asked (position, id, token, state, reply), ` + unlockedClaim

const releaseBatch = `
	DELETE FROM {schema}.claims
	USING unnest($1::int4[], $2::bytea[], $3::int8[]) AS asked (position, id, token), ` + unlockedClaim

const changeOne = `
	SELECT * FROM {schema}.change_claim($1, $2, $3, $4::int8 * interval '1 microsecond', $5::int8 * interval '1 microsecond',
		$6, $7, $8, $9, $10, $11, $12, $13)`

// asked is a change and its position in the caller's batch.
type asked struct {
	*dedup.Change
	position int32
}

// WriteClaims implements dedup.Store. New keys, repeats, completions and releases
// share one round trip. Takeovers, renewals and locked rows take a second.
func (s *Store) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	// In one order everywhere, so that batches cannot deadlock.
	sorted := make([]asked, len(changes))
	for i := range changes {
		sorted[i] = asked{&changes[i], int32(i)}
	}
	slices.SortFunc(sorted, func(x, y asked) int { return bytes.Compare(x.ID[:], y.ID[:]) })

	answers := make([]dedup.Answer, len(changes))
	if err := s.writeTogether(ctx, sorted, answers); rejected(err) != nil {
		clear(answers) // one change may be at fault, and the others must not suffer for it
	} else if err != nil {
		return nil, err
	}
	left := slices.DeleteFunc(sorted, func(a asked) bool { return answers[a.position].Verdict != 0 })
	if len(left) == 0 {
		return answers, nil
	}
	if err := s.writeApart(ctx, left, answers); err != nil {
		failure := dedup.Answer{Verdict: dedup.Busy}
		if refusal := rejected(err); refusal == nil {
			return nil, err
		} else if refusal.Code != codeLockNotAvailable {
			failure = dedup.Answer{Err: err}
		}
		for _, a := range left {
			answers[a.position] = failure
		}
	}
	return answers, nil
}

// writeTogether answers the changes that nothing is in the way of.
func (s *Store) writeTogether(ctx context.Context, changes []asked, answers []dedup.Answer) error {
	var claims, settlements, releases []asked
	for _, a := range changes {
		switch a.Action {
		case dedup.ActionClaim:
			claims = append(claims, a)
		case dedup.ActionSettle:
			settlements = append(settlements, a)
		case dedup.ActionRelease:
			releases = append(releases, a)
		}
	}
	if len(claims)+len(settlements)+len(releases) == 0 {
		return nil
	}

	// Inserts come first: they alone can wait for another batch, which then waits for no lock of this one.
	t := s.newTrip(forClaims)
	if len(claims) > 0 {
		t.add(claimBatch, append(ownership(claims),
			column(claims, func(a *asked) int64 { return a.Lease.Microseconds() }),
			column(claims, func(a *asked) int64 { return a.Window.Microseconds() }),
			column(claims, func(a *asked) bool { return a.AtMostOnce }),
			column(claims, func(a *asked) string { return a.Label.Tenant }),
			column(claims, func(a *asked) string { return a.Label.Caller }),
			column(claims, func(a *asked) string { return a.Label.Operation }),
			column(claims, func(a *asked) string { return a.Label.Key }),
			column(claims, func(a *asked) []byte { return a.Fingerprint }),
		)...).Query(func(rows pgx.Rows) error { return readClaimed(rows, answers) })
	}
	applied := eachPosition(func(position int) { answers[position].Verdict = dedup.Applied })
	if len(settlements) > 0 {
		t.add(settleBatch, append(ownership(settlements),
			column(settlements, func(a *asked) int16 { return int16(a.State) }),
			column(settlements, func(a *asked) []byte { return a.Reply }),
		)...).Query(applied)
	}
	if len(releases) > 0 {
		t.add(releaseBatch, ownership(releases)...).Query(applied)
	}
	return t.commit(ctx)
}

func ownership(changes []asked) []any {
	return []any{
		column(changes, func(a *asked) int32 { return a.position }),
		column(changes, func(a *asked) []byte { return a.ID[:] }),
		column(changes, func(a *asked) int64 { return a.Token }),
	}
}

func readClaimed(rows pgx.Rows, answers []dedup.Answer) error {
	var (
		position           int32
		state              int16
		fingerprint, reply []byte
	)
	_, err := pgx.ForEachRow(rows, []any{&position, &state, &fingerprint, &reply}, func() error {
		answers[position] = dedup.Answer{Verdict: dedup.Applied}
		if state != 0 {
			answers[position] = dedup.Answer{Verdict: dedup.Refused, Record: dedup.Record{State: dedup.State(state), Fingerprint: fingerprint, Reply: reply}}
		}
		return nil
	})
	return err
}

// writeApart gives each change a subtransaction, so that its lock wait or its fault is its own.
func (s *Store) writeApart(ctx context.Context, changes []asked, answers []dedup.Answer) error {
	t := s.newTrip(forClaims)
	t.add(`LOCK {schema}.claims IN ROW EXCLUSIVE MODE`) // a locked table is waited for once
	for _, a := range changes {
		answer := &answers[a.position]
		if a.Action < dedup.ActionClaim || a.Action > dedup.ActionRenew {
			answer.Err = fmt.Errorf("a change has the unknown action %d", a.Action)
			continue
		}
		t.add(changeOne, int(a.Action), a.ID[:], a.Token, a.Lease.Microseconds(), a.Window.Microseconds(), a.AtMostOnce,
			a.Label.Tenant, a.Label.Caller, a.Label.Operation, a.Label.Key, a.Fingerprint, int16(a.State), a.Reply,
		).QueryRow(func(row pgx.Row) error {
			var fault *string
			err := row.Scan(&answer.Verdict, &answer.Record.State, &answer.Record.Fingerprint, &answer.Record.Reply, &fault)
			if fault != nil {
				*answer = dedup.Answer{Err: errors.New("postgres: " + *fault)}
			} else if answer.Verdict == dedup.Applied {
				answer.Record = dedup.Record{}
			}
			return err
		})
	}
	return t.commit(ctx)
}
