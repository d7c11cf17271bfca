// Package decorator wraps a store from Gulo's exported API alone, as a package in another module would.
package decorator

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/gulobus/gulo/durability"
)

// snippet:start store

// Counting is a store that counts the transactions which handlers commit.
type Counting struct {
	durability.Store
	Commits atomic.Int64
}

// Unwrap lets the bus find the optional interfaces of the wrapped store.
func (c *Counting) Unwrap() durability.Store { return c.Store }

// Begin implements durability.Store.
func (c *Counting) Begin(ctx context.Context, isolation sql.IsolationLevel) (durability.Tx, error) {
	tx, err := c.Store.Begin(ctx, isolation)
	if err != nil {
		return nil, err
	}
	return countingTx{tx, &c.Commits}, nil
}

type countingTx struct {
	durability.Tx
	commits *atomic.Int64
}

// Unwrap lets postgres.Tx and sqlite.Tx find their own transaction.
func (t countingTx) Unwrap() durability.Tx { return t.Tx }

func (t countingTx) Commit(ctx context.Context, seal durability.Seal) error {
	err := t.Tx.Commit(ctx, seal)
	if err == nil {
		t.commits.Add(1)
	}
	return err
}

// snippet:end
