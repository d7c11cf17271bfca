package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// Inspection is how the bus and package admin reach single messages and operators' records.
func (s internals) Inspection() inspect.Store { return inspection(s) }

type inspection struct{ *Store }

// These take the time as ?1.
const stateOfEnvelope = `CASE WHEN leased_until > ?1 THEN 'running' WHEN blocked THEN 'blocked'
	WHEN due_at <= ?1 THEN 'ready' WHEN reason IS NULL THEN 'delayed' ELSE 'retrying' END`

// inState says what stateOfEnvelope does, with the index that serves it.
var inState = map[inspect.State]struct{ index, condition string }{
	inspect.Running:  {"gulo_envelopes_leased", `leased_until > ?1`},
	inspect.Blocked:  {"gulo_envelopes_due", `blocked = 1`},
	inspect.Ready:    {"gulo_envelopes_due", `blocked = 0 AND due_at <= ?1 AND coalesce(leased_until, 0) <= ?1`},
	inspect.Delayed:  {"gulo_envelopes_due", `blocked = 0 AND due_at > ?1 AND reason IS NULL`},
	inspect.Retrying: {"gulo_envelopes_due", `blocked = 0 AND due_at > ?1 AND reason IS NOT NULL`},
}

// places gives each table of messages, its id, and its columns from the time onward.
var places = [...]struct{ table, id, rest string }{
	inspect.Queued: {"gulo_envelopes", "sequence", `due_at, reason, coalesce(error, ''), attempts, ` + stateOfEnvelope + `, coalesce(token, 0), ''`},
	inspect.Dead:   {"gulo_dead_letters", "id", `died_at, reason, error, attempts, '', 0, ''`},
	inspect.Parked: {"gulo_saga_parked", "sequence", `expires_at, NULL, '', 0, '', 0, key`},
}

func (s inspection) Rows(ctx context.Context, query inspect.Query, limit int) ([]inspect.Row, error) {
	place := places[query.Place]
	// Any other index would have each page sort all that match.
	table, order, condition := place.table+` NOT INDEXED`, place.id+` DESC`, ``
	if state, set := inState[query.State]; set {
		table, order, condition = place.table+` INDEXED BY `+state.index, `due_at, sequence`, ` AND `+state.condition
	}
	if len(query.FirstOf) > 0 {
		table = place.table + ` INDEXED BY gulo_envelopes_group`
	}
	matching, filterArgs := matching(table, place.id, query.Filter)
	args := append([]any{now(), query.EnvelopeBytes}, filterArgs...)
	if len(query.FirstOf) > 0 {
		condition, args = ` AND group_key IN (SELECT value FROM json_each(?)) AND group_key <> '' AND blocked = 0`, append(args, jsonList(query.FirstOf))
	}
	searched := `envelope`
	if query.HeadOnly {
		searched = fmt.Sprintf(`substr(envelope, 1, %d)`, inspect.HeadBytes)
	}
	var alternatives []string
	for _, held := range query.Holding {
		alternatives, args = append(alternatives, `instr(`+searched+`, ?) > 0`), append(args, held)
	}
	if len(query.Tickets) > 0 {
		alternatives, args = append(alternatives, `ticket IN (SELECT value FROM json_each(?))`), append(args, jsonList(query.Tickets))
	}
	if len(alternatives) > 0 {
		condition += ` AND (` + strings.Join(alternatives, ` OR `) + `)`
	}
	return collect(ctx, s.reader, scanRow, `SELECT queue, group_key, name, handler, message_id, ticket, iif(?2 > 0, substr(envelope, 1, ?2), NULL), `+
		place.id+`, coalesce(length(envelope), 0), `+place.rest+matching+condition+` ORDER BY `+order+` LIMIT ?`, append(args, limit)...)
}

func scanRow(rows *sql.Rows, r *inspect.Row) error {
	var (
		at      int64
		reason  sql.NullString
		failure durability.Failure
	)
	err := scanEntry(rows, &r.Entry, &r.ID, &r.Size, &at, &reason, &failure.Error, &failure.Attempts, &r.State, &r.Token, &r.Instance)
	r.At = time.UnixMicro(at)
	if reason.Valid {
		failure.Reason, r.Failure = reason.String, &failure
	}
	return err
}

// CountStates subtracts, so that only messages which are not yet due are read from the table.
func (s inspection) CountStates(ctx context.Context, queue string) (map[inspect.State]int, error) {
	count := func(index, condition string) string {
		return `(SELECT count(*) FROM gulo_envelopes INDEXED BY ` + index + ` WHERE queue = ?2 AND ` + condition + `)`
	}
	counts := []string{count("gulo_envelopes_due", `blocked = 0 AND due_at <= ?1`), count("gulo_envelopes_due", `blocked = 0 AND due_at > ?1`)}
	for _, state := range []inspect.State{inspect.Running, inspect.Blocked, inspect.Retrying} {
		counts = append(counts, count(inState[state].index, inState[state].condition))
	}
	var due, later, running, blocked, retrying int
	err := s.reader.row(ctx, `SELECT `+strings.Join(counts, ", "), []any{now(), queue}, &due, &later, &running, &blocked, &retrying)
	return map[inspect.State]int{
		inspect.Running: running, inspect.Retrying: retrying, inspect.Ready: due - running, inspect.Blocked: blocked, inspect.Delayed: later - retrying,
	}, err
}

// BlockedGroups counts in the index alone, since all but a group's first message are blocked.
func (s inspection) BlockedGroups(ctx context.Context, queue string, limit int) ([]inspect.Group, error) {
	return collect(ctx, s.reader, func(rows *sql.Rows, g *inspect.Group) error { return rows.Scan(&g.Name, &g.Waiting) }, `
		SELECT group_key, count(*) - 1 FROM gulo_envelopes INDEXED BY gulo_envelopes_group WHERE queue = ? AND group_key <> ''
		GROUP BY group_key HAVING count(*) > 1 ORDER BY count(*) DESC, group_key LIMIT ?`, queue, limit)
}

func (s inspection) RunNow(ctx context.Context, id int64) (bool, error) {
	return changedAny(s.writer.exec(ctx, `UPDATE gulo_envelopes SET due_at = ?1 WHERE sequence = ?2 AND due_at > ?1`, now(), id))
}

// notLeased takes the time by which a lease must have ended.
const notLeased = `coalesce(leased_until, 0) <= ?`

func (s inspection) Cancel(ctx context.Context, id int64, failure *durability.Failure) (canceled bool, err error) {
	err = s.writer.write(ctx, func(w session) (err error) {
		lapsedBy := s.writer.stalls.lapsedBy()
		if failure != nil {
			_, err = w.exec(ctx, `
				INSERT INTO gulo_dead_letters (`+entryColumns+`, died_at, reason, error, attempts)
				SELECT `+entryColumns+`, ?, ?, ?, attempts FROM gulo_envelopes WHERE sequence = ? AND `+notLeased,
				now(), failure.Reason, failure.Error, id, lapsedBy)
		}
		if err == nil {
			canceled, err = changedAny(w.exec(ctx, `DELETE FROM gulo_envelopes WHERE sequence = ? AND `+notLeased, id, lapsedBy))
		}
		return err
	})
	return canceled && err == nil, err
}
