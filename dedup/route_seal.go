package dedup

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/ambient"
)

// sealStore is a Store in which a route can seal its claim with a transaction
// of its own. The seal leaves the claim StateDone, with [ambient.SealMarker] for a reply.
type sealStore interface {
	// WriteSealedClaims reports, by position, whether each change met a claim
	// with a marker. It leaves other claims alone. A batch has one action.
	//
	// ActionSettle replaces the token's marker with State and Reply, and
	// ActionRenew moves its deadline. ActionClaim writes nothing, and meets a
	// marker of any token, but only one whose deadline has passed.
	WriteSealedClaims(ctx context.Context, changes []Change) ([]bool, error)
}

var (
	errOtherStore = errors.New("the claim is in another store: give this store to the deduplicator or the bus, " +
		"and give any decorator around it an Unwrap method")
	errClaimEnded    = errors.New("its request has ended already: seal and commit before the route returns")
	errSealedAlready = errors.New("an earlier transaction of this request has sealed the claim and committed")
)

// routeSeal is what a claim knows of its route's own transaction. Gulo never sees that commit.
type routeSeal struct {
	// tx is the last transaction in which the seal succeeded, if any.
	tx ambient.RouteTx
	// abandon rolls tx back after a lease, where no server would.
	abandon *time.Timer
}

var _ ambient.RouteClaim = (*claim)(nil)

func (c *claim) SealIn(ctx context.Context, store ability.Store, tx ambient.RouteTx) error {
	e := c.guard.engine
	if e.seals == nil || !ability.SameStore(e.store, store) {
		return errOtherStore
	}
	earlier, err := c.beginRouteSeal()
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	again := earlier != nil && reflect.ValueOf(tx).Comparable() && earlier == tx
	sealed, err := tx.Seal(ctx, ambient.RouteSeal{ID: c.id[:], Token: c.token, Lease: e.options.Lease, Again: again})
	switch {
	case err != nil && c.Lost():
		return ErrClaimLost
	case err != nil:
		return err
	case !sealed:
		ambient.AbortRoute(ctx, tx) // first, since it may hold the store's only write lock
		return c.whyNotSealed(ctx, earlier != nil)
	}
	c.sealedIn(tx)
	return nil
}

// beginRouteSeal notes that the claim may have a marker from now on, and returns the transaction that sealed it before.
func (c *claim) beginRouteSeal() (earlier ambient.RouteTx, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return nil, errClaimEnded
	}
	if c.route == nil {
		c.route = &routeSeal{}
	}
	return c.route.tx, nil
}

func (c *claim) sealedIn(tx ambient.RouteTx) {
	e := c.guard.engine
	c.mu.Lock()
	defer c.mu.Unlock()
	c.route.stopTimer()
	c.route.tx = tx
	if e.singleWriter != nil {
		c.route.abandon = time.AfterFunc(e.options.Lease, func() { ambient.AbortRoute(c, tx) })
	}
}

func (r *routeSeal) stopTimer() {
	if r != nil && r.abandon != nil {
		r.abandon.Stop()
	}
}

// whyNotSealed explains a seal that found no running claim.
func (c *claim) whyNotSealed(ctx context.Context, sealedBefore bool) error {
	if sealedBefore {
		ctx, cancel := context.WithTimeout(ctx, c.guard.engine.options.StoreTimeout)
		defer cancel()
		marked, err := c.guard.engine.writeMarkers(ctx, []Change{c.change(ActionRenew)})
		if err != nil {
			return err
		}
		if marked[0] {
			return errSealedAlready
		}
	}
	c.LeaseInDoubt()
	return ErrClaimLost
}

// mayHaveMarker reports whether the claim's route has tried to seal it.
func (c *claim) mayHaveMarker() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.route != nil
}

