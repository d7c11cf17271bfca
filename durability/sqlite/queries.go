package sqlite

import (
	"context"
	"database/sql"

	"github.com/gulobus/gulo/durability"
)

// Queries runs statements in a handler's transaction, as a *sql.Tx does. It has
// no Commit or Rollback: the bus commits if the handler succeeds. After that,
// every call fails with sql.ErrTxDone. It fits the DBTX interface that sqlc generates.
type Queries interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// Tx returns the transaction of a handler that is registered with
// handlers.Transactional. The first call begins it and takes SQLite's one write
// lock until the handler ends, so do slow work before that.
func Tx(ctx context.Context) (Queries, error) {
	t, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	return queries{t}, nil
}

// queries takes the transaction's mutex, so that a stray goroutine's statement
// comes wholly before the end of the transaction or fails.
type queries struct{ t *transaction }

func (q queries) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	q.t.mu.Lock()
	defer q.t.mu.Unlock()
	return q.t.session.tx.ExecContext(ctx, query, args...)
}

func (q queries) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	q.t.mu.Lock()
	defer q.t.mu.Unlock()
	return q.t.session.tx.QueryContext(ctx, query, args...)
}

func (q queries) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	q.t.mu.Lock()
	defer q.t.mu.Unlock()
	return q.t.session.tx.QueryRowContext(ctx, query, args...)
}

func (q queries) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	q.t.mu.Lock()
	defer q.t.mu.Unlock()
	q.t.lentStatement = true
	return q.t.session.tx.PrepareContext(ctx, query)
}
