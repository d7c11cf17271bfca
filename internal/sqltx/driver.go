package sqltx

import (
	"context"
	"database/sql/driver"
	"errors"
)

type backendKey struct{}

// connector finds its backend in the context that [DB.Begin] gives to database/sql.
type connector struct{}

func (connector) Connect(ctx context.Context) (driver.Conn, error) {
	backend, ok := ctx.Value(backendKey{}).(Backend)
	if !ok {
		return nil, errNoConnection
	}
	return conn{backend}, nil
}

func (connector) Driver() driver.Driver            { return connector{} }
func (connector) Open(string) (driver.Conn, error) { return nil, errNoConnection }

// conn is both the connection and its one transaction. It never answers
// driver.ErrBadConn, on which database/sql would send a statement again.
type conn struct{ backend Backend }

func (c conn) Begin() (driver.Tx, error) { return c, nil }
func (c conn) Commit() error             { return c.refuseToEnd() }
func (c conn) Rollback() error           { return c.refuseToEnd() }
func (conn) Close() error                { return nil }

// refuseToEnd fails the run too, since database/sql has finished the *sql.Tx by now, whatever the answer.
func (c conn) refuseToEnd() error {
	c.backend.Doom(ErrHandlerEnded)
	return ErrHandlerEnded
}

// IsValid keeps database/sql from pooling the connection for another transaction.
func (conn) IsValid() bool { return false }

// CheckNamedValue leaves arguments to the store's own driver.
func (conn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.backend.Exec(ctx, query, args)
}

func (c conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.backend.Query(ctx, query, args)
}

func (c conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	err := c.backend.Prepare(ctx, query)
	if err != nil {
		return nil, err
	}
	return statement{c.backend, query}, nil
}

type statement struct {
	backend Backend
	query   string
}

func (s statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.backend.Exec(ctx, s.query, args)
}

func (s statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.backend.Query(ctx, s.query, args)
}

func (statement) Close() error  { return nil }
func (statement) NumInput() int { return -1 } // the store's driver counts them

// database/sql calls these only for a driver that lacks the forms with a context.
func (statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }
