package main

import (
	"context"
	"errors"
	"time"
)

// holdersOf says what the database knows of a stuck key, since the servers are gone once the run has failed.
func (l *load) holdersOf(ctx context.Context, key string) (report string) {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return "" // the run was ended for another reason
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := until(ctx, func() error {
		return l.store.Pool().QueryRow(ctx, `
			SELECT concat_ws(E'\n', 'now: ' || now(),
				(SELECT string_agg(concat('claim: ', (c.state, c.token, c.claimed_at, c.expires_at), ', renewed until ', r.expires_at, ', xmax ', c.xmax), E'\n')
					FROM `+l.schema+`.claims AS c LEFT JOIN `+l.schema+`.claim_renewals AS r USING (id, token) WHERE client_key = $1),
				(SELECT string_agg(concat('old transaction: ', (backend_xid, xact_start, application_name, state, wait_event, left(query, 80))), E'\n')
					FROM pg_stat_activity WHERE xact_start < now() - interval '5 seconds'))`, key).Scan(&report)
	})
	if err != nil {
		return "its claim could not be read: " + err.Error()
	}
	return report
}
