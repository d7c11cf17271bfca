package postgres

import (
	"context"
	"encoding/binary"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/durability"
)

// A limited fetch is still one round trip, so a process that freezes cannot keep the
// queue's lock. Under that lock it brings the queue's row up to date, and then leases what the row allows.

// flowVersion is the version of the envelopes' part that brought limits and merges.
const flowVersion = 3

// noRate stands for the rate and the burst of a queue that has none.
const noRate = 1e12

var _ durability.LimitedFetcher = (*Store)(nil)

// refreshLimits takes a queue, its rate, its burst and the unused tokens. It writes nothing for an idle queue.
//
// A lapsed lease gets another token, so that its owner cannot renew it once its
// slot is taken. One that is locked is being renewed or sealed, and still counts.
const refreshLimits = `
	WITH listed AS MATERIALIZED (
		SELECT sequence, ` + notLeased + ` AS lapsed FROM {schema}.envelopes AS e
		WHERE sequence = ANY (ARRAY(SELECT unnest(leases) FROM {schema}.queue_limits WHERE queue = $1)) AND token IS NOT NULL
	), revoked AS (
		UPDATE {schema}.envelopes AS e SET token = ~token
		WHERE sequence = ANY (ARRAY(
			SELECT sequence FROM {schema}.envelopes WHERE sequence = ANY (ARRAY(SELECT sequence FROM listed WHERE lapsed)) FOR UPDATE SKIP LOCKED
		)) AND token IS NOT NULL AND ` + notLeased + `
		RETURNING sequence
	), created AS (
		INSERT INTO {schema}.queue_limits (queue, tokens, counted_at, leases) VALUES ($1, $3::float8, statement_timestamp(), '{}') ON CONFLICT DO NOTHING
	)
	UPDATE {schema}.queue_limits
	SET tokens = least($3, tokens + $4::int8 + $2::float8 * greatest(date_part('epoch', statement_timestamp() - counted_at), 0)),
		counted_at = statement_timestamp(),
		leases = ARRAY(SELECT sequence FROM listed WHERE sequence NOT IN (SELECT sequence FROM revoked))
	WHERE queue = $1 AND (tokens <> $3 OR leases <> '{}')`

// leaseAllowed also takes the most live leases or 0, and the burst. A full bucket's time may be stale.
var leaseAllowed = leaseStatement(`(
		SELECT greatest(least($8::int8, floor(tokens)::int8, nullif($12::int8, 0) - cardinality(leases)), 0) FROM {schema}.queue_limits WHERE queue = $1
	)`, `, spent AS (
		UPDATE {schema}.queue_limits
		SET tokens = tokens - (SELECT count(*) FROM leased),
			counted_at = CASE WHEN tokens >= $13::float8 THEN statement_timestamp() ELSE counted_at END,
			leases = leases || ARRAY(SELECT sequence FROM leased WHERE $12 > 0)
		WHERE queue = $1 AND EXISTS (SELECT FROM leased)
	)`)

const readLimits = `SELECT tokens, cardinality(leases)::int8 FROM {schema}.queue_limits WHERE queue = $1`

// FetchLimited implements durability.LimitedFetcher. Concurrency counts only the leases that were taken under it.
func (s *Store) FetchLimited(ctx context.Context, selection durability.Selection, limits durability.Limits) (durability.LimitedFetch, error) {
	err := s.needMigration(ctx, durability.Envelopes, flowVersion)
	if err != nil {
		return durability.LimitedFetch{}, err
	}
	if limits.Rate <= 0 {
		limits.Rate, limits.Burst = noRate, noRate
	}
	return s.fetchWithin(ctx, selection, &limits)
}

func (f *fetch) addLimitedLease(b *bulk) {
	queue, limits := one(f.selection.Queue), f.limits
	b.add(bulkSQL{one: lockQueueIn}, 1, nil, nil)
	addTexts(b, queue, itself)
	addTexts(b, one(f.store.sql(`{schema}.queue_limits`)), itself)

	b.add(bulkSQL{one: refreshLimits}, 1, nil, nil)
	addTexts(b, queue, itself)
	addFloat(b, limits.Rate)
	addFloat(b, limits.Burst)
	addInts(b, one(int64(limits.Unused)), itself)

	f.addLease(b, leaseAllowed)
	addInts(b, one(int64(limits.Concurrency)), itself)
	addFloat(b, limits.Burst)

	b.add(bulkSQL{one: readLimits}, 1, func(row [][]byte) {
		tokens := math.Float64frombits(binary.BigEndian.Uint64(row[0]))
		f.wait = time.Duration(math.Ceil(max(1-tokens, 0) / limits.Rate * float64(time.Second)))
		f.full = limits.Concurrency > 0 && intOf(row[1]) >= int64(limits.Concurrency)
	}, nil)
	addTexts(b, queue, itself)
}

// throttled reports whether the limits may have left due entries behind.
func (f *fetch) throttled() bool { return f.wait > 0 || f.full }

func addFloat(b *bulk, value float64) {
	addColumn(b, pgtype.Float8OID, one(value), func(buffer []byte, value *float64) []byte {
		return binary.BigEndian.AppendUint64(buffer, math.Float64bits(*value))
	})
}
