package handlers

import (
	"context"
	"iter"
	"reflect"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// ClientStream handles a stream of messages and replies once. A message is read
// from the sender only when the loop asks for it, and is validated and
// authorized then. If the stream yields an error the call fails, whatever the
// handler returns, so a transactional handler takes all of a stream or none of it.
//
// A message may have one handler of each stream shape beside its Request or Command handler.
func ClientStream[M message.Message, R any](handle func(context.Context, iter.Seq2[M, error]) (R, error), options ...Option) Handler {
	return define[M](handler.Definition{
		Shape: handler.ClientStream,
		Reply: reflect.TypeFor[R](),
		Handle: func(ctx context.Context, _ message.Message) (any, error) {
			return handle(ctx, received[M](ctx))
		},
	}, options)
}

// ServerStream handles one message and replies with a stream. send blocks while
// the receiver is behind, and if it fails the call fails. Replies leave at once,
// before a transactional handler has committed.
func ServerStream[M message.Message, R any](handle func(ctx context.Context, msg M, send func(R) error) error, options ...Option) Handler {
	return define[M](handler.Definition{
		Shape: handler.ServerStream,
		Reply: reflect.TypeFor[R](),
		Handle: func(ctx context.Context, msg message.Message) (any, error) {
			return nil, handle(ctx, msg.(M), sender[R](ctx))
		},
	}, options)
}

// BidiStream receives as [ClientStream] does, and replies as [ServerStream] does.
func BidiStream[M message.Message, R any](handle func(ctx context.Context, messages iter.Seq2[M, error], send func(R) error) error, options ...Option) Handler {
	return define[M](handler.Definition{
		Shape: handler.BidiStream,
		Reply: reflect.TypeFor[R](),
		Handle: func(ctx context.Context, _ message.Message) (any, error) {
			return nil, handle(ctx, received[M](ctx), sender[R](ctx))
		},
	}, options)
}

func received[M message.Message](ctx context.Context) iter.Seq2[M, error] {
	stream := ctx.Value(handler.StreamKey{}).(*handler.Stream)
	return func(yield func(M, error) bool) {
		for next, err := range stream.Receive {
			msg, _ := next.(M) // absent beside an error
			if !yield(msg, err) {
				return
			}
		}
	}
}

func sender[R any](ctx context.Context) func(R) error {
	stream := ctx.Value(handler.StreamKey{}).(*handler.Stream)
	return func(reply R) error { return stream.Send(reply) }
}
