package postgres

import (
	"context"
	"slices"

	"github.com/gulobus/gulo/durability"
)

var _ durability.Merger = (*Store)(nil)

// enqueueMerging pairs entries with their sequences by rank, since RETURNING cannot name the row that it came from.
var enqueueMerging = sortAsked(`, $15::bytea[], $16::bool[], $17::int8[]`, `, merge_key, keep_last, merge_limit`) + `,
	stored AS (` + insertFresh + ` RETURNING sequence)
	INSERT INTO {schema}.merges (sequence, merge_key, keep_last, due_at, limit_at)
	SELECT (SELECT array_agg(sequence ORDER BY sequence) FROM stored)[rank], merge_key, keep_last,
		` + dueAt + `, statement_timestamp() + nullif(merge_limit, 0) * interval '1 microsecond'
	FROM (SELECT *, row_number() OVER (ORDER BY position) AS rank FROM fresh WHERE attempts < 0) AS ranked
	WHERE merge_key <> ''`

func anyMerges(entries []entry) bool {
	return slices.ContainsFunc(entries, func(e entry) bool { return e.Merge != nil })
}

func mergeColumns(entries []entry) []any {
	merges := column(entries, func(e *entry) (merge durability.Merge) {
		if e.Merge != nil {
			merge = *e.Merge
		}
		return merge
	})
	return []any{
		column(merges, func(m *durability.Merge) []byte { return m.Key }),
		column(merges, func(m *durability.Merge) bool { return m.KeepLast }),
		column(merges, func(m *durability.Merge) int64 { return m.Limit.Microseconds() }),
	}
}

var mergeEnvelopes = forRows(`
	SELECT {schema}.merge_envelope(sequence, token) FROM (SELECT unnest($1::int8[]), unnest($2::int8[])) AS asked (sequence, token)`)

// MergeWaiting implements durability.Merger, in one round trip.
func (s *Store) MergeWaiting(ctx context.Context, receipts []durability.Receipt) (outcomes []durability.MergeOutcome, err error) {
	err = s.needMigration(ctx, durability.Envelopes, flowVersion)
	if err != nil || len(receipts) == 0 {
		return nil, err
	}
	b := s.newBulk()
	b.waitLongerForLocks()
	b.add(bulkSQL{one: lockQueueIn}, 1, nil, nil)
	addTexts(b, one("every queue"), itself)
	addTexts(b, one(s.sql(`{schema}.merges`)), itself)

	b.add(mergeEnvelopes, len(receipts), func(row [][]byte) { outcomes = append(outcomes, durability.MergeOutcome(intOf(row[0]))) }, nil)
	addInts(b, receipts, func(r *durability.Receipt) int64 { return r.Sequence })
	addInts(b, receipts, func(r *durability.Receipt) int64 { return r.Token })
	err = b.commit(ctx)
	if err != nil {
		return nil, err
	}
	return outcomes, nil
}
