// Package unit lets a store reach the transaction of the handler that a context belongs to.
package unit

import (
	"context"
	"errors"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/held"
)

// Work is one run of a handler, which the bus keeps in the context under held.HandlingKey.
type Work interface {
	// Tx returns the handler's transaction, and begins it on the first call.
	Tx(ctx context.Context) (durability.Tx, error)
	// OpenTx returns the transaction that the handler runs within, or nil if none has begun.
	OpenTx() durability.Tx
}

// Tx returns the transaction of the context's handler, and begins it on the first call.
func Tx(ctx context.Context) (durability.Tx, error) {
	work, ok := ctx.Value(held.HandlingKey{}).(Work)
	if !ok {
		return nil, errors.New("the context is not a handler's: only a handler registered with handlers.Transactional() has a transaction")
	}
	return work.Tx(ctx)
}

// OpenTx returns the transaction that is open in the context, or nil.
func OpenTx(ctx context.Context) durability.Tx {
	if work, ok := ctx.Value(held.HandlingKey{}).(Work); ok {
		return work.OpenTx()
	}
	return nil
}
