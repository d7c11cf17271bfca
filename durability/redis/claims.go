package redis

import (
	"context"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/dedup"
)

// WriteClaims implements [dedup.Store]. Its answers are as durable as the
// server's persistence and replication make them.
func (s *Store) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	calls := make([]call, len(changes))
	for i, change := range changes {
		if calls[i] = (call{change.ID, arguments(change)}); calls[i].args == nil {
			return nil, fmt.Errorf("redis: unknown claim action %d", change.Action)
		}
	}
	answers := make([]dedup.Answer, len(changes))
	for i, result := range s.run(ctx, calls) {
		switch reply, err := result.Slice(); {
		case err == nil:
			answers[i] = answer(reply)
		case refusedAlone(err):
			answers[i].Err = fmt.Errorf("redis: claim %s: %w", changes[i].ID, err)
		default:
			return nil, fmt.Errorf("redis: write claims: %w", err)
		}
	}
	return answers, nil
}

func arguments(c dedup.Change) []any {
	switch c.Action {
	case dedup.ActionClaim:
		return []any{
			"claim", c.Token, c.Lease.Microseconds(), c.Window.Microseconds(), c.AtMostOnce, c.Fingerprint,
			c.Label.Tenant, c.Label.Caller, c.Label.Operation, c.Label.Key,
		}
	case dedup.ActionSettle:
		return []any{"settle", c.Token, int(c.State), c.Reply}
	case dedup.ActionRelease:
		return []any{"release", c.Token}
	case dedup.ActionRenew:
		return []any{"renew", c.Token, c.Lease.Microseconds()}
	default:
		return nil
	}
}

func answer(f fields) dedup.Answer {
	return dedup.Answer{
		Verdict: dedup.Verdict(f.number(0)),
		Record:  dedup.Record{State: dedup.State(f.number(1)), Fingerprint: f.bytes(2), Reply: f.bytes(3)},
	}
}

// refusedAlone reports whether err stopped one change before it wrote, and says nothing of the others.
func refusedAlone(err error) bool {
	return goredis.HasErrorPrefix(err, "FORMAT") || goredis.HasErrorPrefix(err, "WRONGTYPE") || goredis.IsOOMError(err)
}

// SweepClaims does nothing, since Redis deletes each claim when its time is up.
func (s *Store) SweepClaims(context.Context, int) (int, error) { return 0, nil }
