package postgres

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/dedup"
)

const statusOfClaim = `{schema}.claim_status(claims.id, claims.token, claims.state, claims.at_most_once, claims.expires_at, claims.window_span)`

// FindClaims implements dedup.Store.
func (s *Store) FindClaims(ctx context.Context, key string, limit int) ([]dedup.ClaimInfo, error) {
	var first, last dedup.ID
	copy(first[:], dedup.KeyPrefix(key))
	for i := copy(last[:], dedup.KeyPrefix(key)); i < len(last); i++ {
		last[i] = 0xff
	}
	return list(ctx, s, func(rows pgx.Rows, info *dedup.ClaimInfo) error {
		var (
			id        []byte
			settledAt *time.Time
		)
		err := rows.Scan(&id, &info.State, &info.ExpiresAt, &info.ClaimedAt, &settledAt,
			&info.Label.Tenant, &info.Label.Caller, &info.Label.Operation, &info.Label.Key, &info.Failure, &info.BoundToPayload)
		copy(info.ID[:], id)
		if settledAt != nil {
			info.SettledAt = *settledAt
		}
		return err
	}, `
		SELECT claims.id, status.state, status.until, claims.claimed_at, CASE WHEN claims.state <> 1 THEN claims.expires_at - claims.window_span END,
			claims.tenant, claims.caller, claims.operation, claims.client_key, CASE WHEN status.state = 4 THEN claims.reply END, coalesce(claims.fingerprint, '') <> ''
		FROM (
			SELECT * FROM {schema}.claims WHERE slot BETWEEN $1 AND $2 AND convert_to(client_key, pg_client_encoding()) = $3
			ORDER BY claimed_at DESC LIMIT $4
		) AS claims, `+statusOfClaim+` AS status
		ORDER BY claims.claimed_at DESC`,
		slotParam(first), slotParam(last), []byte(s.storable.description(key)), max(limit, 0))
}

// ForceClaim implements dedup.Store.
func (s *Store) ForceClaim(ctx context.Context, id dedup.ID, action dedup.Action) (bool, error) {
	var changed int
	t := s.newRoundTrip(forEnvelopes)
	switch action {
	case dedup.ActionRelease:
		t.add(`DELETE FROM {schema}.claims WHERE slot = {schema}.slot_of($1) AND id = $1`, id[:]).Exec(countInto(&changed))
	case dedup.ActionSettle:
		t.add(`SELECT FROM {schema}.claims WHERE slot = {schema}.slot_of($1) AND id = $1 FOR UPDATE`, id[:])
		// The new token tells the old owner that the settlement is not its own.
		t.add(`
			UPDATE {schema}.claims SET token = $2, state = 3, reply = NULL, expires_at = statement_timestamp() + window_span
			WHERE slot = {schema}.slot_of($1) AND id = $1 AND (`+statusOfClaim+`).state IN (5, 6)`, id[:], rand.Int64()).Exec(countInto(&changed))
	default:
		return false, fmt.Errorf("a claim can be forced only with ActionRelease or ActionSettle, not action %d", action)
	}
	err := t.commit(ctx)
	return changed > 0 && err == nil, err
}
