package postgres

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

const changeOne = `
	SELECT * FROM {schema}.change_claim($1, $2, $3, $4::int8 * interval '1 microsecond', $5::int8 * interval '1 microsecond',
		$6, $7, $8, $9, $10, $11, $12, $13)`

// claimOne is changeOne for a claim. change_claim would take over a marked claim that is [stillRenewed],
// and so it is not asked about that, nor about a running one whose seal may commit at any moment.
const claimOne = `
	WITH held AS (
		SELECT fingerprint FROM {schema}.claims
		WHERE slot = {schema}.slot_of($2) AND id = $2 AND token <> $3 AND (state = 1 OR ` + hasMarker + `) AND ` + stillRenewed + `
	)
	SELECT 2, 1::int2, fingerprint, NULL::bytea, NULL::text FROM held
	UNION ALL` + changeOne + ` WHERE NOT EXISTS (SELECT FROM held)`

// slotOf returns a claim's primary key, as the schema's slot_of does.
func slotOf(id *dedup.ID) []byte { return id[2:18] }

func slotParam(id dedup.ID) pgtype.UUID {
	return pgtype.UUID{Bytes: [16]byte(slotOf(&id)), Valid: true}
}

// pendingChange is a change and its place among the caller's answers.
type pendingChange struct {
	*dedup.Change
	answer *dedup.Answer
}

func (a pendingChange) answered() bool { return a.answer.Verdict != 0 }

// WriteClaims implements dedup.Store. New keys, completions and releases share
// one round trip, and so do repeats. Takeovers, renewals and locked rows take another.
func (s *Store) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	return s.writeClaims(ctx, changes, insertClaims)
}

// WriteUnflushedClaims is how the claim engine takes keys for transactional
// handlers. It is WriteClaims, except that new keys do not wait for the disk or
// for a standby.
func (s internals) WriteUnflushedClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	if slices.ContainsFunc(changes, func(c dedup.Change) bool { return c.Action != dedup.ActionClaim || c.AtMostOnce }) {
		return s.WriteClaims(ctx, changes)
	}
	return s.writeClaims(ctx, changes, insertClaimsUnflushed)
}

func (s *Store) writeClaims(ctx context.Context, changes []dedup.Change, insert bulkSQL) ([]dedup.Answer, error) {
	answers, sorted := make([]dedup.Answer, len(changes)), make([]pendingChange, len(changes))
	for i := range changes {
		sorted[i] = pendingChange{&changes[i], &answers[i]}
	}
	// In one order everywhere, so that batches cannot deadlock.
	slices.SortFunc(sorted, func(x, y pendingChange) int {
		return cmp.Or(cmp.Compare(x.Action, y.Action), bytes.Compare(slotOf(&x.ID), slotOf(&y.ID)))
	})

	// If the server refuses, one change may be at fault, and the others must not suffer for it.
	err := s.writeTogether(ctx, sorted, insert)
	if err != nil && failsEveryChange(err) {
		return nil, err
	}
	left := slices.DeleteFunc(sorted, pendingChange.answered)
	if len(left) == 0 {
		return answers, nil
	}
	err = s.writeApart(ctx, left)
	if err == nil {
		return answers, nil
	}
	if failsEveryChange(err) {
		return nil, err
	}
	failure := dedup.Answer{Err: err}
	if rejected(err).Code == codeLockNotAvailable {
		failure = dedup.Answer{Verdict: dedup.Busy}
	}
	for _, a := range left {
		*a.answer = failure
	}
	return answers, nil
}

// failsEveryChange reports whether err is the server's trouble, which trying changes one by one cannot mend.
func failsEveryChange(err error) bool { return rejected(err) == nil || remedyFor(err).isOutage() }

// writeApart gives each change a subtransaction, so that its lock wait or its fault is its own.
func (s *Store) writeApart(ctx context.Context, changes []pendingChange) error {
	t, text := s.newRoundTrip(forClaims), s.storable.description
	t.add(`LOCK {schema}.claims IN ROW EXCLUSIVE MODE`) // a locked table is waited for once
	var outage error
	for _, a := range changes {
		answer := a.answer
		if a.Action < dedup.ActionClaim || a.Action > dedup.ActionRenew {
			answer.Err = fmt.Errorf("a change has the unknown action %d", a.Action)
			continue
		}
		statement := changeOne
		if a.Action == dedup.ActionClaim {
			statement = claimOne
		}
		t.add(statement, int(a.Action), a.ID[:], a.Token, a.Lease.Microseconds(), a.Window.Microseconds(), a.AtMostOnce,
			text(a.Label.Tenant), text(a.Label.Caller), text(a.Label.Operation), text(a.Label.Key),
			a.Fingerprint, int16(a.State), a.Reply,
		).QueryRow(func(row pgx.Row) error {
			var fault *string
			err := row.Scan(&answer.Verdict, &answer.Record.State, &answer.Record.Fingerprint, &answer.Record.Reply, &fault)
			if fault != nil { // it begins with its SQLSTATE
				if code, _, _ := strings.Cut(*fault, ":"); remedyForCode(code).isOutage() {
					outage = errors.New("postgres: " + *fault)
				}
				*answer = dedup.Answer{Err: errors.New("postgres: " + *fault)}
			} else if answer.Verdict == dedup.Applied {
				answer.Record = dedup.Record{}
			}
			return err
		})
	}
	t.waitForStandby(durability.Claims) // an answer may rest on a commit that the standby lacks
	err := t.commit(ctx)
	return cmp.Or(err, outage)
}
