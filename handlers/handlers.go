// Package handlers turns plain functions into handlers for a bus.
//
// A handler knows nothing of the transport that called it. It reads the caller
// with message.CallerFrom, fails with a *message.Error, and sends further
// messages with its own context, so that they leave only if it succeeds.
package handlers

import (
	"context"
	"reflect"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Handler is a function with its options, ready to register with a bus.
type Handler handler.Opaque

// Set is the handlers of one part of a program.
type Set []Handler

// Request handles a message and replies. A message has one Request or Command handler.
func Request[M message.Message, R any](handle func(context.Context, M) (R, error), options ...Option) Handler {
	return define[M](handler.Definition{
		Reply:  reflect.TypeFor[R](),
		Handle: func(ctx context.Context, msg message.Message) (any, error) { return handle(ctx, msg.(M)) },
	}, options)
}

// Command handles a message that has no reply. A message has one Request or Command handler.
func Command[M message.Message](handle func(context.Context, M) error, options ...Option) Handler {
	return define[M](handler.Definition{Handle: withoutReply(handle)}, options)
}

// Event subscribes to a published message. Each subscriber gets its own
// delivery, retries and claim. Its name is stored with them, so it must differ
// from those of the event's other subscribers and stay the same across builds.
func Event[M message.Message](subscriber string, handle func(context.Context, M) error, options ...Option) Handler {
	return define[M](handler.Definition{IsEvent: true, Subscriber: subscriber, Handle: withoutReply(handle)}, options)
}

func withoutReply[M message.Message](handle func(context.Context, M) error) handler.Func {
	return func(ctx context.Context, msg message.Message) (any, error) { return nil, handle(ctx, msg.(M)) }
}

func define[M message.Message](definition handler.Definition, options []Option) Handler {
	definition.Message = reflect.TypeFor[M]()
	for _, option := range options {
		option.apply(&definition)
	}
	return Handler(handler.Hide(&definition))
}
