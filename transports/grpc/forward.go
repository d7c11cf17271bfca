package gulogrpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"reflect"
	"strings"

	"google.golang.org/grpc"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// conversion leads from an RPC's request to a handler's message, and from its reply to the RPC's response.
type conversion struct {
	// reply is nil if any handler will do, since the response says nothing.
	message, reply reflect.Type
	toMessage      func(ctx context.Context, request any) (message.Message, error)
	toResponse     func(reply any) any
}

// forwarding declares an RPC that a handler serves.
type forwarding struct {
	signature
	conversion
	// json says that the RPC is code-first.
	json bool
}

// forwardedRPC is an RPC bound to its handler.
type forwardedRPC struct {
	*method
	conversion
	json bool
}

func (c *checker) forward(declared forwarding, b port.Bus) (*forwardedRPC, manifest.Operation) {
	f := &forwardedRPC{method: c.method(declared.signature), conversion: declared.conversion, json: declared.json}
	target, err := b.Target(f.message, f.reply, f.shape)
	if err != nil {
		c.report(f.name, err)
		return f, manifest.Operation{}
	}
	header := handlerHeader(target.Rules(), f.header)
	if header != "" {
		c.report(f.name, checkHeader(header))
	}
	f.edge.Target, f.edge.HandlerHeader = target, header
	if f.edge.Replays() {
		c.requireCaller(f.method)
	}
	return f, target.Describe(manifest.KindGRPC, f.name, f.rules(), header)
}

func handlerHeader(rules dedup.Rules, rpcHeader string) string {
	return strings.ToLower(forward.HandlerHeader(rules, rpcHeader))
}

// rules is the RPC's own policy, as the manifest shows it.
func (m *method) rules() dedup.Rules {
	rules := m.edge.Guard.Rules()
	rules.Header = m.header
	return rules
}

func (f *forwardedRPC) handleUnary(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // grpc.MethodHandler sets the order
	request, malformed, err := f.read(ctx, decode)
	if err != nil {
		return nil, err
	}
	handle := func(ctx context.Context, request any) (response any, err error) {
		err = f.serve(ctx, func(ctx context.Context) (err error) {
			if malformed != nil {
				return malformed
			}
			response, err = f.call(ctx, request, nil)
			return err
		})
		return response, err
	}
	if intercept == nil {
		return handle(ctx, request)
	}
	return intercept(ctx, request, &grpc.UnaryServerInfo{Server: server, FullMethod: f.name}, handle)
}

func (f *forwardedRPC) handleStream(_ any, stream grpc.ServerStream) error {
	return f.serve(stream.Context(), func(ctx context.Context) (err error) {
		var request any
		if !f.shape.ReceivesStream() {
			// The handler authorizes its one message before the claim, as in a unary call.
			request, err = f.next(ctx, stream.RecvMsg)
			if err != nil {
				return err
			}
		}
		response, err := f.call(ctx, request, stream)
		if err != nil || f.sendsStream() {
			return err
		}
		return stream.SendMsg(response)
	})
}

// call forwards the request. It returns the single response, if the shape has one.
func (f *forwardedRPC) call(ctx context.Context, request any, stream grpc.ServerStream) (response any, err error) {
	bound := f.bound(ctx, request, &response)
	if !f.shape.ReceivesStream() {
		bound.Message = func(ctx context.Context) (message.Message, error) { return f.toMessage(ctx, request) }
	}
	if stream != nil {
		bound.Stream = func(ctx context.Context) *handler.Stream { return f.open(ctx, stream) }
	}
	if !f.sendsStream() {
		bound.Respond = func(reply any) ([]byte, error) {
			response = f.toResponse(reply)
			return f.stored(ctx, response), nil
		}
	}
	outcome, err := f.edge.Forward(ctx, bound)
	if err != nil {
		return nil, err
	}
	if outcome.Replayed {
		markReplayed(ctx)
	}
	return response, nil
}

// open gives a handler the ends of a stream. Each blocks on the wire, which is
// the back-pressure. Each recovers, since the handler may use it from a goroutine of its own.
func (f *forwardedRPC) open(ctx context.Context, stream grpc.ServerStream) *handler.Stream {
	receive := func() (msg message.Message, ended bool, err error) {
		defer f.edge.Recover(ctx, &err)
		request, err := f.next(ctx, stream.RecvMsg)
		if err != nil {
			return nil, errors.Is(err, io.EOF) && !hasCode(err), err
		}
		msg, err = f.toMessage(ctx, request)
		return msg, false, err
	}
	return &handler.Stream{
		Send: func(reply any) (err error) {
			defer f.edge.Recover(ctx, &err)
			return stream.SendMsg(f.toResponse(reply))
		},
		Receive: func(yield func(any, error) bool) {
			for {
				msg, ended, err := receive()
				if ended || !yield(msg, err) || err != nil {
					return
				}
			}
		},
	}
}

// read takes one request from the wire. JSON that does not fit is set apart
// from the wire's own errors, so that it can be answered after authentication.
func (f *forwardedRPC) read(ctx context.Context, receive func(any) error) (request any, malformed, err error) {
	defer f.edge.Recover(ctx, &malformed) // in a message's own unmarshaller
	request = newOf(f.request)
	if !f.json {
		return request, nil, receive(request)
	}
	body := &jsonRequest{into: request}
	err = receive(body)
	if err != nil {
		return nil, nil, err
	}
	return request, body.malformed, nil
}

func (f *forwardedRPC) next(ctx context.Context, receive func(any) error) (any, error) {
	request, malformed, err := f.read(ctx, receive)
	return request, cmp.Or(err, malformed)
}
