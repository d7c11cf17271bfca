package bus

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"reflect"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// Invoke runs the Request handler of msg now, and returns its reply or its error.
// It fails with Unimplemented if there is no such handler. Within a
// transactional handler, it joins that transaction: if it fails its own writes
// are undone, and if it succeeds they commit or roll back with its caller's.
func Invoke[R any](ctx context.Context, b *Bus, msg message.Message, options ...InvokeOption) (R, error) {
	return typed[R](b.invoke(ctx, work.Call{Message: msg}, reflect.TypeOf(msg), handler.Unary, reflect.TypeFor[R](), options))
}

// Execute is [Invoke] for a Command handler. It also runs a Request handler, and drops the reply.
func (b *Bus) Execute(ctx context.Context, msg message.Message, options ...InvokeOption) error {
	_, err := b.invoke(ctx, work.Call{Message: msg}, reflect.TypeOf(msg), handler.Unary, nil, options)
	return err
}

// InvokeClientStream is [Invoke] for a handlers.ClientStream. An error in messages fails the call.
func InvokeClientStream[R any, M message.Message](ctx context.Context, b *Bus, messages iter.Seq2[M, error], options ...InvokeOption) (R, error) {
	call := work.Call{Stream: &handler.Stream{Receive: untypedMessages(messages)}}
	return typed[R](b.invoke(ctx, call, reflect.TypeFor[M](), handler.ClientStream, reflect.TypeFor[R](), options))
}

// InvokeServerStream is [Invoke] for a handlers.ServerStream. The handler waits
// while receive takes each reply, and an error from receive fails the call.
func InvokeServerStream[R any](ctx context.Context, b *Bus, msg message.Message, receive func(R) error, options ...InvokeOption) error {
	call := work.Call{Message: msg, Stream: &handler.Stream{Send: untypedReceiver(receive)}}
	_, err := b.invoke(ctx, call, reflect.TypeOf(msg), handler.ServerStream, reflect.TypeFor[R](), options)
	return err
}

// InvokeBidiStream is [InvokeClientStream] and [InvokeServerStream] at once, for a handlers.BidiStream.
func InvokeBidiStream[M message.Message, R any](ctx context.Context, b *Bus, messages iter.Seq2[M, error], receive func(R) error, options ...InvokeOption) error {
	call := work.Call{Stream: &handler.Stream{Receive: untypedMessages(messages), Send: untypedReceiver(receive)}}
	_, err := b.invoke(ctx, call, reflect.TypeFor[M](), handler.BidiStream, reflect.TypeFor[R](), options)
	return err
}

func (b *Bus) invoke(ctx context.Context, call work.Call, msg reflect.Type, shape handler.Shape, reply reflect.Type, options []InvokeOption) (any, error) {
	if err := b.life.enterFrom(ctx); err != nil {
		return nil, err
	}
	defer b.life.leave()
	asked := invocation{Call: call}
	for _, option := range options {
		asked = option.applyToInvoke(asked)
	}
	route, err := b.routes.of(msg)
	if err != nil {
		return nil, err
	}
	result, err := b.call(ctx, route, asked.Call, shape, reply)
	if asked.replayed != nil {
		*asked.replayed = result.Replayed
	}
	if err != nil {
		// That this handler had no effect says nothing about the code that called it.
		return nil, errmark.With(err, errmark.Unmarked)
	}
	return result.Reply, nil
}

func (b *Bus) call(ctx context.Context, route *route, call work.Call, shape handler.Shape, reply reflect.Type) (work.Result, error) {
	if route.remote != nil && shape == handler.Unary {
		return route.callRemote(ctx, call, reply, b.options.MaxMessageBytes)
	}
	h, err := route.replier(shape, reply)
	if err != nil {
		return work.Result{}, err
	}
	return b.runner.Run(ctx, h, call)
}

func (r *route) callRemote(ctx context.Context, call work.Call, want reflect.Type, maxBytes int) (work.Result, error) {
	envelope := cmp.Or(call.Envelope, &message.Envelope{Key: call.Key})
	work.Stamp(ctx, envelope, r.name)
	observe.Inject(ctx, envelope)
	if err := encodeBody(call.Message, r, envelope, maxBytes); err != nil {
		return work.Result{}, err
	}
	reply, err := r.remote(ctx, *envelope)
	result := work.Result{Replayed: reply.Replayed}
	if err != nil || want == nil {
		return result, err
	}
	result.Reply, err = codec.New(want, reply.Body, reply.ContentType)
	if err != nil {
		return result, fmt.Errorf("%s succeeded, but its reply is not a %s: %w", r.name, want, err)
	}
	return result, nil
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
