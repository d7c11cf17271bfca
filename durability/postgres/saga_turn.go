package postgres

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/internal/sagas"
)

var (
	_ sagas.TurnTaker = sagaStore{}
	_ sagas.Tx        = (*transaction)(nil)
)

// mayInsertSaga keeps an INSERT from waiting for another of the same key, whose transaction may be a handler's.
const mayInsertSaga = `pg_try_advisory_xact_lock(hashtextextended(key::text, 0))`

// takeTurns waits for nobody. It answers nothing for a turn that is busy, and no status for an instance that is missing.
// As in a fetch, the answer has only the contents that fit in a socket's buffers.
const takeTurns = `
	WITH asked AS MATERIALIZED (
		SELECT a.*, (SELECT true FROM {schema}.sagas WHERE key = a.key) IS NOT NULL AS known, (
			SELECT true FROM {schema}.sagas WHERE key = a.key
				AND (turn_sequence IS NULL OR (turn_sequence, turn_token) = (a.sequence, a.token) OR NOT {schema}.envelope_leased(turn_sequence, turn_token))
			FOR UPDATE SKIP LOCKED
		) IS NOT NULL AS free
		FROM unnest($1::text[]::uuid[], $2::int8[], $3::int8[], $4::bool[], $5::text[], $6::text[], $7::bytea[], $8::bytea[])
		WITH ORDINALITY AS a (key, sequence, token, creates, saga, queue, tenant, id, position)
	), taken AS (
		UPDATE {schema}.sagas AS s SET turn = $9::int8, turn_sequence = nullif(a.sequence, 0), turn_token = a.token
		FROM asked AS a WHERE a.free AND s.key = ANY (ARRAY[a.key])
		RETURNING a.position, s.status, s.saga, s.queue, s.tenant, s.id, s.state, s.record,
			coalesce(octet_length(s.state), 0) + coalesce(octet_length(s.record), 0) AS bytes
	), made AS (
		INSERT INTO {schema}.sagas (key, turn, turn_sequence, turn_token, status, saga, queue, tenant, id, sweep_at)
		SELECT key, $9::int8, nullif(sequence, 0), token, 'unstarted', saga, queue, tenant, id, statement_timestamp() + $10::int8 * interval '1 microsecond'
		FROM asked WHERE CASE WHEN creates AND NOT known THEN ` + mayInsertSaga + ` END
		ON CONFLICT DO NOTHING RETURNING key
	)
	SELECT position, status, saga, queue, tenant, id, fits, CASE WHEN fits THEN state END, CASE WHEN fits THEN record END
	FROM (SELECT *, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) <= $11::int8 AS fits FROM taken) AS sized
	UNION ALL
	SELECT position, CASE WHEN creates THEN 'unstarted' ELSE '' END, saga, queue, tenant, id, true, NULL, NULL
	FROM asked WHERE NOT known AND (NOT creates OR key IN (TABLE made))`

const readTaken = `
	SELECT a.position, state, record FROM unnest($1::text[]::uuid[], $2::int8[]) AS a (key, position), LATERAL (
		SELECT state, record FROM {schema}.sagas WHERE key = a.key AND turn = $3::int8 LIMIT 1
	) AS s`

// turnAnswerBytes is how much of the instances' contents the answer of a batch has.
const turnAnswerBytes = 40 << 10

// turnTaking is one run of takeTurns.
type turnTaking struct {
	asks  []sagas.Ask
	token int64
	turns []sagas.Turn
	// unread holds the positions, from 1, of the turns whose contents did not fit.
	unread []int64
}

func newTurnTaking(asks []sagas.Ask) *turnTaking {
	return &turnTaking{asks: asks, token: rand.Int64(), turns: make([]sagas.Turn, len(asks))}
}

func (t *turnTaking) args(answerBytes int64) []any {
	return []any{
		column(t.asks, func(a *sagas.Ask) string { return a.Key.String() }),
		column(t.asks, func(a *sagas.Ask) int64 { return a.Receipt.Sequence }),
		column(t.asks, func(a *sagas.Ask) int64 { return a.Receipt.Token }),
		column(t.asks, func(a *sagas.Ask) bool { return a.Creates }),
		column(t.asks, func(a *sagas.Ask) string { return a.Saga }),
		column(t.asks, func(a *sagas.Ask) string { return a.Queue }),
		column(t.asks, func(a *sagas.Ask) []byte { return []byte(a.Tenant) }),
		column(t.asks, func(a *sagas.Ask) []byte { return []byte(a.ID) }),
		t.token, sagas.PlaceholderLife.Microseconds(), answerBytes,
	}
}

func (t *turnTaking) read(rows pgx.Rows) error {
	var (
		position   int64
		status     string
		tenant, id []byte
		fits       bool
		turn       sagas.Turn
	)
	_, err := pgx.ForEachRow(rows, []any{&position, &status, &turn.Saga, &turn.Queue, &tenant, &id, &fits, &turn.State, &turn.Record}, func() error {
		turn.Outcome, turn.Token, turn.Status, turn.Tenant, turn.ID = sagas.Taken, t.token, sagas.Status(status), string(tenant), string(id)
		switch {
		case status == "":
			t.turns[position-1].Outcome = sagas.Missing
			return nil
		case !fits:
			turn.Outcome, t.unread = sagas.Busy, append(t.unread, position)
		}
		t.turns[position-1] = turn
		return nil
	})
	return err
}

func (t *turnTaking) readRest(rows pgx.Rows) error {
	var position int64
	var state, record []byte
	_, err := pgx.ForEachRow(rows, []any{&position, &state, &record}, func() error {
		turn := &t.turns[position-1]
		turn.Outcome, turn.State, turn.Record = sagas.Taken, state, record
		return nil
	})
	return err
}

func (s sagaStore) TakeTurns(ctx context.Context, asks []sagas.Ask) ([]sagas.Turn, error) {
	taking, trip := newTurnTaking(asks), s.newRoundTrip(forEnvelopes)
	trip.add(takeTurns, taking.args(turnAnswerBytes)...).Query(taking.read)
	err := trip.commit(ctx)
	if err != nil || len(taking.unread) == 0 {
		return taking.turns, err
	}
	trip = s.newRoundTrip(forEnvelopes)
	keys := column(taking.unread, func(position *int64) string { return asks[*position-1].Key.String() })
	trip.add(readTaken, keys, taking.unread, taking.token).Query(taking.readRest)
	return taking.turns, trip.commit(ctx)
}

func (t *transaction) TakeSagaTurn(ctx context.Context, ask sagas.Ask) (sagas.Turn, error) {
	taking, frozen := newTurnTaking([]sagas.Ask{ask}), false
	err := t.afterHandler(ctx, func() error {
		rows, _, err := t.sendQuery(ctx, t.store.sql(takeTurns), append([]any{plannedAnew}, taking.args(math.MaxInt64)...))
		if err != nil {
			return err
		}
		err = taking.read(rows)
		if err != nil || taking.turns[0].Outcome != sagas.Busy {
			return err
		}
		// A transaction with one snapshot would see the same holder for ever.
		return t.conn.QueryRow(ctx, `SELECT current_setting('transaction_isolation') <> 'read committed'`, plannedAnew).Scan(&frozen)
	})
	if frozen || sqlState(err) == codeSerialization {
		return sagas.Turn{Outcome: sagas.Outdated}, nil
	}
	return taking.turns[0], err
}
