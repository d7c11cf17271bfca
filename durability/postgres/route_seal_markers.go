package postgres

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
)

const (
	// markerAfter, then an interval and two closing parentheses, is a marker whose deadline is that far away.
	// The server counts from the year 2000, so the seconds before it make that Unix time, with no slow numeric in between.
	markerAfter = `'` + ambient.SealMarker + `'::bytea || timestamptz_send(clock_timestamp() + (interval '946684800 seconds' + `
	// hasMarker relies on there being no other reply in a claim that is done.
	hasMarker = `claims.state = 3 AND length(claims.reply) > 0`
	// ownedAndMarked does not wait for a route's open transaction, since it sees that claim as running.
	ownedAndMarked = ` WHERE claims.slot = ANY (ARRAY[asked.slot]) AND claims.token = asked.token AND ` + hasMarker
	// stillRenewed is true while the last renewal that a claim got as a running one lasts. A seal's
	// times are fixed before its commit, so after a slow commit only that shows that the route is at work.
	stillRenewed = `(SELECT expires_at > clock_timestamp() FROM {schema}.claim_renewals WHERE id = claims.id AND token = claims.token) IS TRUE`
)

var (
	replaceMarkers = forRows(`
		UPDATE {schema}.claims SET state = asked.state, reply = asked.reply, expires_at = now() + window_span
		FROM (SELECT unnest($1::uuid[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::int8[]), unnest($5::bytea[]))
			AS asked (slot, place, token, state, reply)`+ownedAndMarked+`
		RETURNING asked.place, (SELECT pg_relation_size($6::text::regclass))`, "$4")

	renewMarkers = forRows(`
		UPDATE {schema}.claims SET reply = ` + markerAfter + `asked.lease)), expires_at = now() + greatest(window_span, asked.lease)
		FROM (SELECT unnest($1::uuid[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::interval[]))
			AS asked (slot, place, token, lease)` + ownedAndMarked + `
		RETURNING asked.place`)

	// overdueMarkers compares markers as bytes, which orders them by deadline.
	overdueMarkers = forRows(`
		SELECT asked.place FROM {schema}.claims, (SELECT unnest($1::uuid[]), unnest($2::int8[])) AS asked (slot, place)
		WHERE claims.slot = ANY (ARRAY[asked.slot]) AND ` + hasMarker + ` AND claims.reply <= ` + markerAfter + `interval '0'))
			AND NOT ` + stillRenewed)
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
	noteMet := func(row [][]byte) { met[intOf(row[0])] = true }
	switch changes[0].Action {
	case dedup.ActionClaim:
		b.add(overdueMarkers, len(sorted), noteMet, nil)
		addPlaces(b, sorted)
	case dedup.ActionRenew:
		b.add(renewMarkers, len(sorted), noteMet, nil)
		addPlaces(b, sorted)
		addInts(b, sorted, func(c *placedChange) int64 { return c.Token })
		addSpans(b, sorted, func(c *placedChange) time.Duration { return c.Lease })
	default:
		s.addReplacements(b, sorted, noteMet)
	}
	err := b.commit(ctx)
	if err != nil {
		return nil, err
	}
	return met, nil
}

func (s *Store) addReplacements(b *bulk, sorted []placedChange, noteMet func(row [][]byte)) {
	statement, states := shareIfAlike(replaceMarkers, sorted, func(x, y *placedChange) bool { return x.State == y.State })
	sized := false
	b.add(statement, len(sorted), func(row [][]byte) {
		noteMet(row)
		if !sized {
			s.sealTexts.noteSize(intOf(row[1]))
			sized = true
		}
	}, nil)
	addPlaces(b, sorted)
	addInts(b, sorted, func(c *placedChange) int64 { return c.Token })
	addInts(b, states, func(c *placedChange) int64 { return int64(c.State) })
	addBytes(b, sorted, func(c *placedChange) []byte { return c.Reply })
	addTexts(b, one(s.sql(`{schema}.claims`)), itself)
}

func addPlaces(b *bulk, sorted []placedChange) {
	addColumn(b, pgtype.UUIDOID, sorted, func(to []byte, c *placedChange) []byte { return append(to, slotOf(&c.ID)...) })
	addInts(b, sorted, func(c *placedChange) int64 { return c.place })
}
