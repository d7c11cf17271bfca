// Package sqltx presents a handler's open transaction as a *sql.Tx.
//
// database/sql makes a *sql.Tx only from a connection of a driver, so this is a
// driver whose connections each stand for a transaction that is already open.
package sqltx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"

	"github.com/gulobus/gulo/internal/ambient"
)

// The ways in which a handler can misuse its transaction, in the same words on every store.
var (
	ErrHandlerEnded = errors.New("a handler cannot end its transaction: return nil to commit it, or an error to roll it back")
	ErrLeftOpen     = errors.New("the handler returned without closing its rows or its batch")
	ErrStillInUse   = errors.New("the handler returned while one of its goroutines was still using the transaction")

	errNoConnection = errors.New("the *sql.DB behind a handler's transaction has no other connection: use the transaction, or a pool of your own")
)

// Backend is a store's transaction. It must be safe for concurrent use, and
// refuse every statement once the transaction has ended.
type Backend interface {
	Exec(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error)
	Query(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error)
	// Prepare says that a query is likely to run more than once.
	Prepare(ctx context.Context, query string) error
	// Doom makes the transaction's commit fail with cause. It does nothing once the transaction has ended.
	Doom(cause error)
}

// DB is the *sql.DB behind all of one store's transactions. They share it since
// GORM reuses statements across transactions, which works only within one
// *sql.DB. The zero value is ready, and starts no goroutine until it is used.
type DB struct {
	opening sync.Once
	db      *sql.DB
}

// Begin returns a *sql.Tx on backend. Its owner must end it with Rollback once backend has ended.
func (d *DB) Begin(backend Backend) (*sql.Tx, error) {
	d.opening.Do(func() { d.db = sql.OpenDB(connector{}) })
	if d.db == nil {
		return nil, errors.New("the store is closed")
	}
	return d.db.BeginTx(context.WithValue(context.Background(), backendKey{}, backend), nil)
}

// Close stops the goroutine that the first Begin started.
func (d *DB) Close() {
	d.opening.Do(func() {})
	if d.db != nil {
		_ = d.db.Close() // its connections hold nothing
	}
}

// BeforeStatement tells the bus whose statement is about to be sent: that of
// ctx's handler or, if ctx is no handler's, of the one that asked for the transaction.
func BeforeStatement(ctx, owner context.Context) error {
	if Run(ctx) == nil {
		ctx = owner
	}
	return ambient.BeforeStatement(ctx)
}

// Run identifies the run of a handler that ctx belongs to. It is nil outside one.
func Run(ctx context.Context) ambient.Handling {
	run, _ := ctx.Value(ambient.HandlingKey{}).(ambient.Handling)
	return run
}
