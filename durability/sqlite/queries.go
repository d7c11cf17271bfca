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
// handlers.Transactional, and fails in any other context. The first call begins
// it and takes SQLite's one write lock until the handler ends, so do slow work before that.
//
// Goroutines may share the transaction, and their statements take turns. If the
// handler returns while one is running, nothing is committed. Rows that are still open are closed.
func Tx(ctx context.Context) (Queries, error) {
	t, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	tx, err := t.lenientViews.For(ctx, &t.writer.viewsDB, handlerBackend{transaction: t, owner: ctx})
	if err != nil {
		return nil, err
	}
	return struct{ Queries }{tx}, nil // no assertion may find Commit
}

// SQLTx is [Tx] for code that needs a *sql.Tx, as sqlx and GORM's nested
// transactions do. One handler may use both.
//
// The bus commits if the handler returns nil, and rolls back otherwise. A Commit
// or Rollback of the handler's own, even a deferred one, never reaches SQLite and
// fails the run. So do rows that are still open when the handler returns. After
// that, every call fails with sql.ErrTxDone.
func SQLTx(ctx context.Context) (*sql.Tx, error) {
	t, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	return t.views.For(ctx, &t.writer.viewsDB, handlerBackend{transaction: t, owner: ctx, mustCloseRows: true})
}
