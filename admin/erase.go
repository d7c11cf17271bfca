package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// Erasure says whose data to erase: all of a tenant's, or with Caller, one caller's
// in that tenant. In a service without tenants, set Caller alone.
type Erasure struct {
	Tenant, Caller string
	// DryRun counts, and changes nothing.
	DryRun bool
}

// String says whose data it is, in plain words.
func (e Erasure) String() string {
	switch {
	case e.Caller == "":
		return fmt.Sprintf("every caller of tenant %q", e.Tenant)
	case e.Tenant == "":
		return fmt.Sprintf("caller %q, with no tenant", e.Caller)
	}
	return fmt.Sprintf("caller %q of tenant %q", e.Caller, e.Tenant)
}

// Erased counts what an erasure took, or would take.
type Erased struct {
	// Replies counts claims that lost their stored reply or error.
	Replies int `json:"replies"`
	// Messages counts those that were waiting, and will now never be handled.
	Messages    int `json:"messages"`
	DeadLetters int `json:"dead_letters"`
	// Sagas counts ended instances that lost their state and history.
	Sagas int `json:"sagas"`
	// UnderWay counts what was left: running calls and messages, and sagas that
	// have not ended, with the messages that they may need. Erase again once those have ended.
	UnderWay int `json:"under_way"`
}

// Total counts all that was taken.
func (e Erased) Total() int { return e.Replies + e.Messages + e.DeadLetters + e.Sagas }

// Erase deletes a tenant's or a caller's payloads, stored replies and saga state, for good.
// Their keys go on refusing repeats, and an erased saga does not start again. After an error it returns
// what it had erased, and can be run again. It fails with [ErrUnsupported] before it changes anything.
func (a *Admin) Erase(ctx context.Context, erasure Erasure) (Erased, error) {
	if erasure.Tenant == "" && erasure.Caller == "" {
		return Erased{}, message.Errorf(message.InvalidArgument, "name the tenant or the caller whose data is to be erased")
	}
	e := &eraser{Admin: a, owner: inspect.Owner{Tenant: erasure.Tenant, Caller: erasure.Caller}, dryRun: erasure.DryRun}
	steps, err := e.plan(ctx)
	if err != nil {
		return Erased{}, err
	}
	run := func() (_ int, err error) {
		for i := 0; i < len(steps) && err == nil; i++ {
			err = steps[i](ctx)
		}
		return e.done.Total(), err
	}
	if erasure.DryRun {
		_, err = run()
	} else {
		_, err = a.audited(ctx, "erase", erasure.String(), run)
	}
	if err != nil {
		return e.done, fmt.Errorf("erase: %w", err)
	}
	return e.done, nil
}

type eraser struct {
	*Admin
	owner  inspect.Owner
	dryRun bool
	done   Erased
	// sagaUnderWay says that any waiting message may be one that a saga of the owner's needs.
	sagaUnderWay bool
	// sagaSteps are handlers whose queued messages stay.
	sagaSteps []string
}

// plan reads the dead letters before and after the queues, so that a message which is replayed or dies meanwhile is met.
func (e *eraser) plan(ctx context.Context) (steps []func(context.Context) error, err error) {
	messagesIn := func(place inspect.Place, count *int) func(context.Context) error {
		return func(ctx context.Context) error { return e.eraseMessages(ctx, place, count) }
	}
	if e.store != nil {
		err = e.needInspection(ctx)
		if err != nil {
			return nil, err
		}
		_, err = e.sagaStore(ctx)
		if err == nil {
			steps = append(steps, e.eraseSagas, messagesIn(inspect.Parked, &e.done.Messages))
		} else if !errors.Is(err, ErrNoSagas) {
			return nil, err
		}
		if !e.dryRun {
			steps = append(steps, e.eraseLettersFirst)
		}
		if e.owner.Caller != "" {
			steps = append(steps, e.readSagaSteps)
		}
		steps = append(steps, messagesIn(inspect.Queued, &e.done.Messages), messagesIn(inspect.Dead, &e.done.DeadLetters))
	}
	err = e.needClaims(ctx)
	replies, able := ability.Find[inspect.ReplyEraser](e.claims)
	switch {
	case errors.Is(err, ErrNoClaims) && e.store != nil:
		return steps, nil
	case err != nil:
		return nil, err
	case !able:
		return nil, fmt.Errorf("%w: replies can be erased only in Gulo's own stores, and any decorator needs an Unwrap method", ErrUnsupported)
	}
	return append(steps, func(ctx context.Context) error {
		tally, err := replies.EraseReplies(ctx, inspect.Owner{Tenant: asLabel(e.owner.Tenant), Caller: asLabel(e.owner.Caller)}, e.dryRun)
		e.done.Replies, e.done.UnderWay = tally.Erased, e.done.UnderWay+tally.UnderWay
		return err
	}), nil
}

