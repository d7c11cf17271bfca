package bus

import (
	"context"
	"iter"
	"reflect"

	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Invoke runs the Request handler of msg now, and returns its reply. Within a
// transactional handler, it joins that transaction: if it fails its own writes
// are undone, and if it succeeds they commit or roll back with its caller's.
func Invoke[R any](ctx context.Context, b *Bus, msg message.Message, options ...InvokeOption) (R, error) {
	return typed[R](b.invoke(ctx, &run{msg: msg}, reflect.TypeOf(msg), handler.Unary, reflect.TypeFor[R](), options))
}

// Execute is [Invoke] for a Command handler. It also runs a Request handler, and drops the reply.
func (b *Bus) Execute(ctx context.Context, msg message.Message, options ...InvokeOption) error {
	_, err := b.invoke(ctx, &run{msg: msg}, reflect.TypeOf(msg), handler.Unary, nil, options)
	return err
}

// InvokeClientStream is [Invoke] for a handlers.ClientStream. An error in messages fails the call.
func InvokeClientStream[R any, M message.Message](ctx context.Context, b *Bus, messages iter.Seq2[M, error], options ...InvokeOption) (R, error) {
	r := &run{stream: &handler.Stream{Receive: untypedMessages(messages)}}
	return typed[R](b.invoke(ctx, r, reflect.TypeFor[M](), handler.ClientStream, reflect.TypeFor[R](), options))
}

// InvokeServerStream is [Invoke] for a handlers.ServerStream. The handler waits
// while receive takes each reply, and an error from receive fails the call.
func InvokeServerStream[R any](ctx context.Context, b *Bus, msg message.Message, receive func(R) error, options ...InvokeOption) error {
	r := &run{msg: msg, stream: &handler.Stream{Send: untypedReceiver(receive)}}
	_, err := b.invoke(ctx, r, reflect.TypeOf(msg), handler.ServerStream, reflect.TypeFor[R](), options)
	return err
}

// InvokeBidiStream is [InvokeClientStream] and [InvokeServerStream] at once, for a handlers.BidiStream.
func InvokeBidiStream[M message.Message, R any](ctx context.Context, b *Bus, messages iter.Seq2[M, error], receive func(R) error, options ...InvokeOption) error {
	r := &run{stream: &handler.Stream{Receive: untypedMessages(messages), Send: untypedReceiver(receive)}}
	_, err := b.invoke(ctx, r, reflect.TypeFor[M](), handler.BidiStream, reflect.TypeFor[R](), options)
	return err
}

func (b *Bus) invoke(ctx context.Context, r *run, msg reflect.Type, shape handler.Shape, reply reflect.Type, options []InvokeOption) (any, error) {
	if err := b.enterFrom(ctx); err != nil {
		return nil, err
	}
	defer b.leave()
	for _, option := range options {
		option.applyToInvoke(r)
	}
	route, err := b.routeOf(msg)
	if err != nil {
		return nil, err
	}
	if route.remote != nil && shape == handler.Unary {
		err = b.invokeRemote(ctx, r, route, reply)
	} else if r.handler, err = route.handler(shape); err == nil {
		if err = r.handler.checkReply(reply); err == nil {
			err = b.dispatch(ctx, r)
		}
	}
	if r.tellReplayed != nil {
		*r.tellReplayed = r.replayed
	}
	if err != nil {
		// That this handler had no effect says nothing about the code that called it.
		return nil, errmark.With(err, errmark.Unmarked)
	}
	return r.reply, nil
}

func typed[R any](reply any, err error) (R, error) {
	value, _ := reply.(R) // nil beside an error, or for a nil interface
	return value, err
}

func untypedMessages[M message.Message](messages iter.Seq2[M, error]) iter.Seq2[any, error] {
	return func(yield func(any, error) bool) {
		messages(func(msg M, err error) bool { return yield(msg, err) })
	}
}

func untypedReceiver[R any](receive func(R) error) func(any) error {
	return func(reply any) error {
		value, _ := reply.(R)
		return receive(value)
	}
}
