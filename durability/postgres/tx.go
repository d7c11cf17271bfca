package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/durability"
)

var errNotYours = errors.New("a handler cannot end its transaction: return nil to commit it, or an error to roll it back")

// Tx returns the transaction of a handler that is registered with
// handlers.Transactional. The first call begins it, and takes a connection until
// the handler ends. Its Commit and Rollback fail, since the bus commits if the
// handler succeeds. After that, every call fails with pgx.ErrTxClosed.
func Tx(ctx context.Context) (pgx.Tx, error) {
	t, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	return handlerTx{t.tx, t}, nil
}

// handlerTx is the transaction, or a savepoint of the handler's own. It keeps a
// stray goroutine off a connection that has gone back to the pool.
type handlerTx struct {
	pgx.Tx
	of *transaction
}

func (h handlerTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if h.of.ended.Load() {
		return nil, pgx.ErrTxClosed
	}
	savepoint, err := h.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return handlerTx{savepoint, h.of}, nil
}

func (h handlerTx) Commit(ctx context.Context) error   { return h.end(ctx, h.Tx.Commit) }
func (h handlerTx) Rollback(ctx context.Context) error { return h.end(ctx, h.Tx.Rollback) }

func (h handlerTx) end(ctx context.Context, endSavepoint func(context.Context) error) error {
	switch {
	case h.of.ended.Load():
		return pgx.ErrTxClosed
	case h.Tx == h.of.tx:
		return errNotYours
	}
	return endSavepoint(ctx)
}

func (h handlerTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if h.of.ended.Load() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return h.Tx.Exec(ctx, sql, args...)
}

func (h handlerTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if h.of.ended.Load() {
		return closedRows{}, pgx.ErrTxClosed
	}
	return h.Tx.Query(ctx, sql, args...)
}

func (h handlerTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if h.of.ended.Load() {
		return closedRows{}
	}
	return h.Tx.QueryRow(ctx, sql, args...)
}

func (h handlerTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if h.of.ended.Load() {
		return closedBatch{}
	}
	return h.Tx.SendBatch(ctx, batch)
}

func (h handlerTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if h.of.ended.Load() {
		return 0, pgx.ErrTxClosed
	}
	return h.Tx.CopyFrom(ctx, table, columns, rows)
}

func (h handlerTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if h.of.ended.Load() {
		return nil, pgx.ErrTxClosed
	}
	return h.Tx.Prepare(ctx, name, sql)
}

// closedRows has the methods that can be called on a failed query.
type closedRows struct{ pgx.Rows }

func (closedRows) Close()                                       {}
func (closedRows) Next() bool                                   { return false }
func (closedRows) Err() error                                   { return pgx.ErrTxClosed }
func (closedRows) Scan(...any) error                            { return pgx.ErrTxClosed }
func (closedRows) CommandTag() pgconn.CommandTag                { return pgconn.CommandTag{} }
func (closedRows) FieldDescriptions() []pgconn.FieldDescription { return nil }

type closedBatch struct{ pgx.BatchResults }

func (closedBatch) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, pgx.ErrTxClosed }
func (closedBatch) Query() (pgx.Rows, error)         { return closedRows{}, pgx.ErrTxClosed }
func (closedBatch) QueryRow() pgx.Row                { return closedRows{} }
func (closedBatch) Close() error                     { return pgx.ErrTxClosed }
