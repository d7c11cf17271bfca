package redis

import (
	"context"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/gulobus/gulo/dedup"
)

// replyBudget bounds the bytes of stored replies that one round trip brings back.
const replyBudget = 8 << 20

// WriteClaims implements [dedup.Store]. Its answers are as durable as the
// server's persistence and replication make them.
//
// It fails as a whole only if no change got an answer, so a Cluster slot or node
// that is down fails only its own keys. Repeats are Busy once their stored replies come to 16 MiB.
func (s *Store) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	calls := make([]call, len(changes))
	for i, change := range changes {
		calls[i] = call{change.ID, arguments(change, replyBudget/len(changes))}
		if calls[i].args == nil {
			return nil, fmt.Errorf("redis: unknown claim action %d", change.Action)
		}
	}
	results := s.run(ctx, calls)
	s.fetchLargeReplies(ctx, changes, results)

	_, sharded := s.client().(*goredis.ClusterClient)
	answers := make([]dedup.Answer, len(changes))
	failed := 0
	for i, result := range results {
		reply, err := result.Slice()
		switch {
		case err == nil:
			answers[i] = answer(reply)
		case refusedAlone(err):
			answers[i].Err = fmt.Errorf("redis: claim %s: %w", changes[i].ID, err)
		default:
			failed++
			if !sharded && !isReply(err) || failed == len(changes) {
				return nil, fmt.Errorf("redis: write claims: %w", err)
			}
			answers[i] = unserved(changes[i], err)
		}
	}
	return answers, nil
}

// unserved answers a change that its server did not take, in a batch of which others were.
func unserved(change dedup.Change, err error) dedup.Answer {
	if change.Action == dedup.ActionSettle {
		// An error would blame the change, and the next try would leave out its reply.
		return dedup.Answer{Verdict: dedup.Busy}
	}
	return dedup.Answer{Err: fmt.Errorf("redis: claim %s: %w", change.ID, err)}
}

// fetchLargeReplies asks again for the repeats whose replies were over their
// share of the budget, as far as a second budget goes, and replaces their results.
func (s *Store) fetchLargeReplies(ctx context.Context, changes []dedup.Change, results []*goredis.Cmd) {
	var (
		calls     []call
		positions []int
		total     int
	)
	for i, result := range results {
		reply, _ := result.Slice()
		size := int(fields(reply).number(4))
		if size == 0 || total > 0 && total+size > replyBudget {
			continue
		}
		total += size
		calls, positions = append(calls, call{changes[i].ID, arguments(changes[i], size)}), append(positions, i)
	}
	if len(calls) == 0 {
		return
	}
	for i, result := range s.run(ctx, calls) {
		results[positions[i]] = result
	}
}

func arguments(c dedup.Change, largestReply int) []any {
	switch c.Action {
	case dedup.ActionClaim:
		return []any{
			"claim", c.Token, c.Lease.Microseconds(), c.Window.Microseconds(), c.AtMostOnce, c.Fingerprint,
			c.Label.Tenant, c.Label.Caller, c.Label.Operation, c.Label.Key, largestReply,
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
