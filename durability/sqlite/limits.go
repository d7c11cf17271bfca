package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/gulobus/gulo/durability"
)

// flowVersion is the version of the envelopes' part that brought limits and merges.
const flowVersion = 4

var _ durability.LimitedFetcher = (*Store)(nil)

// FetchLimited implements durability.LimitedFetcher. It takes the write lock only if a read finds work that the limits allow.
func (s *Store) FetchLimited(ctx context.Context, selection durability.Selection, limits durability.Limits) (durability.LimitedFetch, error) {
	err := s.needMigration(ctx, durability.Envelopes, flowVersion)
	if err != nil {
		return durability.LimitedFetch{}, err
	}
	return s.fetchWithin(ctx, selection, limits)
}

// allowance is how much of its limits a queue has left at one moment.
type allowance struct {
	limits durability.Limits
	at     int64
	tokens float64
	leases int
}

// allowance asks nothing about a limit that is not set.
func (s session) allowance(ctx context.Context, queue string, limits durability.Limits, lapsedBy int64) (a allowance, err error) {
	a = allowance{limits: limits, tokens: limits.Burst}
	if limits.Rate > 0 {
		var countedAt int64
		err = s.row(ctx, `SELECT tokens, counted_at FROM gulo_queue_limits WHERE queue = ?`, []any{queue}, &a.tokens, &countedAt)
		if errors.Is(err, sql.ErrNoRows) {
			err = nil
		}
		a.at = now()
		if countedAt > a.at { // the clock was set back, and the row is only written with a lease
			a.tokens, countedAt = limits.Burst, a.at
		}
		a.tokens = min(limits.Burst, a.tokens+float64(limits.Unused)+limits.Rate*float64(a.at-countedAt)/1e6)
	}
	if limits.Concurrency > 0 && err == nil {
		err = s.row(ctx, `SELECT count(*) FROM gulo_envelopes INDEXED BY gulo_envelopes_leased WHERE queue = ? AND leased_until > ?`,
			[]any{queue, lapsedBy}, &a.leases)
	}
	return a, err
}

// of returns how many of the wanted leases are allowed.
func (a allowance) of(wanted int) int {
	if a.limits.Rate > 0 {
		wanted = int(min(float64(wanted), a.tokens))
	}
	if a.limits.Concurrency > 0 {
		wanted = min(wanted, a.limits.Concurrency-a.leases)
	}
	return max(wanted, 0)
}

// after describes a fetch that leased these deliveries.
func (a allowance) after(leased []durability.Delivery) durability.LimitedFetch {
	fetch := durability.LimitedFetch{Deliveries: leased, Full: a.limits.Concurrency > 0 && a.leases+len(leased) >= a.limits.Concurrency}
	if a.limits.Rate > 0 {
		lacking := max(1-(a.tokens-float64(len(leased))), 0)
		fetch.Wait = time.Duration(math.Ceil(lacking / a.limits.Rate * float64(time.Second)))
	}
	return fetch
}

// spend records leases. Lapsed ones lose their tokens, so that their owners cannot renew them now that their slots are taken.
func (s session) spend(ctx context.Context, queue string, a allowance, leased int, lapsedBy int64) (err error) {
	if a.limits.Rate > 0 {
		_, err = s.exec(ctx, `INSERT OR REPLACE INTO gulo_queue_limits (queue, tokens, counted_at) VALUES (?, ?, ?)`,
			queue, a.tokens-float64(leased), a.at)
	}
	if a.limits.Concurrency > 0 && err == nil {
		_, err = s.exec(ctx, `UPDATE gulo_envelopes INDEXED BY gulo_envelopes_leased SET token = NULL
			WHERE queue = ? AND leased_until <= ? AND token IS NOT NULL`, queue, lapsedBy)
	}
	return err
}
