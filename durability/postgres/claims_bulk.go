package postgres

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
)

// ownedAndUnlocked passes over a row that anyone has locked or changed, without the cost of a lock.
const ownedAndUnlocked = ` WHERE claims.slot = ANY (ARRAY[asked.slot]) AND claims.token = asked.token AND claims.state = 1 AND claims.xmax = '0'`

const insertAskedClaims = `
	INSERT INTO {schema}.claims (slot, id, token, state, at_most_once, window_span, claimed_at, expires_at, sweep_at,
		tenant, caller, operation, client_key, fingerprint)
	SELECT slot, id, token, 1, at_most_once, window_span, now(), now() + lease, now() + window_span,
		tenant, caller, operation, client_key, fingerprint
	FROM (
		SELECT unnest($1::uuid[]), unnest($2::int8[]), unnest($3::interval[]), unnest($4::interval[]), unnest($5::bool[]),
			unnest($6::text[]), unnest($7::text[]), unnest($8::text[]), unnest($9::text[]), unnest($10::bytea[]), unnest($11::bytea[])
	) AS asked (slot, token, lease, window_span, at_most_once, tenant, caller, operation, client_key, fingerprint, id)`

// policyParams are those of insertAskedClaims that one operation's claims share.
var policyParams = []string{"$3", "$4", "$5", "$8"}

func samePolicy(x, y *pendingChange) bool {
	return x.Lease == y.Lease && x.Window == y.Window && x.AtMostOnce == y.AtMostOnce && x.Label.Operation == y.Label.Operation
}

var (
	readClaims = forRows(`
		SELECT id, token, state::int8, expires_at > now(), fingerprint, reply, (SELECT ` + hasStandby + `)
		FROM {schema}.claims WHERE slot = ANY ($1::uuid[])`)

	// These write nothing for a key that has a claim.
	insertClaims          = forRows(insertAskedClaims+` ON CONFLICT DO NOTHING`, policyParams...)
	insertClaimsUnflushed = forRows(insertAskedClaims+` WHERE (SELECT set_config('synchronous_commit', 'off', true)) = 'off' ON CONFLICT DO NOTHING`, policyParams...)

	settleClaims = forRows(`
		UPDATE {schema}.claims SET state = asked.state, reply = asked.reply, expires_at = now() + window_span
		FROM (SELECT unnest($1::uuid[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::bytea[]))
			AS asked (slot, token, state, reply)`+ownedAndUnlocked, "$3")

	releaseClaims = forRows(`
		DELETE FROM {schema}.claims USING (SELECT unnest($1::uuid[]), unnest($2::int8[])) AS asked (slot, token)` + ownedAndUnlocked + `
		RETURNING claims.slot, claims.token`)
)

// claimOrder says whether to read claims before inserting them. That is quicker
// while most are repeats, and unlike an insert it does not wait for a locked row.
type claimOrder struct {
	mostlyRepeats atomic.Bool
	lastBlocked   atomic.Pointer[time.Time]
}

const waryOfLocks = time.Minute

func (o *claimOrder) readFirst() bool {
	blocked := o.lastBlocked.Load()
	return o.mostlyRepeats.Load() || (blocked != nil && time.Since(*blocked) < waryOfLocks)
}

// writeTogether answers the changes that nothing is in the way of, and leaves the others unanswered.
func (s *Store) writeTogether(ctx context.Context, sorted []pendingChange, insert bulkSQL) error {
	claims := only(sorted, dedup.ActionClaim)
	absent, readFirst := claims, len(claims) > 0 && s.claimOrder.readFirst()
	if readFirst {
		var err error
		absent, err = s.answerRepeats(ctx, claims)
		if err != nil {
			return err
		}
	}
	made, err := s.changeClaims(ctx, insert, absent, only(sorted, dedup.ActionSettle), only(sorted, dedup.ActionRelease))
	if err != nil {
		if refusal := rejected(err); refusal != nil && refusal.Code == codeLockNotAvailable {
			s.claimOrder.lastBlocked.Store(new(time.Now()))
		}
		return err
	}
	if len(claims) > 0 {
		s.claimOrder.mostlyRepeats.Store(2*made < len(claims))
	}
	if made == len(absent) {
		return nil
	}
	// The tokens tell which of them were made. Without that, none can be answered as unwritten.
	_, err = s.answerRepeats(ctx, absent)
	if err != nil && made > 0 {
		return errors.New("claims were made, but could not be read back: " + err.Error())
	}
	return err
}

// answerRepeats answers the claims whose keys are certainly taken, and returns those that have no row.
func (s *Store) answerRepeats(ctx context.Context, claims []pendingChange) (absent []pendingChange, err error) {
	confirm := s.sawStandby.Load()
	absent, standby, err := s.readRepeats(ctx, claims, confirm)
	if err == nil && standby && !confirm {
		absent, standby, err = s.readRepeats(ctx, claims, true)
	}
	if err != nil {
		unanswer(claims)
		return nil, err
	}
	if len(absent) < len(claims) {
		s.sawStandby.Store(standby)
	}
	return absent, nil
}

