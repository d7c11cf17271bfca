package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// Each of these takes the uuid to start after, a tenant, what marks a caller, whether
// it is a dry run, and what to store. It returns its last uuid, or NULL at the end, and a tally.
const (
	eraseReplies = `
		WITH page AS MATERIALIZED (
			SELECT slot, claims.state = 1 AND (` + statusOfClaim + `).state = 1 AS running, claims.state IN (2, 4) AND reply NOT IN ('', $5::bytea) AS answers
			FROM (SELECT * FROM {schema}.claims WHERE slot > $1::text::uuid AND tenant = $2 AND $3 IN ('', caller) ORDER BY slot LIMIT 1000) AS claims
		), erased AS (
			UPDATE {schema}.claims SET state = CASE state WHEN 2 THEN 3 ELSE state END, reply = CASE state WHEN 4 THEN $5::bytea END
			WHERE slot = ANY (ARRAY(SELECT slot FROM page WHERE answers AND NOT $4)) AND state IN (2, 4)
		)
		SELECT max(slot::text COLLATE "C"), count(*) FILTER (WHERE answers), count(*) FILTER (WHERE running) FROM page`

	// Taking the turn away makes a step that holds it start again, on the erased instance.
	eraseSagas = `
		WITH page AS MATERIALIZED (
			SELECT key, status IN ('finished', 'aborted') AS ended FROM {schema}.sagas
			WHERE key > $1::text::uuid AND tenant = $2::bytea AND position($3::bytea IN record) > 0 AND status <> 'unstarted' AND (state IS NOT NULL OR status IN ('running', 'undoing'))
			ORDER BY key LIMIT 1000
		), erased AS (
			UPDATE {schema}.sagas SET state = NULL, record = $5::bytea, history = '', turn = NULL, turn_sequence = NULL, turn_token = NULL
			WHERE key = ANY (ARRAY(
				SELECT key FROM {schema}.sagas WHERE key = ANY (ARRAY(SELECT key FROM page WHERE ended AND NOT $4))
					AND status IN ('finished', 'aborted') FOR UPDATE SKIP LOCKED
			)) RETURNING 1
		), counted AS (
			SELECT CASE WHEN $4 THEN (SELECT count(*) FROM page WHERE ended) ELSE (SELECT count(*) FROM erased) END AS erased
		)
		SELECT (SELECT max(key::text COLLATE "C") FROM page), erased, (SELECT count(*) FROM page) - erased FROM counted`
)

// EraseReplies is how package admin erases stored replies.
func (s internals) EraseReplies(ctx context.Context, owner inspect.Owner, dryRun bool) (inspect.Tally, error) {
	return s.eraseInPages(ctx, eraseReplies, s.storable.description(owner.Tenant), s.storable.description(owner.Caller), dryRun, inspect.ErasedFailure)
}

func (s inspection) EraseSagas(ctx context.Context, owner inspect.Owner, dryRun bool) (inspect.Tally, error) {
	return s.eraseInPages(ctx, eraseSagas, append([]byte{}, owner.Tenant...), owner.InSagaRecord(), dryRun, []byte(inspect.ErasedSagaRecord))
}

func (s *Store) eraseInPages(ctx context.Context, statement string, args ...any) (total inspect.Tally, err error) {
	type page struct {
		last *string
		inspect.Tally
	}
	for after := new("00000000000000000000000000000000"); after != nil; {
		pages, err := list(ctx, s, func(rows pgx.Rows, p *page) error { return rows.Scan(&p.last, &p.Erased, &p.UnderWay) },
			statement, append([]any{*after}, args...)...)
		if err != nil {
			return total, err
		}
		after, total.Erased, total.UnderWay = pages[0].last, total.Erased+pages[0].Erased, total.UnderWay+pages[0].UnderWay
	}
	return total, nil
}

func (s inspection) Erase(ctx context.Context, from inspect.Place, ids []int64) (erased int, err error) {
	place := places[from]
	remove := `DELETE FROM {schema}.` + place.table + ` AS e WHERE ` + place.id + ` = ANY ($1::int8[])`
	if from == inspect.Queued {
		remove += ` AND ` + notLeased
	}
	steps := `WITH removed AS (` + remove + ` RETURNING message_id)`
	if s.migrated(durability.Envelopes, recordsVersion) {
		steps += `, forgotten AS (
			DELETE FROM {schema}.message_history
			WHERE hashtext(message_id) = ANY (ARRAY(SELECT hashtext(message_id) FROM removed)) AND message_id = ANY (ARRAY(SELECT message_id FROM removed))
		)`
	}
	t := s.newRoundTrip(forOperators)
	t.add(steps+` SELECT count(*) FROM removed`, ids).QueryRow(func(row pgx.Row) error { return row.Scan(&erased) })
	if from == inspect.Dead && s.migrated(durability.Envelopes, sagaVersion) {
		t.add(`DELETE FROM {schema}.saga_troubles WHERE letter = ANY ($1::int8[])`, ids)
	}
	err = t.inspect(ctx)
	if err != nil {
		return 0, err
	}
	return erased, nil
}
