package postgres

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
)

const (
	// markerAfter, then an interval and a closing parenthesis, is a marker whose deadline is that far away.
	// The server counts from the year 2000, so the seconds before it make that Unix time, with no slow numeric in between.
	markerAfter = `'` + ambient.SealMarker + `'::bytea || timestamptz_send(clock_timestamp() + interval '946684800 seconds' + `

	// hasMarker relies on there being no other reply in a claim that is done.
	hasMarker = `claims.state = 3 AND length(claims.reply) > 0`
)

var (
	// changeMarkers does not wait for a route's open transaction, since it sees that claim as running.
	changeMarkers = forRows(`
		UPDATE {schema}.claims
		SET state = asked.state, expires_at = now() + greatest(window_span, asked.lease),
			reply = CASE WHEN asked.lease > '0' THEN `+markerAfter+`asked.lease) ELSE asked.reply END
		FROM (
			SELECT unnest($1::uuid[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::interval[]), unnest($5::int8[]), unnest($6::bytea[])
		) AS asked (slot, place, token, lease, state, reply)
		WHERE claims.slot = ANY (ARRAY[asked.slot]) AND claims.token = asked.token AND `+hasMarker+`
		RETURNING asked.place, (SELECT pg_relation_size($7::text::regclass))`, "$4", "$5")

	// overdueMarkers compares markers as bytes, which orders them by deadline.
	overdueMarkers = forRows(`
		SELECT asked.place FROM {schema}.claims, (SELECT unnest($1::uuid[]), unnest($2::int8[])) AS asked (slot, place)
		WHERE claims.slot = ANY (ARRAY[asked.slot]) AND ` + hasMarker + ` AND claims.reply <= ` + markerAfter + `interval '0')`)
)

// placedChange is a change and its position among the caller's.
type placedChange struct {
	*dedup.Change
	place int64
}

// WriteSealedClaims is how the claim engine renews, finishes and reads claims
// that [Store.Seal] has sealed. It reports, by position, whether each change met
// one.
func (s internals) WriteSealedClaims(ctx context.Context, changes []dedup.Change) ([]bool, error) {
	met, sorted := make([]bool, len(changes)), make([]placedChange, len(changes))
	if len(changes) == 0 {
		return met, nil
	}
	for i := range changes {
		sorted[i] = placedChange{&changes[i], int64(i)}
	}
	// In one order everywhere, so that batches cannot deadlock.
	slices.SortFunc(sorted, func(x, y placedChange) int { return bytes.Compare(slotOf(&x.ID), slotOf(&y.ID)) })

	b := s.newBulk()
	if changes[0].Action == dedup.ActionClaim {
		b.add(overdueMarkers, len(sorted), func(row [][]byte) { met[intOf(row[0])] = true }, nil)
		addPlaces(b, sorted)
	} else {
		s.addMarkerChanges(b, sorted, met)
	}
	err := b.commit(ctx)
	if err != nil {
		return nil, err
	}
	return met, nil
}

func (s *Store) addMarkerChanges(b *bulk, sorted []placedChange, met []bool) {
	statement, outcomes := shareIfAlike(changeMarkers, sorted, func(x, y *placedChange) bool { return x.Lease == y.Lease && x.State == y.State })
	sized := false
	b.add(statement, len(sorted), func(row [][]byte) {
		met[intOf(row[0])] = true
		if !sized {
			s.plainSeal.noteSize(intOf(row[1]), s.sql(sealRouteByUpdate))
			sized = true
		}
	}, nil)
	addPlaces(b, sorted)
	addInts(b, sorted, func(c *placedChange) int64 { return c.Token })
	addSpans(b, outcomes, func(c *placedChange) time.Duration { return c.Lease })
	addInts(b, outcomes, func(c *placedChange) int64 { return int64(cmp.Or(c.State, dedup.StateDone)) })
	addBytes(b, sorted, func(c *placedChange) []byte { return c.Reply })
	addTexts(b, one(s.sql(`{schema}.claims`)), itself)
}

func addPlaces(b *bulk, sorted []placedChange) {
	addColumn(b, pgtype.UUIDOID, sorted, func(to []byte, c *placedChange) []byte { return append(to, slotOf(&c.ID)...) })
	addInts(b, sorted, func(c *placedChange) int64 { return c.place })
}
