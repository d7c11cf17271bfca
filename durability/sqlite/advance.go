package sqlite

import (
	"context"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
)

var _ durability.TimeAdvancer = (*Store)(nil)

// AdvanceTime implements durability.TimeAdvancer, for tests. It moves stored times back, since the clock cannot move on.
func (s *Store) AdvanceTime(ctx context.Context, by time.Duration) error {
	return s.writer.write(ctx, func(w session) (err error) {
		for _, aging := range [...]struct {
			part      durability.Part
			version   int
			statement string
		}{
			{durability.Claims, migration.First, `gulo_claims SET expires_at = expires_at - ?1 WHERE state <> 1`},
			{durability.Envelopes, migration.First, `gulo_envelopes SET due_at = due_at - ?1`},
			{durability.Envelopes, migration.First, `gulo_inbox SET expires_at = expires_at - ?1`},
			{durability.Envelopes, flowVersion, `gulo_queue_limits SET counted_at = counted_at - ?1`},
			{durability.Envelopes, flowVersion, `gulo_merges SET due_at = due_at - ?1, limit_at = limit_at - ?1`},
			{durability.Envelopes, sagaVersion, `gulo_sagas SET sweep_at = sweep_at - ?1 WHERE sweep_at IS NOT NULL`},
			{durability.Envelopes, sagaVersion, `gulo_saga_parked SET expires_at = expires_at - ?1`},
		} {
			if err == nil && s.migrated(aging.part, aging.version) {
				_, err = w.exec(ctx, `UPDATE `+aging.statement, by.Microseconds())
			}
		}
		return err
	})
}