// eraseLettersFirst leaves the counting of what stays to the later steps.
func (e *eraser) eraseLettersFirst(ctx context.Context) error {
	defer func(before int) { e.done.UnderWay = before }(e.done.UnderWay)
	return e.eraseMessages(ctx, inspect.Dead, &e.done.DeadLetters)
}

// readSagaSteps is for one caller's erasure, whose message may be for an instance that another caller started.
func (e *eraser) readSagaSteps(ctx context.Context) error {
	served, err := e.Manifest(ctx)
	for _, operation := range served.Operations {
		if operation.Saga != "" {
			e.sagaSteps = append(e.sagaSteps, operation.Name)
		}
	}
	return err
}

func (e *eraser) eraseSagas(ctx context.Context) error {
	tally, err := e.inspection.EraseSagas(ctx, e.owner, e.dryRun)
	e.done.Sagas, e.done.UnderWay, e.sagaUnderWay = tally.Erased, e.done.UnderWay+tally.UnderWay, tally.UnderWay > 0
	return err
}

func (e *eraser) eraseMessages(ctx context.Context, place inspect.Place, count *int) error {
	query := inspect.Query{Place: place, Holding: [][]byte{inspect.Field(cmp.Or(e.owner.Caller, e.owner.Tenant))}, EnvelopeBytes: inspect.HeadBytes}
	for page, err := range e.pages(ctx, query) {
		var ids []int64
		if err == nil {
			ids, err = e.choose(ctx, place, page)
		}
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(ids, deadBatch) {
			erased := len(batch)
			if !e.dryRun {
				erased, err = e.inspection.Erase(ctx, place, batch)
			}
			*count += erased
			if err != nil {
				return err
			}
			e.done.UnderWay += len(batch) - erased // a worker has taken it since
		}
	}
	return nil
}

// choose returns the owner's messages that can go, and counts those that cannot.
func (e *eraser) choose(ctx context.Context, place inspect.Place, page []inspect.Row) (ids []int64, err error) {
	for _, row := range page {
		envelope := row.Head()
		if envelope.CorrelationID == "" { // it follows the caller, which may therefore lie beyond the head
			envelope, err = e.envelopeOf(ctx, place, row)
		}
		needed := false
		if err == nil && e.owner.Owns(envelope.Caller) {
			needed, err = e.isNeeded(ctx, place, row)
		}
		switch {
		case err != nil:
			return nil, err
		case needed:
			e.done.UnderWay++
		case e.owner.Owns(envelope.Caller):
			ids = append(ids, row.ID)
		}
	}
	return ids, nil
}

func (e *eraser) isNeeded(ctx context.Context, place inspect.Place, row inspect.Row) (bool, error) {
	if row.State == inspect.Running || (e.sagaUnderWay && place != inspect.Dead) {
		return true, nil
	}
	key, _, linked := sagas.ParseTicket(row.Ticket)
	if !linked {
		return place == inspect.Queued && slices.Contains(e.sagaSteps, row.Handler), nil
	}
	instance, _, err := sagas.StoreOf(e.store).Read(ctx, key)
	return instance.Status == sagas.Running || instance.Status == sagas.Undoing, err
}
