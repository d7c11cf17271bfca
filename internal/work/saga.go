package work

import (
	"context"
	"errors"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

var _ sagas.Run = (*run)(nil)

// errParked makes a guard free the key of a message that a saga has set aside.
var errParked = errmark.With(errors.New("the message was parked"), errmark.NoEffect)

// turn is a step's hold on its instance.
type turn struct {
	key sagas.Key
	// inTransaction says that the run's transaction holds it. Otherwise its message's lease does.
	inTransaction bool
	change        *sagas.Change
}

// sagaChange returns the change that waits for the commit, if any.
func (e *effects) sagaChange() *sagas.Change {
	if e.turn == nil || e.turn.inTransaction {
		return nil
	}
	return e.turn.change
}

// heldTurn returns nil unless the run is a step that has its turn.
func (r *run) heldTurn() *turn {
	if r.handler.Step == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.effects == nil {
		return nil
	}
	return r.effects.turn
}

// CommandTicket returns the ticket that a command must have if a saga's step sends it, and otherwise "".
func (runner *Runner) CommandTicket(ctx context.Context) string {
	r := innermostRun(ctx)
	if r == nil || r.handler.Step == nil || runner.runOf(ctx) != r {
		return ""
	}
	if held := r.heldTurn(); held != nil {
		return held.key.Ticket(sagas.LinkCommand)
	}
	return ""
}

func (r *run) Host() sagas.Host { return r.runner.SagaHost }

func (r *run) Queued() (sagas.Delivery, bool) {
	d := r.call.Delivery
	if d == nil {
		return sagas.Delivery{}, false
	}
	return sagas.Delivery{Sequence: d.Sequence, MessageID: d.MessageID, Ticket: d.Ticket, Group: d.Group}, true
}

func (r *run) SentCommands() (names []string) {
	ticket := r.heldTurn().key.Ticket(sagas.LinkCommand)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, send := range r.effects.sends {
		if send.Entry.Ticket == ticket && !slices.Contains(names, send.Entry.Name) {
			names = append(names, send.Entry.Name)
		}
	}
	return names
}

func (r *run) EndTurn(ctx context.Context, change *sagas.Change, entries []durability.Entry) error {
	sends := make([]Send, len(entries))
	for i, entry := range entries {
		sends[i] = Send{Envelope: &message.Envelope{}, Entry: entry}
		err := sends[i].Envelope.UnmarshalBinary(entry.Envelope)
		if err != nil {
			return err
		}
	}
	if change.Park != 0 {
		r.claim, r.result.Parked = nil, true
	}
	if change.Release {
		r.AfterTransaction(func() { r.runner.Queues.WakeAfter(change.Queue, 0) })
	}
	if r.heldTurn().inTransaction {
		// At once, so that a later step in the same transaction sees it.
		err := r.saveInTransaction(ctx, change)
		if err != nil {
			return err
		}
	}
	return r.record(func(e *effects) {
		e.turn.change = change
		e.addSends(sends)
	})
}

func (r *run) saveInTransaction(ctx context.Context, change *sagas.Change) error {
	ctx = context.WithoutCancel(ctx) // the work is done
	own, err := r.begin(ctx)
	if err != nil {
		return err
	}
	own.transaction.noteStatement(own)
	err = r.runner.saveSaga(ctx, own.transaction, change)
	switch {
	case errors.Is(err, durability.ErrFenced):
		return refusal.Running(message.Aborted, dedup.ErrClaimLost)
	case errors.Is(err, durability.ErrUnavailable):
		return r.runner.unavailable(r, err)
	}
	return err
}

func (runner *Runner) saveSaga(ctx context.Context, t *transaction, change *sagas.Change) error {
	return runner.withStoreTimeout(ctx, func(ctx context.Context) error {
		return t.use(func(tx durability.Tx) error {
			keeper, err := sagas.TxOf(tx)
			if err != nil {
				return err
			}
			return keeper.SaveSaga(ctx, change)
		})
	})
}
