package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/deferral"
	"github.com/gulobus/gulo/internal/sqltx"
)

// Defer adds a statement to the commit of a handler that is registered with
// handlers.Transactional. Use it for a quick write whose result the handler does
// not need. A handler that defers all of its writes holds no connection while it
// runs, and commits in one transaction with the other calls that are ready,
// which is several times faster under load than [Tx].
//
// A call is still all or nothing, and its statements keep their order. They run
// after the handler has returned nil, and after all that it sent through [Tx] or
// [SQLTx], so it cannot read their effects. A statement that changes no row
// succeeds. One that fails makes its own call fail and no other, with an error
// in which errors.As finds the *pgconn.PgError.
//
// sql is one INSERT, UPDATE, DELETE or MERGE, with or without WITH. args are as
// for pgx, pgx.NamedArgs included, and are copied before Defer returns. What lies
// behind a pointer in an unexported field is not: leave that unchanged, or the call fails.
// Defer fails for any other statement, for the wrong number of arguments, and in any other context.
//
// Calls that commit together share all that belongs to a transaction: now(), the
// check of deferred constraints, and whatever a trigger does with set_config or
// an advisory lock. A statement may be run, rolled back and run again.
func Defer(ctx context.Context, sql string, args ...any) error {
	run, ok := ctx.Value(ambient.HandlingKey{}).(deferral.Run)
	if !ok {
		return errors.New("the context is not a handler's: only a handler registered with handlers.Transactional() can defer a statement")
	}
	statement, err := captureStatement(ctx, sql, args)
	if err != nil {
		return fmt.Errorf("cannot defer the statement: %w", err)
	}
	return run.Defer(ctx, statement)
}

func captureStatement(ctx context.Context, sql string, args []any) (statement deferral.Statement, err error) {
	if len(args) > 0 {
		if rewriter, ok := args[0].(pgx.QueryRewriter); ok {
			sql, args, err = rewriter.RewriteQuery(ctx, nil, sql, args[1:]) // pgx's own rewriters use no connection
			if err != nil {
				return statement, err
			}
		}
	}
	parameters, err := checkDataChange(sql)
	switch {
	case err != nil:
		return statement, err
	case len(args) > 0 && !fitsInBatch(sql, args):
		return statement, errors.New("pgx's options for a query cannot be among its arguments")
	case parameters != len(args):
		return statement, fmt.Errorf("it has %d parameters, and got %d arguments", parameters, len(args))
	case parameters > math.MaxUint16:
		return statement, fmt.Errorf("it has %d parameters, and PostgreSQL takes at most %d", parameters, math.MaxUint16)
	}

	statement = deferral.Statement{SQL: sql, Args: make([]any, 0, len(args)), Bytes: len(sql)}
	for i, arg := range args {
		err = statement.AddArg(arg)
		if err != nil {
			return statement, fmt.Errorf("argument $%d: %w", i+1, err)
		}
	}
	return statement, nil
}

var _ deferral.Tx = (*transaction)(nil)

// RunDeferred sends the statements in one round trip.
func (t *transaction) RunDeferred(ctx context.Context, statements []deferral.Statement) error {
	if !t.guard.tryEnter() {
		return sqltx.ErrStillInUse
	}
	defer t.guard.leave()
	err := t.checkCommittable()
	if err != nil {
		return err
	}
	var batch pgx.Batch
	for _, statement := range statements {
		batch.Queue(statement.SQL, statement.Args...)
	}
	results, err := t.sendBatch(ctx, &batch)
	if err == nil {
		err = results.Close()
	}
	t.noteAnswer(err)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("a deferred statement failed: %w", err)
	if rejected(err) != nil && remedyFor(err) == waitForOthers {
		return commitError(err) // the handler had no chance to deal with a conflict
	}
	return err
}
