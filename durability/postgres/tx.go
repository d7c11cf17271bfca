package postgres

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sqltx"
)

// Tx returns the transaction of a handler that is registered with
// handlers.Transactional, for code that uses pgx. [SQLTx] returns the same
// transaction for database/sql. The first call takes a connection from the pool
// until the handler returns. Tx fails in any other context, and when no
// connection comes free in time.
//
// The bus commits if the handler returns nil, and rolls back otherwise, so
// Commit and Rollback only return an error. Begin makes a savepoint. Once the
// handler has returned, every call fails with pgx.ErrTxClosed.
//
// Goroutines may share the transaction, and their statements take turns. While
// rows or a batch are open, other statements fail. If the handler returns while
// they are open, or while a statement is running, nothing is committed.
//
// Conn returns pgx's own connection, which cannot be guarded: use it from one
// goroutine, and only until the handler returns. It is then closed, not reused.
func Tx(ctx context.Context) (pgx.Tx, error) {
	t, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	return &handlerTx{transaction: t, owner: ctx}, nil
}

// handlerTx is the transaction as a handler sees it, or a savepoint of the handler's own.
type handlerTx struct {
	transaction *transaction
	// owner is the context of the handler that asked for the transaction.
	owner context.Context

	// savepoint is a name, or empty for the transaction itself.
	savepoint      string
	savepointEnded atomic.Bool
}

// admit returns why a statement may not be sent, if so.
func (h *handlerTx) admit(ctx context.Context) error {
	if h.savepointEnded.Load() || h.transaction.guard.isClosing.Load() {
		return pgx.ErrTxClosed
	}
	return sqltx.BeforeStatement(ctx, h.owner)
}

// enter is admit, and then takes the guard's turn. Unless it fails, the caller must leave the guard.
func (h *handlerTx) enter(ctx context.Context) error {
	err := h.admit(ctx)
	if err != nil {
		return err
	}
	return h.transaction.guard.enterStatement(ctx)
}

// afterBegin runs what cannot travel with BEGIN.
func (h *handlerTx) afterBegin(ctx context.Context, use func(*pgx.Conn) error) error {
	t := h.transaction
	err := h.enter(ctx)
	if err != nil {
		return err
	}
	defer t.guard.leave()
	err = t.ensureBegun(ctx)
	if err == nil {
		err = use(t.conn.Conn())
	}
	t.noteAnswer(err)
	return err
}

func (h *handlerTx) Begin(ctx context.Context) (pgx.Tx, error) {
	name := "sp_" + strconv.FormatInt(h.transaction.savepoints.Add(1), 10)
	_, err := h.Exec(ctx, `SAVEPOINT `+name)
	if err != nil {
		return nil, err
	}
	return &handlerTx{transaction: h.transaction, owner: h.owner, savepoint: name}, nil
}

func (h *handlerTx) Commit(ctx context.Context) error   { return h.endSavepoint(ctx, `RELEASE `) }
func (h *handlerTx) Rollback(ctx context.Context) error { return h.endSavepoint(ctx, `ROLLBACK TO `) }

func (h *handlerTx) endSavepoint(ctx context.Context, verb string) error {
	switch {
	case h.transaction.guard.isClosing.Load():
		return pgx.ErrTxClosed
	case h.savepoint == "":
		return sqltx.ErrHandlerEnded
	case h.savepointEnded.Swap(true):
		return pgx.ErrTxClosed
	}
	err := sqltx.BeforeStatement(ctx, h.owner)
	if err == nil {
		_, err = h.transaction.exec(ctx, verb+h.savepoint)
	}
	if err != nil && verb == `ROLLBACK TO ` && sqlState(err) == "" {
		// The server never heard of it, and few check a rollback's error.
		h.transaction.doom(errors.Join(errors.New("the handler could not roll back its savepoint"), err))
	}
	return err
}

func (h *handlerTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	err := h.admit(ctx)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	return h.transaction.exec(ctx, sql, args...)
}

func (h *handlerTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	rows, err := h.query(ctx, sql, args, h.transaction.sendQuery)
	if err != nil {
		return failedRows{err}, err
	}
	return rows, nil
}

// querySender is [transaction.sendQuery], or a variant of it.
type querySender func(ctx context.Context, sql string, args []any) (pgx.Rows, pgx.BatchResults, error)

func (h *handlerTx) query(ctx context.Context, sql string, args []any, send querySender) (*guardedRows, error) {
	t := h.transaction
	err := h.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer t.guard.leave()
	rows, batch, err := send(ctx, sql, args)
	if err != nil {
		t.noteAnswer(err)
		return nil, err
	}
	t.guard.streaming.Store(true)
	return newGuardedRows(t, rows, func(err error) error {
		if batch != nil {
			err = firstError(err, batch.Close())
		}
		t.guard.streaming.Store(false)
		return err
	}), nil
}

// QueryRow reads its row at once, so that goroutines need not wait for each other's Scan.
func (h *handlerTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	t := h.transaction
	err := h.enter(ctx)
	if err != nil {
		return failedRows{err}
	}
	defer t.guard.leave()
	rows, batch, err := t.sendQuery(ctx, sql, args)
	var row pgx.Row
	if err == nil {
		row, err = readRow(t, rows)
	}
	if batch != nil {
		err = firstError(err, batch.Close())
	}
	t.noteAnswer(err)
	if err != nil {
		return failedRows{err}
	}
	return row
}

func (h *handlerTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	t := h.transaction
	if beginsTransaction(batch) {
		return pgx.FailedBatchResults(batch, errors.New("Batch.BeginTx cannot be used within a handler's transaction"))
	}
	err := h.enter(ctx)
	if err != nil {
		return pgx.FailedBatchResults(batch, err)
	}
	defer t.guard.leave()
	results, err := t.sendBatch(ctx, batch)
	if err != nil {
		t.noteAnswer(err)
		return pgx.FailedBatchResults(batch, err)
	}
	t.guard.streaming.Store(true)
	return &guardedBatch{transaction: t, results: results}
}

// beginsTransaction asks in the only way that pgx offers: such a batch's results have a transaction, even failed ones.
func beginsTransaction(batch *pgx.Batch) bool {
	return pgx.FailedBatchResults(batch, pgx.ErrTxClosed).Tx() != nil
}

func (h *handlerTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (copied int64, err error) {
	err = h.afterBegin(ctx, func(conn *pgx.Conn) (err error) {
		// A statement from within rows would otherwise wait for the copy, which waits for rows.
		h.transaction.guard.streaming.Store(true)
		defer h.transaction.guard.streaming.Store(false)
		copied, err = conn.CopyFrom(ctx, table, columns, rows)
		return err
	})
	return copied, err
}

func (h *handlerTx) Prepare(ctx context.Context, name, sql string) (description *pgconn.StatementDescription, err error) {
	err = h.afterBegin(ctx, func(conn *pgx.Conn) (err error) {
		description, err = conn.Prepare(ctx, name, sql)
		return err
	})
	return description, err
}
