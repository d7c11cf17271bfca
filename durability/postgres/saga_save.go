package postgres

import (
	"context"
	"strconv"

	"github.com/gulobus/gulo/internal/sagas"
)

// As in a group's fences, these fail by sealing a row that is not there, unless they change every row.
var saveSagas = `
	WITH saved AS (
		UPDATE {schema}.sagas AS s
		SET turn = NULL, turn_sequence = NULL, turn_token = NULL, changed_at = statement_timestamp(),
			status = a.status, queue = a.queue, state = coalesce(a.state, s.state), record = a.record,
			history = CASE WHEN a.history IS NULL THEN s.history
				ELSE substring(s.history || a.history FROM octet_length(s.history) + octet_length(a.history) - ` + strconv.Itoa(sagas.HistoryBytes-1) + `) END,
			sweep_at = CASE WHEN keep_for < 0 THEN s.sweep_at WHEN keep_for > 0 THEN statement_timestamp() + keep_for * interval '1 microsecond' END
		FROM unnest($1::text[]::uuid[], $2::int8[], $3::text[], $4::text[], $5::bytea[], $6::bytea[], $7::bytea[], $8::int8[])
			AS a (key, turn, status, queue, state, record, history, keep_for)
		WHERE s.key = ANY (ARRAY[a.key]) AND s.turn = a.turn
		RETURNING 1
	)
	SELECT {schema}.seal_envelope(NULL, NULL) FROM saved HAVING count(*) <> cardinality($2::int8[])`

const resolveTroubles = `
	WITH resolved AS (DELETE FROM {schema}.saga_troubles WHERE letter = ANY ($1::int8[]) RETURNING 1)
	SELECT {schema}.seal_envelope(NULL, NULL) FROM resolved HAVING count(*) <> cardinality($1::int8[])`

const (
	cancelForSagas = `
		DELETE FROM {schema}.envelopes WHERE sequence = ANY (ARRAY(
			SELECT found.sequence FROM unnest($1::text[], $2::text[]) AS a (ticket, message_id), LATERAL (
				SELECT sequence FROM {schema}.envelopes
				WHERE ticket = a.ticket AND ticket <> '' AND a.message_id IN ('', message_id) AND token IS NULL FOR UPDATE SKIP LOCKED
			) AS found
		))`

	parkEnvelope = `
		INSERT INTO {schema}.saga_parked (key, sequence, expires_at, ` + entryColumns + `)
		SELECT $1::text::uuid, sequence, statement_timestamp() + $3::int8 * interval '1 microsecond', ` + entryColumns + `
		FROM {schema}.envelopes WHERE sequence = $2::int8`

	releaseParked = `
		WITH released AS (DELETE FROM {schema}.saga_parked WHERE key = $1::text::uuid RETURNING *)
		INSERT INTO {schema}.envelopes (` + entryColumns + `, blocked, visible_at)
		SELECT $2::text, $3::text, name, handler, message_id, ticket, envelope, true, statement_timestamp() FROM released ORDER BY sequence`

	// expireParked leaves another instance's command its ticket.
	expireParked = `
		WITH expired AS (DELETE FROM {schema}.saga_parked WHERE key = $1::text::uuid AND expires_at <= statement_timestamp() RETURNING *)
		INSERT INTO {schema}.dead_letters (` + entryColumns + `, reason, error, attempts)
		SELECT queue, group_key, name, handler, message_id, CASE WHEN ticket LIKE 'gulo.saga:%' THEN ticket ELSE $2::text END, envelope, $3::text, $4::text, 0
		FROM expired ORDER BY sequence`

	// noteTroubles passes over one that an operator is moving.
	noteTroubles = `
		UPDATE {schema}.saga_troubles SET noted = true
		WHERE letter = ANY (ARRAY(SELECT letter FROM {schema}.saga_troubles WHERE letter = ANY ($1::int8[]) FOR UPDATE SKIP LOCKED))`

	deleteLetters = `DELETE FROM {schema}.dead_letters WHERE id = ANY ($1::int8[])`
)

// planSagas calls add with each statement that applies the changes, in order.
func (s *Store) planSagas(changes []*sagas.Change, add func(template string, args ...any)) {
	type change = *sagas.Change
	add(saveSagas,
		column(changes, func(c *change) string { return (*c).Key.String() }),
		column(changes, func(c *change) int64 { return (*c).Token }),
		column(changes, func(c *change) string { return string((*c).Status) }),
		column(changes, func(c *change) string { return (*c).Queue }),
		column(changes, func(c *change) []byte { return (*c).State }),
		column(changes, func(c *change) []byte { return (*c).Record }),
		column(changes, func(c *change) []byte { return (*c).History }),
		column(changes, func(c *change) int64 { return (*c).KeepFor.Microseconds() }))

	var cancels []sagas.Cancel
	for _, c := range changes {
		cancels = append(cancels, c.Cancels...)
	}
	if len(cancels) > 0 {
		add(cancelForSagas, column(cancels, func(c *sagas.Cancel) string { return c.Ticket }), column(cancels, func(c *sagas.Cancel) string { return c.MessageID }))
	}
	for _, c := range changes {
		if c.Park != 0 {
			add(parkEnvelope, c.Key.String(), c.Park, c.ParkFor.Microseconds())
		}
		if c.Release {
			add(releaseParked, c.Key.String(), c.Queue, c.Key.Group())
		}
		if c.Expire != nil {
			add(expireParked, c.Key.String(), c.Key.Ticket(sagas.LinkStep), c.Expire.Reason, s.storable.description(c.Expire.Error))
		}
		if len(c.Noted) > 0 {
			add(noteTroubles, c.Noted)
		}
		if len(c.Resolved) > 0 {
			add(deleteLetters, c.Resolved)
			add(resolveTroubles, c.Resolved)
		}
	}
}

func (t *transaction) SaveSaga(ctx context.Context, change *sagas.Change) error {
	return t.afterHandler(ctx, func() (err error) {
		t.store.planSagas([]*sagas.Change{change}, func(template string, args ...any) {
			if err == nil {
				_, err = t.sendExec(ctx, t.store.sql(template), append([]any{plannedAnew}, args...))
			}
		})
		return err
	})
}
