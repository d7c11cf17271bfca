package work

import (
	"context"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/refusal"
)

// Tx serves durability.HandlerTx.
func (r *run) Tx(ctx context.Context) (durability.Tx, error) {
	if !r.handler.Transactional {
		return nil, fmt.Errorf("handler %s asked for a transaction: register it with handlers.Transactional()", r.handler.Operation)
	}
	own, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	own.transaction.noteStatement(own) // for stores that do not report each statement
	return own.transaction.tx, nil
}

// OpenTx serves durability.OpenTx.
func (r *run) OpenTx() durability.Tx {
	whole, state := r.root().currentPart()
	if whole == nil || state != running {
		return nil
	}
	return whole.transaction.open()
}

// BeforeStatement serves ambient.BeforeStatement.
func (r *run) BeforeStatement() error {
	for writer := r; writer != nil; writer = writer.parent {
		own, state := writer.currentPart()
		switch {
		case state == failed && writer.Transaction() != nil:
			return writer.endedError()
		case state == running && own != nil:
			own.transaction.noteStatement(own)
			return nil
		}
	}
	return nil
}

func (r *run) currentPart() (*part, runState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.part, r.state
}

// begin returns the run's part of the transaction, and on the first call opens it and those of the runs around it.
func (r *run) begin(ctx context.Context) (*part, error) {
	if own, state := r.currentPart(); own != nil && state == running {
		return own, nil
	}
	r.beginning.Lock()
	defer r.beginning.Unlock()
	own, state := r.currentPart()
	switch {
	case state != running:
		return nil, r.endedError()
	case own != nil:
		return own, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}

	waiting, cancel := context.WithTimeout(ctx, r.runner.Durability.TransactionWait)
	defer cancel()
	open := r.openSavepoint
	if r.parent == nil {
		open = r.openTransaction
	}
	if held := r.heldTurn(); held != nil && !held.inTransaction {
		go r.runner.turns.yieldToWaiters(waiting, cancel)
	}
	own, err := open(ctx, waiting)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.part = own
	return own, nil
}

func (r *run) openTransaction(ctx, waiting context.Context) (*part, error) {
	asked := time.Now()
	tx, err := r.runner.Store.Begin(waiting, r.handler.Isolation)
	switch {
	case err == nil:
		return newPart(&transaction{tx: tx, waitedFor: time.Since(asked)}), nil
	case r.call.Delivery != nil:
		return nil, r.runner.unavailable(r, err) // even if its time ran out: waiting for the store costs no attempt
	default:
		return nil, r.runner.StoreFailure(ctx, err)
	}
}

func (r *run) openSavepoint(ctx, waiting context.Context) (*part, error) {
	outer, err := r.parent.begin(ctx)
	if err != nil {
		return nil, err
	}
	select {
	case outer.turn <- struct{}{}:
	case <-waiting.Done():
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// No outage: a queued message whose nested handlers wait for each other must spend its attempts.
		return nil, refusal.Unavailable(fmt.Errorf("another handler that %s invoked is still using their transaction", r.parent.handler.Operation))
	}

	own := newPart(outer.transaction)
	err = outer.transaction.use(func(tx durability.Tx) error {
		if r.parent.currentState() != running {
			return r.parent.endedError()
		}
		outer.transaction.push(own)
		return tx.Savepoint(ctx)
	})
	if err != nil {
		outer.transaction.pop(own)
		<-outer.turn
		return nil, err
	}
	return own, nil
}

// leaveRunning stops the run from taking on anything more, and returns its part of the transaction, if any.
func (r *run) leaveRunning(state runState) *part {
	r.beginning.Lock()
	defer r.beginning.Unlock()
	r.moveTo(state)
	if r.part != nil && len(r.part.turn) > 0 {
		r.part.transaction.breakFor(fmt.Errorf("handler %s returned while a handler that it invoked was still writing", r.handler.Operation))
	}
	return r.part
}

// endSavepoint keeps or undoes a nested run's writes. Whatever goes wrong breaks the whole transaction.
func (r *run) endSavepoint(own *part, keep bool) error {
	t := own.transaction
	err := r.runner.withStoreTimeout(context.WithoutCancel(r.Context), func(ctx context.Context) error {
		return t.use(func(tx durability.Tx) error {
			if r.parent.currentState() != running {
				return r.parent.endedError()
			}
			err := tx.EndSavepoint(ctx, keep)
			if err != nil || !keep {
				return err
			}
			return r.tallyWrites(ctx, tx)
		})
	})
	mixed := t.pop(own)
	switch {
	case err != nil:
		t.breakFor(fmt.Errorf("nested handler %s broke the transaction: %w", r.handler.Operation, err))
	case mixed && !keep:
		t.breakFor(fmt.Errorf("nested handler %s failed while its caller was using their transaction, and took the caller's writes with it: "+
			"wait for a handler that you invoke before you write", r.handler.Operation))
	}
	return err
}
