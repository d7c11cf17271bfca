package postgres

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/migration"
)

const freeClaim = `claims.expires_at <= statement_timestamp() AND (claims.state <> 1 OR (` + statusOfClaim + `).state >= 6)
	AND (` + hasMarker + ` AND ` + stillRenewed + `) IS NOT TRUE`

// sweepClaims asks again once it has the lock, which a renewal may have held a moment before.
const sweepClaims = `
	WITH swept AS (
		DELETE FROM {schema}.claims
		WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {schema}.claims
			WHERE sweep_at BETWEEN $1 AND statement_timestamp() AND ` + freeClaim + `
			ORDER BY sweep_at LIMIT $2 FOR UPDATE SKIP LOCKED
		)) AND ` + freeClaim + `
		RETURNING sweep_at
	) SELECT count(*), coalesce(max(sweep_at), $1) FROM swept`

const sweepClaimRenewals = `
	DELETE FROM {schema}.claim_renewals WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM {schema}.claim_renewals AS r
		WHERE (SELECT state = 1 OR (` + hasMarker + ` AND r.expires_at > statement_timestamp())
			FROM {schema}.claims WHERE slot = {schema}.slot_of(r.id) AND token = r.token) IS NOT TRUE
		LIMIT $1 FOR UPDATE SKIP LOCKED
	))`

// sweepCursor is where the last full batch ended, in Unix microseconds. Going on
// from there skips the index entries of swept rows, which stay until a vacuum.
type sweepCursor struct{ atomic.Int64 }

// SweepClaims implements dedup.Store.
func (s *Store) SweepClaims(ctx context.Context, limit int) (total int, err error) {
	if limit <= 0 {
		return 0, nil
	}
	for from := s.sweepCursor.Swap(0); ; from = 0 {
		var (
			deleted int
			reached time.Time
		)
		t := s.newRoundTrip(forEnvelopes)
		t.add(sweepClaims, time.UnixMicro(from), limit-total).QueryRow(func(row pgx.Row) error { return row.Scan(&deleted, &reached) })
		err := t.commit(ctx)
		if err != nil {
			return total, err
		}
		total += deleted
		if total == limit {
			s.sweepCursor.Store(reached.UnixMicro())
			return total, nil
		}
		if from == 0 {
			break
		}
	}
	for deleted := limit; deleted == limit && err == nil; {
		deleted, err = s.change(ctx, sweepClaimRenewals, limit)
	}
	return total, err
}

// SweepEnvelopes implements durability.Store.
func (s *Store) SweepEnvelopes(ctx context.Context, limit int) (total int, err error) {
	for _, stale := range [...]struct {
		table, condition string
		version          int
	}{
		{"inbox", `expires_at < statement_timestamp()`, migration.First},
		{"activity", `minute < statement_timestamp() - interval '24 hours'`, migration.First},
		{"envelope_renewals", `expires_at < statement_timestamp()`, migration.First},
		{"merges", `due_at < statement_timestamp() AND (SELECT true FROM {schema}.envelopes WHERE sequence = merges.sequence) IS NULL`, flowVersion},
		{"sagas", sweepableSaga, sagaVersion},
		{"message_history", olderThan("at", inspect.HistoryRetention), recordsVersion},
		{"queue_levels", olderThan("minute", inspect.LevelRetention), recordsVersion},
		{"audit", olderThan("at", inspect.AuditRetention), recordsVersion},
	} {
		if total >= limit || (stale.version > migration.First && !s.migrated(durability.Envelopes, stale.version)) {
			break
		}
		deleted, err := s.change(ctx, `
			DELETE FROM {schema}.`+stale.table+` WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM {schema}.`+stale.table+` WHERE `+stale.condition+` LIMIT $1 FOR UPDATE SKIP LOCKED
			))`, limit-total)
		total += deleted
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

func olderThan(column string, age time.Duration) string {
	return fmt.Sprintf(`%s < statement_timestamp() - interval '%.0f hours'`, column, age.Hours())
}
