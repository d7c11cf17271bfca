package gulogrpc

import (
	"context"
	"errors"
	"io"
	"reflect"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// methodKey finds the *method in a hand-written RPC's context.
type methodKey struct{}

// Forward runs the handler of msg for a hand-written RPC, and states that this
// is all of the RPC's work. A transactional handler then completes the RPC's
// claim in its own commit, with toResponse's result as the reply, so the RPC
// must return that result and do nothing more. With bus.Invoke the claim
// completes apart, after the RPC returns.
//
// The call's key goes on to the handler's own policy. If R is struct{}, a Command fits too.
// Return its error as it is: the client gets the code and text, and the cause is logged.
func Forward[R, Response any](ctx context.Context, b *bus.Bus, msg message.Message, toResponse func(R) Response) (response Response, err error) {
	m, found := ctx.Value(methodKey{}).(*method)
	if found {
		return forwardFrom(ctx, m, b, msg, toResponse)
	}
	// The RPC has no policy and is on the user's own server, so nothing around it will log or word its error.
	name, _ := grpc.Method(ctx)
	m = newMethod(signature{name: name}, &InterceptorOptions{}, port.Of(b).Observer(), "")
	err = m.edge.Serve(ctx, requestOf(ctx), nil, func(ctx context.Context) (err error) {
		response, err = forwardFrom(ctx, m, b, msg, toResponse)
		return err
	})
	if err != nil {
		return response, answered{err, status.Convert(m.answer(ctx, err))}
	}
	return response, nil
}

func forwardFrom[R, Response any](ctx context.Context, m *method, b *bus.Bus, msg message.Message, toResponse func(R) Response) (response Response, err error) {
	p := port.Of(b)
	if !p.Ready() && len(b.Manifest().Operations) == 0 {
		return response, refusal.NotRunning()
	}
	target, err := p.Target(reflect.TypeOf(msg), replyType[R](), handler.Unary)
	if err != nil {
		return response, err
	}
	// The RPC's own edge has taken the claim, and will map and log the error that the RPC returns.
	inner := forward.Edge{Name: m.name, Log: m.edge.Log, Claimed: true, Target: target, HandlerHeader: handlerHeader(target.Rules(), m.header)}
	if inner.Replays() && !m.options.Anonymous && !forward.HasCaller(ctx) {
		return response, dedup.Release(forward.ErrNoCaller)
	}
	outcome, err := inner.Forward(ctx, forward.Request{
		Key:     func(header string) (string, error) { return keyIn(ctx, header) },
		Message: func(context.Context) (message.Message, error) { return msg, nil },
		Respond: func(reply any) ([]byte, error) {
			typed, _ := reply.(R)
			response = toResponse(typed)
			return m.stored(ctx, response), nil
		},
	})
	if !outcome.Succeeded {
		var none Response
		return none, err
	}
	if outcome.Replayed {
		markReplayed(ctx)
	}
	return response, dedup.Keep(err)
}

// describe cannot promise a seal, which only the RPC's body can ask for.
func (m *method) describe() manifest.Operation {
	return port.Describe(manifest.KindGRPC, m.name, m.rules(), false)
}

// wrapUnary puts the method between the server's interceptors and a generated handler's implementation.
func (m *method) wrapUnary(generated grpc.MethodHandler) grpc.MethodHandler {
	return func(server any, ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (any, error) {
		return generated(server, ctx, decode, func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if outer == nil {
				return m.interceptUnary(ctx, request, handle)
			}
			return outer(ctx, request, info, func(ctx context.Context, request any) (any, error) {
				return m.interceptUnary(ctx, request, handle)
			})
		})
	}
}

func (m *method) interceptUnary(ctx context.Context, request any, handle grpc.UnaryHandler) (response any, err error) {
	err = m.serve(context.WithValue(ctx, methodKey{}, m), func(ctx context.Context) error {
		replayed, err := m.edge.Run(ctx, m.bound(ctx, request, &response), func(ctx context.Context) (_ []byte, err error) {
			response, err = handle(ctx, request)
			if err != nil {
				return nil, err
			}
			return m.stored(ctx, response), nil
		})
		if replayed {
			markReplayed(ctx)
		}
		return err
	})
	return response, err
}

func (m *method) interceptStream(server any, stream grpc.ServerStream, handle grpc.StreamHandler) error {
	return m.serve(context.WithValue(stream.Context(), methodKey{}, m), func(ctx context.Context) error {
		watched := &watchedStream{ServerStream: stream, holdsResponse: !m.sendsStream()}
		_, err := m.edge.Run(ctx, m.bound(ctx, nil, nil), func(ctx context.Context) ([]byte, error) {
			watched.ctx = ctx
			err := handle(server, watched)
			if err != nil {
				return nil, err
			}
			return nil, watched.failure()
		})
		if err != nil || watched.response == nil {
			return err
		}
		return stream.SendMsg(watched.response)
	})
}

// watchedStream gives a hand-written RPC its claim's context, and notices a
// stream that broke even if the RPC does not.
type watchedStream struct {
	grpc.ServerStream
	ctx context.Context
	// holdsResponse keeps a single response back until the claim is complete, as in a unary call.
	holdsResponse bool

	mu       sync.Mutex
	response any
	drained  bool
	broken   error
}

func (s *watchedStream) Context() context.Context { return s.ctx }

func (s *watchedStream) RecvMsg(into any) error {
	return s.note(s.ServerStream.RecvMsg(into))
}

func (s *watchedStream) SendMsg(response any) error {
	if !s.holdsResponse {
		return s.note(s.ServerStream.SendMsg(response))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.response = response
	return nil
}

func (s *watchedStream) note(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, io.EOF) {
		s.drained = true
	} else if s.broken == nil {
		s.broken = err
	}
	return err
}

// failure says why a stream whose RPC returned nil has failed all the same. One
// that read everything and gave its response is done, whether or not its caller waited.
func (s *watchedStream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil || (s.drained && s.response != nil) {
		return s.broken
	}
	return s.ctx.Err()
}
