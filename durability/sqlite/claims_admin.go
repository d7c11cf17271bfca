package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/gulobus/gulo/dedup"
)

// FindClaims implements dedup.Store.
func (s *Store) FindClaims(ctx context.Context, key string, limit int) ([]dedup.ClaimInfo, error) {
	var first, last dedup.ID
	for i := range last {
		last[i] = 0xff
	}
	copy(first[:], dedup.KeyPrefix(key))
	copy(last[:], dedup.KeyPrefix(key))

	at := now()
	return collect(ctx, s.reader, func(rows *sql.Rows, info *dedup.ClaimInfo) error {
		var (
			id                   []byte
			stored               storedClaim
			claimedAt, expiresAt int64
			settledAt            sql.NullInt64
		)
		err := rows.Scan(&id, &stored.State, &stored.atMostOnce, &stored.window, &stored.expiresAt, &claimedAt, &settledAt,
			&info.Label.Tenant, &info.Label.Caller, &info.Label.Operation, &info.Label.Key, &stored.Reply, &info.BoundToPayload)
		copy(info.ID[:], id)
		info.State, expiresAt = stored.stateAt(at)
		info.ClaimedAt, info.ExpiresAt = time.UnixMicro(claimedAt), time.UnixMicro(expiresAt)
		if settledAt.Valid {
			info.SettledAt = time.UnixMicro(settledAt.Int64)
		}
		if info.State == dedup.StateFailed {
			info.Failure = stored.Reply
		}
		return err
	}, `
		SELECT id, state, at_most_once, window_span, expires_at, claimed_at, settled_at,
			tenant, caller, operation, client_key, iif(state = ?, reply, NULL), coalesce(length(fingerprint), 0) > 0
		FROM gulo_claims INDEXED BY sqlite_autoindex_gulo_claims_1
		WHERE id BETWEEN ? AND ? AND client_key = ?
		ORDER BY claimed_at DESC, rowid DESC LIMIT ?`,
		int(dedup.StateFailed), first[:], last[:], key, max(limit, 0))
}

// ForceClaim implements dedup.Store.
func (s *Store) ForceClaim(ctx context.Context, id dedup.ID, action dedup.Action) (changed bool, err error) {
	if action == dedup.ActionRelease {
		return changedAny(s.writer.exec(ctx, `DELETE FROM gulo_claims WHERE id = ?`, id[:]))
	}
	if action != dedup.ActionSettle {
		return false, fmt.Errorf("a claim can be forced only with ActionRelease or ActionSettle, not action %d", action)
	}
	err = s.writer.write(ctx, func(w session) error {
		at := now()
		stored, err := w.readClaim(ctx, id)
		state, _ := stored.stateAt(at)
		if err != nil || state != dedup.StateUnknown && state != dedup.StateLapsed {
			return err
		}
		changed, err = changedAny(w.exec(ctx, `
			UPDATE gulo_claims SET token = NULL, state = ?, reply = NULL, settled_at = ?, expires_at = ? + window_span
			WHERE id = ?`,
			int(dedup.StateDone), at, at, id[:]))
		return err
	})
	return changed && err == nil, err
}
