package dedup

import (
	"context"
	"slices"

	"github.com/gulobus/gulo/internal/ambient"
)

// A claim that is meant to be sealed need not wait for the disk. If the store
// loses it, the seal finds no claim with its token, and nothing commits. If it
// is settled instead, it is restored where need be, and that write is durable.

// unflushedStore is a Store whose claims a handler's transaction can seal, and that can skip the flush.
type unflushedStore interface {
	// WriteUnflushedClaims is WriteClaims for changes that are all ActionClaim. A crash may undo those that it applies.
	WriteUnflushedClaims(ctx context.Context, changes []Change) ([]Answer, error)
}

// maySkipFlush is false within a handler, whose transaction may be another's to commit, or none.
func (g *Guard) maySkipFlush(ctx context.Context, call Call) bool {
	sealed := call.Transactional || g.rules.SealedByRoute
	return sealed && g.engine.unflushed != nil && !g.rules.AtMostOnce && ctx.Value(ambient.HandlingKey{}) == nil
}

// writerFor skips the flush only if every change may.
func (e *Engine) writerFor(changes []Change) func(context.Context, []Change) ([]Answer, error) {
	if len(changes) == 0 || slices.ContainsFunc(changes, func(c Change) bool { return !c.unflushed }) {
		return e.store.WriteClaims
	}
	return e.unflushed.WriteUnflushedClaims
}
