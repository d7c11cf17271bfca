package sqlite

import (
	"context"
	"database/sql"
	"sync"
)

// pool is connections with the store's statements prepared, since parsing one costs more than running it.
type pool struct {
	db       *sql.DB
	prepared sync.Map // query → *sql.Stmt
}

func (p *pool) statement(ctx context.Context, query string) (*sql.Stmt, error) {
	stmt, ok := p.prepared.Load(query)
	if !ok {
		fresh, err := p.db.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		stmt, ok = p.prepared.LoadOrStore(query, fresh)
		if ok {
			_ = fresh.Close() //nolint:sqlclosecheck // The one that is kept closes with the pool.
		}
	}
	return stmt.(*sql.Stmt), nil //nolint:forcetypeassert // Nothing else is stored.
}

// session runs the store's statements: on a pool, or in a transaction.
//
// In a transaction it ignores cancellation, because SQLite answers an
// interrupted write by rolling back everything.
type session struct {
	pool *pool   // nil in the application's own transaction
	tx   *sql.Tx // nil for plain reads
	// bound holds the statements that tx has used, which close with it.
	bound map[string]*sql.Stmt
}

func newSession(p *pool, tx *sql.Tx) session {
	return session{pool: p, tx: tx, bound: map[string]*sql.Stmt{}}
}

func (s session) statement(ctx context.Context, query string) (_ context.Context, stmt *sql.Stmt, err error) {
	if s.tx == nil {
		stmt, err = s.pool.statement(ctx, query)
		return ctx, stmt, err
	}
	ctx = context.WithoutCancel(ctx)
	if bound := s.bound[query]; bound != nil {
		return ctx, bound, nil
	}
	if s.pool == nil {
		stmt, err = s.tx.PrepareContext(ctx, query)
	} else {
		stmt, err = s.pool.statement(ctx, query)
		if err == nil {
			stmt = s.tx.StmtContext(ctx, stmt)
		}
	}
	s.bound[query] = stmt
	return ctx, stmt, err
}

// exec returns how many rows the statement changed.
func (s session) exec(ctx context.Context, query string, args ...any) (int, error) {
	ctx, stmt, err := s.statement(ctx, query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(ctx, args...)
	if err != nil {
		return 0, err
	}
	changed, err := result.RowsAffected()
	return int(changed), err
}

// row scans one row, or returns sql.ErrNoRows.
func (s session) row(ctx context.Context, query string, args []any, into ...any) error {
	ctx, stmt, err := s.statement(ctx, query)
	if err != nil {
		return err
	}
	return stmt.QueryRowContext(ctx, args...).Scan(into...)
}

// exists reports whether a query has any row.
func (s session) exists(ctx context.Context, query string, args ...any) (found bool, err error) {
	err = s.row(ctx, `SELECT EXISTS (`+query+`)`, args, &found)
	return found, err
}

// collect scans every row of a query.
func collect[T any](ctx context.Context, s session, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
	ctx, stmt, err := s.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var one T
		err := scan(rows, &one)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}
