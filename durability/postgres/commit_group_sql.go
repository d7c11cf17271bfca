package postgres

import (
	"database/sql"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sagas"
)

// statementsPerTimeCheck, with groupStatementTime, bounds how far a trip can run past groupPatience.
const statementsPerTimeCheck = 16

var (
	// limitGroup also fails unless the level is READ COMMITTED already, since it is too late to change that.
	limitGroup = fmt.Sprintf(`SELECT set_config('lock_timeout', '%d', true), set_config('statement_timeout', '%d', true),
		set_config('transaction_isolation', 'read committed', true)`, groupLockWait.Milliseconds(), groupStatementTime.Milliseconds())

	limitLockWait = fmt.Sprintf(`SELECT set_config('lock_timeout', '%d', true)`, groupLockWait.Milliseconds())
	limitTurnWait = fmt.Sprintf(`SELECT set_config('lock_timeout', '%d', true)`, groupPatience.Milliseconds())

	// checkTime fails by a cast, since plain SQL has no way to raise an error.
	checkTime = fmt.Sprintf(`SELECT concat('gulo: these deferred statements are too slow to share a transaction ', now())::int4
		WHERE clock_timestamp() > now() + interval '%d milliseconds'`, groupPatience.Milliseconds())
)

const (
	// takeTurn makes the groups of all instances commit one at a time.
	takeTurn = `SELECT pg_advisory_xact_lock(hashtextextended($1::text, 0))`

	// checkConstraints runs the deferred triggers, for which COMMIT would have no time limit.
	checkConstraints = `SET CONSTRAINTS ALL IMMEDIATE`
	// Sagas and the fences need the plans that suit a full table. Nothing of the application's runs after them.
	forbidScans = `SET LOCAL enable_seqscan = off`

	// These fail as the seal of a row that is not there does, unless they change every row.
	sealClaims = `
		WITH sealed AS (
			UPDATE {schema}.claims SET state = asked.state, reply = asked.reply, expires_at = clock_timestamp() + window_span
			FROM (SELECT unnest($1::uuid[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::bytea[])) AS asked (slot, token, state, reply)
			WHERE claims.slot = ANY (ARRAY[asked.slot]) AND claims.token = asked.token AND claims.state = 1
			RETURNING 1
		)
		SELECT {schema}.seal_claim(NULL, NULL, NULL, NULL) FROM sealed HAVING count(*) <> cardinality($2::int8[])`
	sealEnvelopes = `
		WITH sealed AS (
			DELETE FROM {schema}.envelopes AS e USING (SELECT unnest($1::int8[]), unnest($2::int8[])) AS asked (sequence, token)
			WHERE e.sequence = ANY (ARRAY[asked.sequence]) AND e.token = asked.token
			RETURNING 1
		)
		SELECT {schema}.seal_envelope(NULL, NULL) FROM sealed HAVING count(*) <> cardinality($2::int8[])`

	sealOneClaim = `SELECT {schema}.seal_claim($1::uuid, $2::int8, $3::int8::int2, $4::bytea)`
)

// plan lists the trip's statements. As in a handler's own transaction, the sends
// follow the statements, so that their order is that of the statements' locks, and the fences come last.
func (t *groupTrip) plan() {
	begin := beginReadCommitted
	if slices.ContainsFunc(t.members, func(m member) bool { return m.Isolation == sql.LevelDefault }) {
		begin = beginStatements[sql.LevelDefault]
	}
	t.add(step{kind: settingUp, sql: begin})
	if t.takesTurn {
		t.add(step{kind: settingUp, sql: limitTurnWait})
		t.add(step{kind: settingUp, sql: takeTurn, args: []any{t.store.sql(`{schema}.commit_groups`)}})
	}
	t.add(step{kind: settingUp, sql: limitGroup})
	if !hearsWarnings(t.conn.PgConn()) {
		t.add(step{kind: settingUp, sql: selectServerWithStandby, eachRow: func(row [][]byte) { t.server = string(row[0]) }})
	}

	var claims []*dedup.Change
	var deliveries []*durability.Receipt
	var steps []*sagas.Change
	unchecked := 0
	for i, m := range t.members {
		for _, statement := range m.Statements {
			if unchecked == statementsPerTimeCheck {
				t.add(step{kind: checkingTime, member: i, sql: checkTime})
				unchecked = 0
			}
			t.add(step{kind: running, member: i, sql: statement.SQL, args: statement.Args})
			unchecked++
		}
		if m.Saga != nil {
			steps = append(steps, m.Saga)
		}
		t.entries = append(t.entries, m.Seal.Entries...)
		for _, changes := range [...][]dedup.Change{m.Seal.NestedClaims, m.Seal.Claims} {
			for i := range changes {
				claims = append(claims, &changes[i])
			}
		}
		if m.Seal.Delivery != nil {
			deliveries = append(deliveries, m.Seal.Delivery)
		}
		for i := range m.Seal.MoreDeliveries {
			deliveries = append(deliveries, &m.Seal.MoreDeliveries[i])
		}
	}
	t.add(step{kind: sealing, sql: checkConstraints})
	if len(claims) > 1 || len(deliveries) > 1 || len(steps) > 0 {
		t.add(step{kind: sealing, sql: forbidScans})
	}
	if len(steps) > 0 {
		t.store.planSagas(steps, func(template string, args ...any) { t.add(step{kind: sealing, sql: t.store.sql(template), args: args}) })
	}
	if len(t.entries) > 0 {
		template, args := enqueueStatement(t.store.storable.entries(t.entries))
		t.add(step{kind: sealing, sql: t.store.sql(template), args: args})
	}
	t.planFences(claims, deliveries)
	t.add(step{kind: sealing, sql: `COMMIT`})
}

func (t *groupTrip) planFences(claims []*dedup.Change, deliveries []*durability.Receipt) {
	b := t.columns
	if len(claims) > 0 {
		addColumn(b, pgtype.UUIDOID, claims, func(to []byte, c **dedup.Change) []byte { return append(to, slotOf(&(*c).ID)...) })
		addInts(b, claims, func(c **dedup.Change) int64 { return (*c).Token })
		addInts(b, claims, func(c **dedup.Change) int64 { return int64((*c).State) })
		addBytes(b, claims, func(c **dedup.Change) []byte { return (*c).Reply })
		t.addFence(bulkSQL{many: sealClaims, one: sealOneClaim}, len(claims))
	}
	if len(deliveries) > 0 {
		addInts(b, deliveries, func(r **durability.Receipt) int64 { return (*r).Sequence })
		addInts(b, deliveries, func(r **durability.Receipt) int64 { return (*r).Token })
		t.addFence(bulkSQL{many: sealEnvelopes, one: sealEnvelope}, len(deliveries))
	}
}

// addFence adds a statement that takes the columns written since the last one.
func (t *groupTrip) addFence(statement bulkSQL, rows int) {
	t.add(step{kind: sealing, sql: t.store.sql(statement.forSoMany(rows)), params: t.columns.params[t.usedParams:], formats: allInBinary})
	t.usedParams = len(t.columns.params)
}
