package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/deferral"
)

// deferredWrites is the statements that wait for a run's commit.
type deferredWrites struct {
	statements []deferral.Statement
	// from is the context of the first, from which a pool may prepare its connection.
	from context.Context
}

func (d *deferredWrites) add(from context.Context, statements ...deferral.Statement) {
	if len(d.statements) == 0 {
		d.from = from
	}
	d.statements = append(d.statements, statements...)
}

// waitForCommit reports whether there are writes that only the commit will send.
func (e *effects) waitForCommit() bool {
	return len(e.deferred.statements) > 0 || e.sagaChange() != nil
}

var _ deferral.Run = (*run)(nil)

// Defer serves postgres.Defer.
func (r *run) Defer(ctx context.Context, statement deferral.Statement) error {
	if !r.handler.Transactional {
		return fmt.Errorf("handler %s deferred a statement: register it with handlers.Transactional()", r.handler.Operation)
	}
	if r.runner.grouper == nil {
		// Only its transactions can tell another kind of store from a decorator that hides the right kind.
		own, err := r.begin(ctx)
		if err == nil {
			_, err = takerOfDeferred(own.transaction.tx)
		}
		if err != nil {
			return err
		}
	}
	return r.record(func(e *effects) { e.deferred.add(ctx, statement) })
}

func takerOfDeferred(outermost durability.Tx) (deferral.Tx, error) {
	taker, found := layerOf[deferral.Tx](outermost)
	if !found {
		return nil, fmt.Errorf("only PostgreSQL takes deferred statements, and the bus uses another store, whose transactions are %T: "+
			"if that is a decorator's, give it an Unwrap() durability.Tx method", outermost)
	}
	return taker, nil
}

// statementWeight makes the batcher's bound on bytes a bound on statements too.
const statementWeight = 2 << 10

func (runner *Runner) newGroups() *batch.Batcher[*deferral.Commit, deferral.Outcome] {
	return batch.New(batch.Config[*deferral.Commit, deferral.Outcome]{
		Lanes:   2,
		Timeout: runner.Durability.StoreTimeout,
		Bytes:   func(c *deferral.Commit) int { return c.Bytes() + len(c.Statements)*statementWeight },
		Write: func(ctx context.Context, commits []*deferral.Commit) ([]deferral.Outcome, error) {
			start := runner.Observer.Now()
			outcomes := runner.grouper.CommitGroup(ctx, commits)
			var failure error
			for i := 0; i < len(outcomes) && failure == nil; i++ {
				failure = outcomes[i].Err
			}
			runner.Observer.Store(ctx, "commit", len(commits), start, failure)
			return outcomes, nil
		},
	})
}

// commitDeferred commits deferred statements with their seal: in the handler's
// transaction if it has one, else in a group, and failing that in a transaction of their own.
func (r *run) commitDeferred(ctx context.Context, whole *part, seal durability.Seal, done *effects) error {
	for _, statement := range done.deferred.statements {
		if slices.ContainsFunc(statement.Watches, deferral.Watch.Changed) {
			return fmt.Errorf("an argument of %.60q changed after Defer, behind a pointer in an unexported field, which Defer cannot copy: "+
				"pass a value of its own, or encode it first", statement.SQL)
		}
	}
	if whole != nil {
		return r.commitInTransaction(ctx, whole.transaction, seal, done)
	}
	outcome := r.commitInGroup(ctx, &deferral.Commit{Statements: done.deferred.statements, Saga: done.sagaChange(), Seal: seal, Isolation: r.handler.Isolation})
	if !outcome.Alone {
		return outcome.Err
	}

	from := done.deferred.from
	if from == nil {
		from = ctx
	}
	waiting, cancel := context.WithTimeout(context.WithoutCancel(from), r.runner.Durability.TransactionWait)
	defer cancel()
	defer context.AfterFunc(r.runner.Patience, cancel)()
	if outcome.Seats != nil {
		select {
		case outcome.Seats <- struct{}{}:
			defer func() { <-outcome.Seats }()
		case <-waiting.Done():
			return fmt.Errorf("%w: too many deferred statements are slow, or are waiting for locks", durability.ErrUnavailable)
		}
	}
	tx, err := r.runner.Store.Begin(waiting, r.handler.Isolation)
	if err != nil {
		return fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	whole = newPart(&transaction{tx: tx})
	r.mu.Lock()
	r.part = whole // for rollback
	r.mu.Unlock()
	return r.commitInTransaction(ctx, whole.transaction, seal, done)
}

func (r *run) commitInGroup(ctx context.Context, commit *deferral.Commit) deferral.Outcome {
	if r.runner.grouper == nil {
		return deferral.Outcome{Alone: true}
	}
	may, otherwise := r.runner.grouper.MayGroup(commit)
	if !may {
		return otherwise
	}
	outcome, err := r.runner.groups.Do(ctx, commit)
	if err != nil {
		outcome.Err = fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	return outcome
}

// commitInTransaction leaves the transaction to rollback if a statement fails, as if that were the handler's own.
func (r *run) commitInTransaction(ctx context.Context, t *transaction, seal durability.Seal, done *effects) error {
	err := r.runDeferred(ctx, t, done.deferred.statements)
	if change := done.sagaChange(); change != nil && err == nil {
		err = r.runner.saveSaga(ctx, t, change)
	}
	if err != nil {
		return err
	}
	var lost error
	if !r.runner.ClaimsInStore { // a lease may have run out during a wait for a lock
		_, lost = r.addClaims(&seal, done.claims)
	}
	return r.runner.endTransaction(ctx, t, seal, lost)
}

// runDeferred has a trip and a time limit of its own, so that a slow statement
// is known not to have committed, and cannot pass for an outage.
func (r *run) runDeferred(ctx context.Context, t *transaction, statements []deferral.Statement) error {
	if len(statements) == 0 {
		return nil
	}
	limit := cmp.Or(max(r.timeLimit(), 0), r.runner.Durability.TransactionWait)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(r.runner.Patience, cancel)()
	err := t.use(func(tx durability.Tx) error {
		taker, err := takerOfDeferred(tx)
		if err != nil {
			return err
		}
		return taker.RunDeferred(ctx, statements)
	})
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the deferred statements took longer than %s: %w", limit, ctx.Err())
	}
	return err
}
