package redis

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/dedup"
)

// describeBatch bounds the claims read at once, where many callers share a key.
const describeBatch = 500

// FindClaims implements [dedup.Store]. It reads every claim made with key, and no others.
func (s *Store) FindClaims(ctx context.Context, key string, limit int) ([]dedup.ClaimInfo, error) {
	prefix := dedup.KeyPrefix(key)
	var identities []string
	err := s.onPrimary(ctx, func(ctx context.Context, client goredis.UniversalClient) (err error) {
		identities, err = client.ZRange(ctx, s.indexKey(prefix), 0, -1).Result()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("redis: find claims: %w", err)
	}
	var newest []dedup.ClaimInfo
	for batch := range slices.Chunk(identities, describeBatch) {
		found, err := s.describe(ctx, prefix, batch)
		if err != nil {
			return nil, fmt.Errorf("redis: find claims: %w", err)
		}
		// Two keys can share a prefix.
		newest = append(newest, slices.DeleteFunc(found, func(c dedup.ClaimInfo) bool { return c.Label.Key != key })...)
		slices.SortStableFunc(newest, func(a, b dedup.ClaimInfo) int { return b.ClaimedAt.Compare(a.ClaimedAt) })
		newest = newest[:min(len(newest), max(limit, 0))]
	}
	return newest, nil
}

// describe leaves out the claims that have gone since they were listed.
func (s *Store) describe(ctx context.Context, keyPrefix []byte, identities []string) ([]dedup.ClaimInfo, error) {
	calls := make([]call, len(identities))
	for i, identity := range identities {
		calls[i].args = []any{"describe"}
		err := calls[i].id.UnmarshalText([]byte(hex.EncodeToString(keyPrefix) + identity))
		if err != nil {
			return nil, err
		}
	}
	var found []dedup.ClaimInfo
	for i, result := range s.run(ctx, calls) {
		reply, err := result.Slice()
		if err != nil {
			return nil, err
		}
		if len(reply) > 0 {
			found = append(found, claimInfo(calls[i].id, reply))
		}
	}
	return found, nil
}

func claimInfo(id dedup.ID, f fields) dedup.ClaimInfo {
	info := dedup.ClaimInfo{
		ID:        id,
		State:     dedup.State(f.number(0)),
		Failure:   f.bytes(1),
		ExpiresAt: time.UnixMicro(f.number(2)),
		ClaimedAt: time.UnixMicro(f.number(3)),
		Label:     dedup.Label{Tenant: f.text(5), Caller: f.text(6), Operation: f.text(7), Key: f.text(8)},

		BoundToPayload: f.text(9) != "",
	}
	if settled := f.number(4); settled != 0 {
		info.SettledAt = time.UnixMicro(settled)
	}
	return info
}

// ForceClaim implements [dedup.Store]. After an error it may have taken effect.
func (s *Store) ForceClaim(ctx context.Context, id dedup.ID, action dedup.Action) (bool, error) {
	var operation string
	switch action {
	case dedup.ActionRelease:
		operation = "forceRelease"
	case dedup.ActionSettle:
		operation = "forceSettle"
	default:
		return false, fmt.Errorf("redis: action %d cannot be forced: use ActionRelease or ActionSettle", action)
	}
	if len(s.clients) > 1 {
		_ = s.Ping(ctx) // it finds the primary, and the call below has the error that matters
	}
	// With no token to check, a second copy could delete the claim of a retry that the first let in.
	reply, err := s.runOnce(ctx, id, operation).Slice()
	if err != nil {
		return false, fmt.Errorf("redis: force claim %s: %w", id, err)
	}
	return answer(reply).Verdict == dedup.Applied, nil
}
