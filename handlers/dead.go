package handlers

import (
	"context"
	"reflect"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// OnDead calls hook when the bus gives up on a queued message: it ran out of
// attempts, failed for good, was refused by its validator, authorizer or policy,
// expired, or kept crashing its process. Use it to undo a reservation or to tell someone.
//
// The hook is a delivery of its own on the handler's queue, stored in the commit
// that ends the message, so no crash loses it. It has a transaction, as under
// [Transactional], and what it writes or sends there takes effect once. If it
// fails, the bus's retry rules apply, and it can become a dead letter itself.
//
// The hook's error has been stored meanwhile. It keeps its text and any
// *message.Error in its chain, so errors.Is matches a sentinel that has a Reason,
// and no other. The Reason is EXPIRED or CRASHED where no attempt failed.
//
// Start-up fails if the bus has no store, or if M is not the handler's message.
func OnDead[M message.Message](hook func(context.Context, M, error) error) Option {
	return option(func(d *handler.Definition) {
		d.OnDead = &handler.DeadHook{
			Replaces: d.OnDead != nil,
			Message:  reflect.TypeFor[M](),
			Handle: func(ctx context.Context, msg message.Message) (any, error) {
				return nil, hook(ctx, msg.(M), handler.DeliveryFrom(ctx).Failure)
			},
		}
	})
}
