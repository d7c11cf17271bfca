package postgres

import (
	"context"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/migration"
)

var _ durability.TimeAdvancer = (*Store)(nil)

// AdvanceTime implements durability.TimeAdvancer, for tests. It moves stored times back, since the server's clock cannot move on.
func (s *Store) AdvanceTime(ctx context.Context, by time.Duration) error {
	const span = `$1::int8 * interval '1 microsecond'`
	t := s.newRoundTrip(forOperators)
	for _, aging := range [...]struct {
		part      durability.Part
		version   int
		statement string
	}{
		{durability.Claims, migration.First, `claims SET expires_at = expires_at - ` + span + `, sweep_at = sweep_at - ` + span + ` WHERE state <> 1`},
		{durability.Envelopes, migration.First, `envelopes SET visible_at = greatest(visible_at - ` + span + `, statement_timestamp()) WHERE ` + notYetDue},
		{durability.Envelopes, migration.First, `inbox SET expires_at = expires_at - ` + span},
		{durability.Envelopes, flowVersion, `queue_limits SET counted_at = counted_at - ` + span},
		{durability.Envelopes, flowVersion, `merges SET due_at = due_at - ` + span + `, limit_at = limit_at - ` + span},
		{durability.Envelopes, sagaVersion, `sagas SET sweep_at = sweep_at - ` + span + ` WHERE sweep_at IS NOT NULL`},
		{durability.Envelopes, sagaVersion, `saga_parked SET expires_at = expires_at - ` + span},
	} {
		if s.migrated(aging.part, aging.version) {
			t.add(`UPDATE {schema}.`+aging.statement, by.Microseconds())
		}
	}
	return t.commit(ctx)
}
