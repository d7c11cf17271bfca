package gulogrpc

import (
	"context"
	"errors"
	"io"
	"reflect"
	"regexp"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

var fullMethodName = regexp.MustCompile(`^/[A-Za-z_][\w.]*/[A-Za-z_]\w*$`)

// CodeFirst forwards RPCs that are declared in Go, with no .proto file. Their
// messages travel as JSON, under the content type application/grpc+gulo-json.
// Several calls may add to one service.
func CodeFirst(rpcs ...RPC) Service {
	var s Service
	for _, rpc := range rpcs {
		switch declared := rpc.declare(); {
		case !fullMethodName.MatchString(declared.name):
			s.report(declared.name, `an RPC's name has the form "/package.Service/Method"`)
		case isProtobuf(declared.request.Elem()) || isProtobuf(declared.response.Elem()):
			s.report(declared.name, "a code-first RPC carries JSON, but this one has a protobuf message: serve it with gulogrpc.ProtoFirst")
		default:
			s.forwards = append(s.forwards, declared)
		}
	}
	return s
}

// RPC is a [Unary], [ServerStream], [ClientStream] or [BidiStream]. Each is a
// full method name with the types of its messages, and is also its own client:
//
//	const Place gulogrpc.Unary[PlaceOrder, Order] = "/shop.Orders/Place"
type RPC interface{ declare() forwarding }

// Unary is an RPC to the handlers.Request of M. If R is struct{}, a handlers.Command fits too.
type Unary[M message.Message, R any] string

// ServerStream is an RPC to the handlers.ServerStream of M.
type ServerStream[M message.Message, R any] string

// ClientStream is an RPC to the handlers.ClientStream of M.
type ClientStream[M message.Message, R any] string

// BidiStream is an RPC to the handlers.BidiStream of M.
type BidiStream[M message.Message, R any] string

// Call makes the call, and returns the handler's reply.
func (rpc Unary[M, R]) Call(ctx context.Context, conn grpc.ClientConnInterface, msg M, options ...grpc.CallOption) (R, error) {
	var reply R
	err := conn.Invoke(ctx, string(rpc), &msg, &reply, withJSON(options)...)
	return reply, err
}

// Call sends msg, and returns the stream of replies. Read it to its end, or cancel ctx.
func (rpc ServerStream[M, R]) Call(ctx context.Context, conn grpc.ClientConnInterface, msg M, options ...grpc.CallOption) (grpc.ServerStreamingClient[R], error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, string(rpc), withJSON(options)...)
	if err != nil {
		return nil, err
	}
	// EOF means that the server has answered already, and Recv will say how.
	err = stream.SendMsg(&msg)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &grpc.GenericClientStream[M, R]{ClientStream: stream}, stream.CloseSend()
}

// Call opens the stream. End it with CloseAndRecv, or cancel ctx.
func (rpc ClientStream[M, R]) Call(ctx context.Context, conn grpc.ClientConnInterface, options ...grpc.CallOption) (grpc.ClientStreamingClient[M, R], error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, string(rpc), withJSON(options)...)
	if err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[M, R]{ClientStream: stream}, nil
}

// Call opens the stream. Read it to its end, or cancel ctx.
func (rpc BidiStream[M, R]) Call(ctx context.Context, conn grpc.ClientConnInterface, options ...grpc.CallOption) (grpc.BidiStreamingClient[M, R], error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, string(rpc), withJSON(options)...)
	if err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[M, R]{ClientStream: stream}, nil
}

func (rpc Unary[M, R]) declare() forwarding { return declare[M, R](string(rpc), handler.Unary) }

func (rpc ServerStream[M, R]) declare() forwarding {
	return declare[M, R](string(rpc), handler.ServerStream)
}

func (rpc ClientStream[M, R]) declare() forwarding {
	return declare[M, R](string(rpc), handler.ClientStream)
}

func (rpc BidiStream[M, R]) declare() forwarding {
	return declare[M, R](string(rpc), handler.BidiStream)
}

func declare[M message.Message, R any](name string, shape handler.Shape) forwarding {
	return forwarding{
		json:      true,
		signature: signature{name: name, shape: shape, request: reflect.TypeFor[*M](), response: reflect.TypeFor[*R]()},
		conversion: conversion{
			message:   reflect.TypeFor[M](),
			reply:     replyType[R](),
			toMessage: func(_ context.Context, request any) (message.Message, error) { return *request.(*M), nil },
			toResponse: func(reply any) any {
				typed, _ := reply.(R)
				return &typed
			},
		},
	}
}

func isProtobuf(t reflect.Type) bool {
	protobuf := reflect.TypeFor[proto.Message]()
	return t.Implements(protobuf) || reflect.PointerTo(t).Implements(protobuf)
}

func withJSON(options []grpc.CallOption) []grpc.CallOption {
	return append([]grpc.CallOption{grpc.CallContentSubtype(jsonSubtype)}, options...)
}
