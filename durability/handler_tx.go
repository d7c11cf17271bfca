package durability

import (
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/internal/ambient"
)

// transactionOwner is a handler's run, as the bus keeps it in the handler's context.
type transactionOwner interface {
	Tx(ctx context.Context) (Tx, error)
	OpenTx() Tx
}

// HandlerTx is for the authors of stores, who build a function like postgres.Tx
// on it. It returns the transaction of the handler that ctx belongs to, and
// begins it on the first call. T is the type that the store's Begin returns, and
// is also found behind a decorator's `Unwrap() durability.Tx`.
//
// It fails outside a handler that is registered with handlers.Transactional,
// after that handler has returned, and if the bus uses another kind of store.
func HandlerTx[T Tx](ctx context.Context) (found T, err error) {
	owner, ok := ctx.Value(ambient.HandlingKey{}).(transactionOwner)
	if !ok {
		return found, errors.New("the context is not a handler's: only a handler registered with handlers.Transactional() has a transaction")
	}
	tx, err := owner.Tx(ctx)
	if err != nil {
		return found, err
	}
	found, ok = findTx[T](tx)
	if !ok {
		return found, fmt.Errorf("the handler asked for a %T, but its bus uses another store, whose transactions are %T: "+
			"if that is a decorator's, give it an Unwrap() durability.Tx method", found, tx)
	}
	return found, nil
}

// OpenTx is [HandlerTx] for a store that only wants to know: it begins nothing,
// and reports false unless ctx's handler has an open transaction of type T. A
// dedup.SingleWriter answers InTransaction with it.
func OpenTx[T Tx](ctx context.Context) (found T, ok bool) {
	owner, ok := ctx.Value(ambient.HandlingKey{}).(transactionOwner)
	if !ok {
		return found, false
	}
	return findTx[T](owner.OpenTx())
}

func findTx[T Tx](tx Tx) (found T, ok bool) {
	for {
		found, ok = tx.(T)
		decorator, wraps := tx.(interface{ Unwrap() Tx })
		if ok || !wraps {
			return found, ok
		}
		tx = decorator.Unwrap()
	}
}
