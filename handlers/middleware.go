package handlers

import (
	"context"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Reply is what a handler returned: the R of its registration, or nil if it has none.
type Reply = interface{}

// Func is any handler, as middleware sees it. The message is nil if the handler receives a stream.
type Func = func(context.Context, message.Message) (Reply, error)

// Middleware wraps handlers. It runs inside the claim and the transaction, so
// it never sees a repeat, and its error rolls the handler back. It must keep the
// types of the message and the reply, and pass on a context derived from its own.
type Middleware func(next Func) Func

// Use wraps one handler, first outermost, inside the bus's own middleware.
func Use(middleware ...Middleware) Option {
	return option(func(d *handler.Definition) {
		for _, wrap := range middleware {
			d.Middleware = append(d.Middleware, wrap)
		}
	})
}
