package shop

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/test/chaos/ledger"
)

// writeDeferred makes some runs bad company for the others in their group.
func (s *shop) writeDeferred(ctx context.Context, e ledger.Effect) error {
	err := postgres.Defer(ctx, s.insertEffect(), e.Key, e.Receipt, e.Sent, e.Optional)
	counters := s.Schema + ".counters"
	switch roll := rand.N(100); {
	case roll == 0: // fails at once
		return errors.Join(err, postgres.Defer(ctx, `INSERT INTO `+counters+` VALUES (NULL, 0)`))
	case roll == 1: // fails at the commit
		return errors.Join(err, postgres.Defer(ctx, `INSERT INTO `+s.Schema+`.orphans VALUES (-1)`))
	case roll < 10: // waits for locks, and may deadlock
		for _, id := range rand.Perm(2) {
			err = errors.Join(err, postgres.Defer(ctx, `UPDATE `+counters+` SET calls = calls + 1 WHERE id = $1`, id))
		}
	}
	return err
}

func (s *shop) followDeferring(ctx context.Context, msg queued) error {
	return postgres.Defer(ctx, s.insertFollowUp(), msg.Cause, msg.Number)
}
