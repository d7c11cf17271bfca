package postgres

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errEndedByStatement = errors.New("the handler ended its transaction with a statement of its own")

var beginStatements = map[sql.IsolationLevel]string{
	sql.LevelDefault:         `BEGIN`,
	sql.LevelReadUncommitted: `BEGIN ISOLATION LEVEL READ UNCOMMITTED`,
	sql.LevelReadCommitted:   `BEGIN ISOLATION LEVEL READ COMMITTED`,
	sql.LevelWriteCommitted:  `BEGIN ISOLATION LEVEL READ COMMITTED`,
	sql.LevelRepeatableRead:  `BEGIN ISOLATION LEVEL REPEATABLE READ`,
	sql.LevelSnapshot:        `BEGIN ISOLATION LEVEL REPEATABLE READ`,
	sql.LevelSerializable:    `BEGIN ISOLATION LEVEL SERIALIZABLE`,
	sql.LevelLinearizable:    `BEGIN ISOLATION LEVEL SERIALIZABLE`,
}

// The methods in this file send BEGIN with the transaction's first statement
// where they can, and before it otherwise. Their caller has the guard's turn.

func (t *transaction) idleLimitStatement() string {
	limit := min(t.store.options.IdleTransactionTimeout.Milliseconds(), math.MaxInt32)
	return `SET LOCAL idle_in_transaction_session_timeout = ` + strconv.FormatInt(limit, 10)
}

// ensureBegun returns nil only if the next statement will run inside the transaction.
func (t *transaction) ensureBegun(ctx context.Context) error {
	t.noteSending()
	switch {
	case t.isLost():
		return t.lossError()
	case !t.begun:
		_, err := t.conn.Exec(ctx, t.beginStatement+`; `+t.idleLimitStatement())
		t.begun = t.conn.Conn().PgConn().TxStatus() != statusIdle
		return err
	case t.conn.Conn().PgConn().TxStatus() == statusIdle:
		return errEndedByStatement // the statement would commit by itself
	}
	return nil
}

// mayCarryBegin reports whether the next statements may go in one batch with
// BEGIN. A tracer would be told of a batch, where it expects a query.
func (t *transaction) mayCarryBegin() bool {
	return !t.begun && !t.store.tracesHandlers && !t.isLost()
}

// fitsInBatch reports whether pgx runs a statement in a batch as it would alone.
func fitsInBatch(statement string, args []any) bool {
	for _, arg := range args {
		switch arg.(type) {
		case pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
			return false
		}
	}
	// Without arguments, the text may hold any number of statements.
	return len(args) > 0 || (strings.TrimSpace(statement) != "" && !strings.Contains(statement, ";"))
}

// sendWithBegin sends BEGIN and queries in one round trip, and returns the
// queries' results. If pgx or the server could not even prepare them, nothing
// has run, and it returns nil: sent again after BEGIN, they fail the transaction
// as any later statement would.
func (t *transaction) sendWithBegin(ctx context.Context, queries ...*pgx.QueuedQuery) (pgx.BatchResults, error) {
	batch := &pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, 2+len(queries))}
	batch.Queue(t.beginStatement)
	batch.Queue(t.idleLimitStatement())
	for _, query := range queries {
		batch.Queue(query.SQL, query.Arguments...).Fn = query.Fn // a copy, since pgx writes to it
	}
	results := t.conn.SendBatch(ctx, batch)
	_, err := results.Exec()
	if err == nil {
		t.begun = true
		_, err = results.Exec()
	}
	if err == nil {
		return results, nil
	}
	_ = results.Close() // it repeats err

	_, unprepared := errors.AsType[pgx.ErrPreprocessingBatch](err)
	switch {
	case t.begun || ctx.Err() != nil:
		return nil, err
	case !t.isLost():
		return nil, nil
	case unprepared:
		// pgx closes the connection over an argument that it cannot encode in a batch, which must not look like an outage.
		t.conn.Release()
		t.conn = nil
		return nil, t.connect(ctx)
	}
	return nil, err
}

// sendFirst is sendWithBegin where that is possible. If it returns no results
// and no error, the transaction has begun and the caller sends the queries.
func (t *transaction) sendFirst(ctx context.Context, fits bool, queries ...*pgx.QueuedQuery) (pgx.BatchResults, error) {
	if fits && t.mayCarryBegin() {
		results, err := t.sendWithBegin(ctx, queries...)
		if results != nil || err != nil {
			return results, err
		}
	}
	return nil, t.ensureBegun(ctx)
}

func (t *transaction) sendExec(ctx context.Context, statement string, args []any) (pgconn.CommandTag, error) {
	results, err := t.sendFirst(ctx, fitsInBatch(statement, args), &pgx.QueuedQuery{SQL: statement, Arguments: args})
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	if results == nil {
		return t.conn.Exec(ctx, statement, args...)
	}
	tag, err := results.Exec()
	return tag, firstError(err, results.Close())
}

// sendQuery also returns the batch that holds the rows, if any, which must be closed after them.
func (t *transaction) sendQuery(ctx context.Context, statement string, args []any) (pgx.Rows, pgx.BatchResults, error) {
	results, err := t.sendFirst(ctx, fitsInBatch(statement, args), &pgx.QueuedQuery{SQL: statement, Arguments: args})
	if err != nil {
		return nil, nil, err
	}
	if results == nil {
		rows, err := t.conn.Query(ctx, statement, args...) //nolint:sqlclosecheck // The caller closes them.
		return rows, nil, err
	}
	// As when pgx sends a query alone, the server's error is left for the rows to report.
	rows, err := results.Query() //nolint:sqlclosecheck // The caller closes them.
	if err != nil {
		_ = results.Close() // it repeats err
		t.noteAnswer(err)
		return failedRows{err}, nil, nil
	}
	return rows, results, nil
}

func (t *transaction) sendBatch(ctx context.Context, batch *pgx.Batch) (pgx.BatchResults, error) {
	results, err := t.sendFirst(ctx, batch.Len() > 0, batch.QueuedQueries...)
	if results != nil || err != nil {
		return results, err
	}
	return t.conn.SendBatch(ctx, batch), nil
}

func firstError(first, second error) error {
	if first != nil {
		return first
	}
	return second
}
