package dedup

import (
	"cmp"
	"context"

	"github.com/gulobus/gulo/internal/ambient"
)

// settle ends a claim, on a context that its caller cannot cancel. If the store
// does not answer, the backlog goes on trying and the caller is not kept waiting.
func (e *Engine) settle(c *claim, change Change) {
	ctx := context.WithoutCancel(c)
	if handling, ok := c.Value(ambient.HandlingKey{}).(ambient.Handling); ok && e.inTransaction(ctx) {
		// A rollback would undo a write made now. Only a release is made now as
		// well, so that the transaction can take the key again.
		defer e.settleAfter(handling, c, change)
		if change.Action == ActionSettle {
			c.leaveTo(handling.Transaction(), change)
			return
		}
	}

	via, mayHaveMarker := e.writes, c.mayHaveMarker()
	if mayHaveMarker {
		via = e.sealedWrites
	}
	answer, err := e.writeEnding(ctx, via, c, change)
	if err == nil && answer.Verdict != Busy {
		e.settled(c, change, answer)
		return
	}
	late := lateChange{change: change, claim: c, mayHaveMarker: mayHaveMarker}
	if change.Action == ActionRelease {
		e.forget(c)
		late.claim = nil
	}
	e.backlog.add(late)
	e.observer.Log.WarnContext(c, "a claim could not be settled, and will be tried again", "operation", c.guard.operation, "error", cmp.Or(err, errLocked))
}

// writeEnding restores a claim before it settles it. An unflushed claim is seldom lost, so it waits to be refused first.
func (e *Engine) writeEnding(ctx context.Context, via *batcher, c *claim, change Change) (answer Answer, err error) {
	if c.unflushed {
		answer, _, err = e.write(ctx, via, change)
		if err != nil || answer.Verdict != Refused || change.Action != ActionSettle {
			return answer, err
		}
	}
	err = e.restore(ctx, c, change)
	if err == nil {
		answer, _, err = e.write(ctx, via, change)
	}
	return answer, err
}

// restore writes a claim again that a rollback or a crash may have erased, so that it can be
// settled. It joins no batch, whose failure would release a key that has had its effect.
func (e *Engine) restore(ctx context.Context, c *claim, change Change) error {
	if change.Action != ActionSettle || (!c.provisional && !c.unflushed) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.options.StoreTimeout)
	defer cancel()
	answers, err := e.writeBatch(ctx, []Change{c.change(ActionClaim)})
	switch {
	case err != nil:
		return err
	case answers[0].Verdict == Busy:
		return errLocked
	}
	return answers[0].Err
}

func (e *Engine) settleAfter(transaction ambient.Handling, c *claim, change Change) {
	transaction.AfterTransaction(func() { e.settle(c, change) })
}

func (e *Engine) settled(c *claim, change Change, answer Answer) {
	e.forget(c)
	if answer.Verdict == Refused && change.Action == ActionSettle && change.State != StateUnknown {
		e.observer.Log.WarnContext(c, "work finished after its claim was lost, so it may have run twice", "operation", c.guard.operation, "claim", c.id)
	}
}