// readRepeats also reports whether it found rows on a server with a synchronous standby.
// Their answers then count only with confirm, which waits for the standby in the same transaction.
func (s *Store) readRepeats(ctx context.Context, claims []pendingChange, confirm bool) (absent []pendingChange, standby bool, err error) {
	unanswer(claims)
	found := make([]bool, len(claims))
	b := s.newBulk()
	b.add(readClaims, len(claims), func(row [][]byte) {
		id := dedup.ID(row[0])
		i := find(claims, slotOf(&id))
		found[i], standby = true, boolOf(row[6])
		switch token, state, live := intOf(row[1]), dedup.State(intOf(row[2])), boolOf(row[3]); {
		case !live || id != claims[i].ID:
		case token == claims[i].Token && state == dedup.StateRunning:
			claims[i].answer.Verdict = dedup.Applied
		default:
			*claims[i].answer = dedup.Answer{
				Verdict: dedup.Refused, Record: dedup.Record{State: state, Fingerprint: bytes.Clone(row[4]), Reply: bytes.Clone(row[5])},
			}
		}
	}, nil)
	addSlots(b, claims)
	if confirm {
		b.waitForStandby(durability.Claims)
	}
	err = b.commit(ctx)
	if err != nil {
		return nil, false, err
	}
	for i, a := range claims {
		if !found[i] {
			absent = append(absent, a)
		}
	}
	return absent, standby, nil
}

func unanswer(changes []pendingChange) {
	for _, a := range changes {
		*a.answer = dedup.Answer{}
	}
}

// changeClaims returns how many of the claims it made.
func (s *Store) changeClaims(ctx context.Context, insert bulkSQL, claims, settlements, releases []pendingChange) (made int, err error) {
	if len(claims)+len(settlements)+len(releases) == 0 {
		return 0, nil
	}
	// Inserts come first: they alone can wait for another batch, which then waits for no lock of this one.
	b := s.newBulk()
	if len(claims) > 0 {
		statement, policies := shareIfAlike(insert, claims, samePolicy)
		b.add(statement, len(claims), nil, &made)
		addOwners(b, claims)
		addSpans(b, policies, func(a *pendingChange) time.Duration { return a.Lease })
		addSpans(b, policies, func(a *pendingChange) time.Duration { return a.Window })
		addBools(b, policies, func(a *pendingChange) bool { return a.AtMostOnce })
		addTexts(b, claims, func(a *pendingChange) string { return s.storable.description(a.Label.Tenant) })
		addTexts(b, claims, func(a *pendingChange) string { return s.storable.description(a.Label.Caller) })
		addTexts(b, policies, func(a *pendingChange) string { return s.storable.description(a.Label.Operation) })
		addTexts(b, claims, func(a *pendingChange) string { return s.storable.description(a.Label.Key) })
		addBytes(b, claims, func(a *pendingChange) []byte { return a.Fingerprint })
		addBytes(b, claims, func(a *pendingChange) []byte { return a.ID[:] })
	}
	var settled int
	if len(settlements) > 0 {
		statement, states := shareIfAlike(settleClaims, settlements, func(x, y *pendingChange) bool { return x.State == y.State })
		b.add(statement, len(settlements), nil, &settled)
		addOwners(b, settlements)
		addInts(b, states, func(a *pendingChange) int64 { return int64(a.State) })
		addBytes(b, settlements, func(a *pendingChange) []byte { return a.Reply })
	}
	var released []pendingChange
	if len(releases) > 0 {
		b.add(releaseClaims, len(releases), func(row [][]byte) {
			i := find(releases, row[0])
			for releases[i].Token != intOf(row[1]) {
				i++
			}
			released = append(released, releases[i])
		}, nil)
		addOwners(b, releases)
	}
	err = b.commit(ctx)
	if err != nil {
		return 0, err
	}

	// A claim or a settlement that is asked for again gets the same answer, so their counts are enough.
	if made == len(claims) {
		grant(claims)
	}
	if settled == len(settlements) {
		grant(settlements)
	}
	grant(released)
	return made, nil
}

func addSlots(b *bulk, changes []pendingChange) {
	addColumn(b, pgtype.UUIDOID, changes, func(to []byte, a *pendingChange) []byte { return append(to, slotOf(&a.ID)...) })
}

func addOwners(b *bulk, changes []pendingChange) {
	addSlots(b, changes)
	addInts(b, changes, func(a *pendingChange) int64 { return a.Token })
}

func grant(changes []pendingChange) {
	for _, a := range changes {
		a.answer.Verdict = dedup.Applied
	}
}

// only returns the part of sorted that has an action.
func only(sorted []pendingChange, action dedup.Action) []pendingChange {
	byAction := func(a pendingChange, action dedup.Action) int { return cmp.Compare(a.Action, action) }
	from, _ := slices.BinarySearchFunc(sorted, action, byAction)
	to, _ := slices.BinarySearchFunc(sorted, action+1, byAction)
	return sorted[from:to]
}

// find returns the place of the first change with a slot, among those of one action.
func find(sorted []pendingChange, slot []byte) int {
	i, _ := slices.BinarySearchFunc(sorted, slot, func(a pendingChange, slot []byte) int { return bytes.Compare(slotOf(&a.ID), slot) })
	return i
}
