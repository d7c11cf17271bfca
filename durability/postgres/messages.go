package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// Inspection is how the bus and package admin reach single messages and operators' records.
func (s internals) Inspection() inspect.Store { return inspection(s) }

type inspection struct{ *Store }

const isRunning = `(token IS NOT NULL AND (visible_at > statement_timestamp() OR (sequence, token) IN (
	SELECT sequence, token FROM {schema}.envelope_renewals WHERE expires_at > statement_timestamp())))`

const stateOfEnvelope = `CASE WHEN ` + isRunning + ` THEN 'running' WHEN blocked THEN 'blocked'
	WHEN visible_at <= statement_timestamp() THEN 'ready' WHEN reason IS NULL THEN 'delayed' ELSE 'retrying' END`

// inState says what stateOfEnvelope does, in terms that an index can serve.
var inState = map[inspect.State]string{
	inspect.Running:  isRunning,
	inspect.Blocked:  `blocked`,
	inspect.Ready:    `NOT blocked AND visible_at <= statement_timestamp() AND NOT ` + isRunning,
	inspect.Delayed:  `NOT blocked AND ` + notYetDue + ` AND reason IS NULL`,
	inspect.Retrying: `NOT blocked AND ` + notYetDue + ` AND reason IS NOT NULL`,
}

// places gives each table of messages, its id, and its columns from the time onward.
var places = [...]struct{ table, id, rest string }{
	inspect.Queued: {"envelopes", "sequence", `visible_at, reason, coalesce(error, ''), attempts, ` + stateOfEnvelope + `, coalesce(token, 0), ''`},
	inspect.Dead:   {"dead_letters", "id", `died_at, reason, error, attempts, '', 0::int8, ''`},
	inspect.Parked: {"saga_parked", "sequence", `expires_at, NULL, '', 0, '', 0::int8, replace(key::text, '-', '')`},
}

func (s inspection) Rows(ctx context.Context, query inspect.Query, limit int) ([]inspect.Row, error) {
	place := places[query.Place]
	matching, args := s.matching(place.table, place.id, query.Filter, limit)
	bind := func(value any) string {
		args = append(args, value)
		return fmt.Sprint("$", len(args))
	}
	order := place.id + ` DESC`
	if query.State != "" {
		matching, order = matching+` AND `+inState[query.State], `visible_at, sequence`
	}
	if len(query.FirstOf) > 0 {
		matching += ` AND group_key = ANY (` + bind(query.FirstOf) + `::text[]) AND group_key <> '' AND NOT blocked`
	}
	searched := `envelope`
	if query.HeadOnly {
		searched = fmt.Sprintf(`substring(envelope FOR %d)`, inspect.HeadBytes)
	}
	var alternatives []string
	for _, held := range query.Holding {
		alternatives = append(alternatives, `position(`+bind(held)+`::bytea IN `+searched+`) > 0`)
	}
	if len(query.Tickets) > 0 {
		tickets := column(query.Tickets, func(ticket *string) string { return s.storable.description(*ticket) })
		alternatives = append(alternatives, `ticket = ANY (`+bind(tickets)+`::text[]) AND ticket <> ''`)
	}
	if len(alternatives) > 0 {
		matching += ` AND (` + strings.Join(alternatives, ` OR `) + `)`
	}
	if query.HeadOnly {
		order = place.id + ` + 0 DESC` // few match, so a scan that can use several processors beats a walk down the index
	}
	envelope := `substring(envelope FOR ` + bind(query.EnvelopeBytes) + `::int4)`
	return list(ctx, s.Store, scanRow, `SELECT queue, group_key, name, handler, message_id, ticket, `+envelope+`, `+
		place.id+`, coalesce(octet_length(envelope), 0), `+place.rest+matching+` ORDER BY `+order+` LIMIT $1`, args...)
}

func scanRow(rows pgx.Rows, r *inspect.Row) error {
	var (
		reason  *string
		failure durability.Failure
	)
	err := scanEntry(rows, &r.Entry, &r.ID, &r.Size, &r.At, &reason, &failure.Error, &failure.Attempts, (*string)(&r.State), &r.Token, &r.Instance)
	if reason != nil {
		failure.Reason, r.Failure = *reason, &failure
	}
	return err
}

func (s inspection) CountStates(ctx context.Context, queue string) (map[inspect.State]int, error) {
	counts := map[inspect.State]int{}
	_, err := list(ctx, s.Store, func(rows pgx.Rows, state *string) error {
		var count int
		err := rows.Scan(state, &count)
		counts[inspect.State(*state)] = count
		return err
	}, `SELECT `+stateOfEnvelope+`, count(*) FROM {schema}.envelopes WHERE queue = $1 GROUP BY 1`, queue)
	return counts, err
}

func (s inspection) BlockedGroups(ctx context.Context, queue string, limit int) ([]inspect.Group, error) {
	return list(ctx, s.Store, func(rows pgx.Rows, g *inspect.Group) error { return rows.Scan(&g.Name, &g.Waiting) }, `
		SELECT group_key, count(*) FROM {schema}.envelopes WHERE queue = $1 AND group_key <> '' AND blocked
		GROUP BY group_key ORDER BY count(*) DESC, group_key LIMIT $2`, queue, limit)
}

func (s inspection) RunNow(ctx context.Context, id int64) (bool, error) {
	queues, err := lookUp(ctx, s.Store, func(rows pgx.Rows, queue *string) error { return rows.Scan(queue) },
		`UPDATE {schema}.envelopes SET visible_at = statement_timestamp() WHERE sequence = $1 AND `+notYetDue+` RETURNING queue`, id)
	s.announcer.announce(queues...)
	return len(queues) > 0, err
}

func (s inspection) Cancel(ctx context.Context, id int64, failure *durability.Failure) (bool, error) {
	const remove = `DELETE FROM {schema}.envelopes AS e WHERE sequence = $1 AND ` + notLeased
	if failure == nil {
		removed, err := s.change(ctx, remove, id)
		return removed > 0, err
	}
	buried, err := s.change(ctx, `
		WITH removed AS (`+remove+` RETURNING *)
		INSERT INTO {schema}.dead_letters (`+entryColumns+`, reason, error, attempts)
		SELECT `+entryColumns+`, $2, $3, attempts FROM removed`, id, failure.Reason, failure.Error)
	return buried > 0, err
}
