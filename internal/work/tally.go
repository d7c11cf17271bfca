package work

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/durability"
)

// tallier is a store's transaction with a counter, which starts at zero and is
// rolled back with any savepoint. The bus sees nothing of a handler's own
// savepoints, and this is how it learns that one has undone a nested run.
type tallier interface {
	AddToTally(ctx context.Context, n int) (total int, err error)
}

// layerOf finds T in a transaction, or behind its decorators.
func layerOf[T any](tx durability.Tx) (layer T, found bool) {
	for {
		layer, found = tx.(T)
		decorator, wraps := tx.(interface{ Unwrap() durability.Tx })
		if found || !wraps {
			return layer, found
		}
		tx = decorator.Unwrap()
	}
}

// tallyWrites counts a nested run whose claim or effects must not commit without its writes.
func (r *run) tallyWrites(ctx context.Context, tx durability.Tx) error {
	counter, counts := layerOf[tallier](tx)
	if !counts || (r.claim == nil && r.effects == nil) {
		return nil
	}
	_, err := counter.AddToTally(ctx, 1)
	r.tallied = err == nil
	return err
}

// checkTally fails if any of the nested runs that were counted has lost its writes.
func (r *run) checkTally(ctx context.Context, t *transaction, counted int) error {
	return r.runner.withStoreTimeout(ctx, func(ctx context.Context) error {
		return t.use(func(tx durability.Tx) error {
			counter, _ := layerOf[tallier](tx)
			total, err := counter.AddToTally(ctx, 0)
			if err == nil && total < counted {
				return fmt.Errorf("handler %s rolled back a savepoint in which it had invoked another handler. That undid the other's writes, "+
					"but not its key or its sends, so nothing was committed: invoke it outside the savepoint", r.handler.Operation)
			}
			return err
		})
	})
}
