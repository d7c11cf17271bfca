package postgres

import (
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/gulobus/gulo/internal/ambient"
)

// The statements of a seal take a slot in hexadecimal and a token. The lease is in their text, so that the server reads it once.
// Each changes one row if the token owns a running claim, and otherwise changes none or raises an error.
const (
	// sealRouteByUpdate is the cheapest, but see [sealTexts].
	sealRouteByUpdate = `UPDATE {schema}.claims ` + markIfOwned + ` AND claims.state = 1 AND slot = $1::uuid`

	sealRoute = markByUpsert + ` AND claims.state = 1` + failIfInserted

	// sealRouteAgain is for a transaction that has sealed before, though a savepoint's rollback may have undone that.
	sealRouteAgain = markByUpsert + ` AND (claims.state = 1 OR ` + hasMarker + `)` + failIfInserted

	// markIfOwned keeps the key for a lease at least, or a short window would end before the route's next renewal.
	markIfOwned = `
		SET state = 3, reply = ` + markerAfter + `interval {lease})), expires_at = clock_timestamp() + greatest(claims.window_span, interval {lease})
		WHERE claims.token = $2::int8 AND ` + limitIdleness

	// markByUpsert always goes by the index, whatever the planner believes.
	markByUpsert = `
		INSERT INTO {schema}.claims (slot, id, token, state, at_most_once, window_span, claimed_at, expires_at, sweep_at,
			tenant, caller, operation, client_key)
		VALUES ($1::uuid, '', 0, 1, false, '0', 'epoch', 'epoch', 'epoch', '', '', '', '')
		ON CONFLICT (slot) DO UPDATE ` + markIfOwned

	// failIfInserted undoes the row that stands in for a claim that is gone: seal_claim, given no claim, raises an error.
	failIfInserted = ` RETURNING CASE WHEN state <> 3 THEN {schema}.seal_claim(NULL, NULL, NULL, NULL) END`

	// limitIdleness is true. It ends the transaction of a process that freezes with the claim locked, and never lengthens a timeout that is set.
	limitIdleness = `
		CASE WHEN nullif(current_setting('idle_in_transaction_session_timeout'), '0')::interval <= interval {lease} THEN true
		ELSE set_config('idle_in_transaction_session_timeout', {lease}, true) IS NOT NULL END`
)

// largeTableBytes is 64 pages. With default costs, the planner stops reading a table whole at about 8.
const largeTableBytes = 512 << 10

// sealTexts offers [sealRouteByUpdate] only while any plan for it goes by the index. A route's
// connection has none of the store's [settings], and would keep a small table's plan as that grows.
type sealTexts struct {
	mu sync.Mutex
	// largeTag ends the plain statement. It is empty unless the claims table is large.
	largeTag     string
	largestBytes int64
	filled       map[sealKind]string
}

// sealKind is all that a seal's text depends on.
type sealKind struct {
	again    bool
	largeTag string
	leaseMS  int64
}

// noteSize takes the size of the claims table. If that has shrunk, some connection may
// have planned the statement since, so the next one gets a text that none has seen.
func (t *sealTexts) noteSize(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if bytes < t.largestBytes/2 { // less than that may be two batches reporting out of order
		t.largeTag, t.largestBytes, t.filled = "", 0, nil
	}
	t.largestBytes = max(t.largestBytes, bytes)
	if t.largeTag == "" && bytes >= largeTableBytes {
		t.largeTag = " /* " + rand.Text() + " */"
	}
}

func (t *sealTexts) choose(in schema, seal ambient.RouteSeal) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	kind := sealKind{seal.Again, t.largeTag, min(max(seal.Lease.Milliseconds(), 1), math.MaxInt32)} // the range of a timeout
	if t.filled == nil {
		t.filled = map[sealKind]string{}
	}
	if t.filled[kind] == "" {
		// The schema comes last, since its name may be any text.
		t.filled[kind] = in.fill(strings.ReplaceAll(kind.template(), "{lease}", fmt.Sprintf("'%dms'", kind.leaseMS)))
	}
	return t.filled[kind]
}

func (k sealKind) template() string {
	switch {
	case k.again:
		return sealRouteAgain
	case k.largeTag == "":
		return sealRoute
	default:
		return sealRouteByUpdate + k.largeTag
	}
}