// warnIfUnsealed tells of a success that lacks the seal which its policy promises.
func (c *claim) warnIfUnsealed() {
	c.mu.Lock()
	sealed := c.committing || (c.route != nil && c.route.tx != nil)
	c.mu.Unlock()
	if !sealed && !c.guard.warnedUnsealed.Swap(true) {
		c.guard.engine.observer.Log.WarnContext(c, "a route with dedup.SealedByRoute succeeded without sealing its claim, "+
			"so a crash could run it twice: give the request's context to the store's Seal before the commit", "operation", c.guard.operation)
	}
}

// endSealed settles or releases claims whose routes' transactions may have
// committed or not. A claim with a marker gets its reply or loses the marker,
// and a running one ends as usual. Each write is fenced by the token.
func (e *Engine) endSealed(ctx context.Context, changes []Change) ([]Answer, error) {
	answers := make([]Answer, len(changes))
	unmarked, err := e.replaceMarkers(ctx, changes, positionsOf(changes), answers)
	if err != nil || len(unmarked) == 0 {
		return answers, err
	}
	usual, err := e.writeBatch(ctx, pick(changes, unmarked))
	if err != nil {
		return nil, err
	}
	for i, position := range unmarked {
		answers[position] = usual[i]
	}
	// A commit that was under way may have landed between those two writes. After the second, it cannot, or the answer is Busy.
	_, err = e.replaceMarkers(ctx, changes, unmarked, answers)
	return answers, err
}

// replaceMarkers applies the changes at positions to claims with a marker, and returns the positions of the others.
func (e *Engine) replaceMarkers(ctx context.Context, changes []Change, positions []int, answers []Answer) (unmarked []int, err error) {
	settlements := pick(changes, positions)
	for i := range settlements {
		// The work has committed, so whatever went wrong afterwards, the key stays.
		if s := &settlements[i]; s.State != StateReplied {
			s.Action, s.State, s.Reply = ActionSettle, StateDone, nil
		}
	}
	marked, err := e.writeMarkers(ctx, settlements)
	for i, found := range marked {
		if found {
			answers[positions[i]] = Answer{Verdict: Applied}
		} else {
			unmarked = append(unmarked, positions[i])
		}
	}
	return unmarked, err
}

// renewMarkers amends the answers to renewals that were refused by the claim's own seal.
func (e *Engine) renewMarkers(ctx context.Context, claims []*claim, changes []Change, answers []Answer) {
	var refused []int
	for i, c := range claims {
		if answers[i].Verdict == Refused && c.mayHaveMarker() {
			refused = append(refused, i)
		}
	}
	if len(refused) == 0 {
		return
	}
	marked, err := e.writeMarkers(ctx, pick(changes, refused))
	for i, position := range refused {
		if err != nil {
			answers[position] = Answer{Err: err}
		} else if marked[i] {
			answers[position] = Answer{Verdict: Applied}
		}
	}
}

// readMarkers amends the answers to repeats that met a marker: until its
// deadline the route is still at work, and its reply may yet come.
func (e *Engine) readMarkers(ctx context.Context, changes []Change, answers []Answer) {
	var met []int
	for i := range answers {
		if record := &answers[i].Record; record.State == StateDone && bytes.HasPrefix(record.Reply, []byte(ambient.SealMarker)) {
			met = append(met, i)
		}
	}
	if len(met) == 0 || e.seals == nil {
		return
	}
	overdue, err := e.writeMarkers(ctx, pick(changes, met))
	for i, position := range met {
		if err != nil || !overdue[i] {
			answers[position].Record.State = StateRunning
		}
	}
}

func (e *Engine) writeMarkers(ctx context.Context, changes []Change) (marked []bool, err error) {
	start := e.observer.Now()
	defer func() { e.observer.Store(ctx, "claims", len(changes), start, err) }()
	defer e.recoverStore(&err)
	return e.seals.WriteSealedClaims(ctx, changes)
}

func positionsOf(changes []Change) []int {
	positions := make([]int, len(changes))
	for i := range positions {
		positions[i] = i
	}
	return positions
}

func pick(changes []Change, positions []int) []Change {
	picked := make([]Change, len(positions))
	for i, position := range positions {
		picked[i] = changes[position]
	}
	return picked
}
