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

// forward is an RPC bound to its handler.
type forward struct {
	*method
	conversion
	json   bool
	target port.Target
	// handlerHeader carries the key of the handler's policy, and is empty if that needs none.
	handlerHeader string
}

func (c *checker) forward(declared forwarding, b port.Bus) (*forward, manifest.Operation) {
	f := &forward{method: c.method(declared.signature), conversion: declared.conversion, json: declared.json}
	var err error
	if f.target, err = b.Target(f.message, f.reply, f.shape); err != nil {
		c.report(f.name, err)
		return f, manifest.Operation{}
	}
	rules := f.target.Rules()
	if f.handlerHeader = handlerHeader(rules, f.header); f.handlerHeader != "" {
		c.report(f.name, checkHeader(f.handlerHeader))
	}
	if rules.Kind == dedup.KindIdempotent {
		c.requireCaller(f.method)
	}
	return f, f.target.Describe(manifest.KindGRPC, f.name, f.rules(), f.handlerHeader)
}

func handlerHeader(rules dedup.Rules, rpcHeader string) string {
	if rules.Kind == dedup.KindOff || rules.KeyFromMessage {
		return ""
	}
	return strings.ToLower(cmp.Or(rules.Header, rpcHeader))
}

// rules is the RPC's own policy, as the manifest shows it.
func (m *method) rules() dedup.Rules {
	rules := m.guard.Rules()
	rules.Header = m.header
	return rules
}

func (f *forward) handleUnary(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // grpc.MethodHandler sets the order
	request, malformed, err := f.read(decode)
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

func (f *forward) handleStream(_ any, stream grpc.ServerStream) error {
	return f.serve(stream.Context(), func(ctx context.Context) (err error) {
		var request any
		if !f.shape.ReceivesStream() {
			// The handler authorizes its one message before the claim, as in a unary call.
			if request, err = f.next(stream.RecvMsg); err != nil {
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

// call admits the request, claims its key and runs the handler. It returns the single response, if the shape has one.
func (f *forward) call(ctx context.Context, request any, stream grpc.ServerStream) (any, error) {
	call := port.Call{Admitted: true}
	var err error
	if !f.shape.ReceivesStream() {
		if call.Message, err = f.toMessage(ctx, request); err != nil {
			return nil, err
		}
		if err = f.target.Admit(ctx, call.Message); err != nil {
			return nil, err
		}
	}
	if f.handlerHeader != "" {
		if call.Key, err = keyIn(ctx, f.handlerHeader); err != nil {
			return nil, err
		}
	}

	out := &outcome{ctx: ctx, method: f.method, toResponse: f.toResponse}
	if f.guard != nil {
		call.Edge = out.seal()
	}
	replay, err := f.claim(ctx, request, func(ctx context.Context) ([]byte, error) {
		if stream != nil {
			call.Stream = f.open(ctx, stream)
		}
		reply, err := f.target.Invoke(ctx, call)
		if err != nil || f.sendsStream() {
			return nil, err
		}
		if reply.Replayed {
			markReplayed(ctx)
		}
		return out.encode(reply.Value), nil
	})
	if err != nil || replay != nil {
		return replay, err
	}
	return out.response, out.err
}

// open gives a handler the ends of a stream. Each blocks on the wire, which is the back-pressure.
func (f *forward) open(ctx context.Context, stream grpc.ServerStream) *handler.Stream {
	return &handler.Stream{
		Send: func(reply any) error { return stream.SendMsg(f.toResponse(reply)) },
		Receive: func(yield func(any, error) bool) {
			for {
				msg, err := f.next(stream.RecvMsg)
				if errors.Is(err, io.EOF) && !hasCode(err) {
					return
				}
				if err == nil {
					msg, err = f.toMessage(ctx, msg)
				}
				if !yield(msg, err) || err != nil {
					return
				}
			}
		},
	}
}

// read takes one request from the wire. JSON that does not fit is set apart
// from the wire's own errors, so that it can be answered after authentication.
func (f *forward) read(receive func(any) error) (request any, malformed, err error) {
	request = newOf(f.request)
	if !f.json {
		return request, nil, receive(request)
	}
	body := &jsonRequest{into: request}
	if err = receive(body); err != nil {
		return nil, nil, err
	}
	return request, body.malformed, nil
}

func (f *forward) next(receive func(any) error) (any, error) {
	request, malformed, err := f.read(receive)
	return request, cmp.Or(err, malformed)
}

// outcome turns a handler's reply into the response once, whether the seal asks first or not.
type outcome struct {
	ctx        context.Context
	method     *method
	toResponse func(reply any) any

	done     bool
	response any
	stored   []byte
	// err is for the caller alone. The handler has succeeded, so its claim completes.
	err error
}

func (o *outcome) seal() *port.EdgeClaim {
	return &port.EdgeClaim{Operation: o.method.name, Encode: func(reply any) ([]byte, error) {
		if o.method.fingerprint == nil {
			return nil, nil
		}
		return o.encode(reply), nil
	}}
}

// encode returns what the RPC's claim keeps.
func (o *outcome) encode(reply any) []byte {
	if o.done {
		return o.stored
	}
	o.done = true
	defer func() {
		if value := recover(); value != nil {
			o.err = o.method.panicked(o.ctx, value)
		}
	}()
	o.response = o.toResponse(reply)
	o.stored = o.method.stored(o.ctx, o.response)
	return o.stored
}
