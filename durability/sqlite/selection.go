package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"slices"

	"github.com/gulobus/gulo/durability"
)

// dueEntry is what a fetch needs in order to choose an entry, which leaves out its envelope.
type dueEntry struct {
	sequence, dueAt int64
	size, lapses    int
	lapsed          bool
}

func scanDueEntry(rows *sql.Rows, e *dueEntry) error {
	return rows.Scan(&e.sequence, &e.dueAt, &e.size, &e.lapses, &e.lapsed)
}

// dueQuery takes a queue, the times by which an entry fell due and its lease
// ended, a bound on its lapses, a limit, and from ?6 on what the condition needs.
//
// It names its index, since statistics taken on a small table would have it scan.
func dueQuery(index, condition string) string {
	return `
		SELECT sequence, due_at, coalesce(length(envelope), 0), lapses, leased_until IS NOT NULL
		FROM gulo_envelopes INDEXED BY ` + index + `
		WHERE queue = ?1 AND blocked = 0 AND due_at <= ?2 AND coalesce(leased_until, 0) <= ?3
			AND lapses + (leased_until IS NOT NULL) < ?4 AND ` + condition + `
		ORDER BY due_at, sequence LIMIT ?5`
}

var (
	dueForAnyHandler = dueQuery("gulo_envelopes_due", `true`)
	dueForOneHandler = dueQuery("gulo_envelopes_handler", `handler = ?6`)
	// dueForListedHandlers reads past every other handler's entries. It serves a schema that lacks the handlers' index.
	dueForListedHandlers = dueQuery("gulo_envelopes_due", `
		(?6 IS NULL OR handler IN (SELECT value FROM json_each(?6)))
		AND handler NOT IN (SELECT value FROM json_each(coalesce(?7, '[]')))`)
)

// findDue returns up to limit entries that match, in the order in which they fell due.
func (s session) findDue(ctx context.Context, selection durability.Selection, limit int, lapsedBy int64) ([]dueEntry, error) {
	dueBy := now() - max(selection.OverdueBy, 0).Microseconds()
	fewerLapses := cmp.Or(max(selection.FewerLapses, 0), math.MaxInt)
	args := []any{selection.Queue, dueBy, min(lapsedBy, dueBy), fewerLapses, limit}
	if len(selection.Only)+len(selection.Except) == 0 {
		return collect(ctx, s, scanDueEntry, dueForAnyHandler, args...)
	}

	indexed, err := s.exists(ctx, `SELECT 1 FROM sqlite_schema WHERE name = 'gulo_envelopes_handler'`)
	if err != nil {
		return nil, err
	}
	if !indexed {
		return collect(ctx, s, scanDueEntry, dueForListedHandlers, append(args, jsonList(selection.Only), jsonList(selection.Except))...)
	}

	handlers, err := s.selectedHandlers(ctx, selection)
	if err != nil {
		return nil, err
	}
	var due []dueEntry
	for _, handler := range handlers {
		found, err := collect(ctx, s, scanDueEntry, dueForOneHandler, append(args, handler)...)
		if err != nil {
			return nil, err
		}
		due = append(due, found...)
	}
	slices.SortFunc(due, func(a, b dueEntry) int {
		return cmp.Or(cmp.Compare(a.dueAt, b.dueAt), cmp.Compare(a.sequence, b.sequence))
	})
	return due[:min(len(due), limit)], nil
}

// selectedHandlers returns the wanted handlers that have entries in the queue. It hops from each to the next through the index.
func (s session) selectedHandlers(ctx context.Context, selection durability.Selection) ([]string, error) {
	const next = `SELECT min(handler) FROM gulo_envelopes INDEXED BY gulo_envelopes_handler WHERE queue = ?1 AND blocked = 0`
	handlers, err := collect(ctx, s, scanOne[string], `
		WITH RECURSIVE hops (previous) AS (
			`+next+`
			UNION ALL
			SELECT (`+next+` AND handler > previous) FROM hops WHERE previous IS NOT NULL
		) SELECT previous FROM hops WHERE previous IS NOT NULL`, selection.Queue)
	return slices.DeleteFunc(handlers, func(handler string) bool {
		return slices.Contains(selection.Except, handler) || len(selection.Only) > 0 && !slices.Contains(selection.Only, handler)
	}), err
}

// jsonList is NULL for an empty list.
func jsonList(names []string) sql.NullString {
	list, _ := json.Marshal(names) // strings always encode
	return sql.NullString{String: string(list), Valid: len(names) > 0}
}
