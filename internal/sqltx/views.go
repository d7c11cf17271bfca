package sqltx

import (
	"context"
	"database/sql"
	"sync"

	"github.com/gulobus/gulo/internal/ambient"
)

// Views holds the *sql.Tx values that stand for one transaction. Each handler
// that shares the transaction has its own, which knows whose statements it
// carries. The zero value is ready.
type Views struct {
	mu     sync.Mutex
	byRun  map[ambient.Handling]*sql.Tx
	closed bool
}

// For returns the view of ctx's handler, and makes it on backend the first time.
func (v *Views) For(ctx context.Context, db *DB, backend Backend) (*sql.Tx, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return nil, sql.ErrTxDone
	}
	run := Run(ctx)
	if tx, found := v.byRun[run]; found {
		return tx, nil
	}
	tx, err := db.Begin(backend)
	if err != nil {
		return nil, err
	}
	if v.byRun == nil {
		v.byRun = map[ambient.Handling]*sql.Tx{}
	}
	v.byRun[run] = tx
	return tx, nil
}

// Close finishes the views of a transaction that has ended. If they may still be
// in use it does not wait, since database/sql waits for whoever is reading rows.
func (v *Views) Close(inUse bool) {
	v.mu.Lock()
	views := v.byRun
	v.byRun, v.closed = nil, true
	v.mu.Unlock()
	for _, tx := range views {
		finish := func() { _ = tx.Rollback() } // the driver always refuses, and the *sql.Tx ends all the same
		if inUse {
			go finish()
		} else {
			finish()
		}
	}
}
