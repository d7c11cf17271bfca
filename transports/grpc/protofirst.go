package gulogrpc

import (
	"context"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// ProtoFirst forwards every RPC of a generated service to the bus, as in
// ProtoFirst(&ordersv1.OrderService_ServiceDesc). Unless a mapping says
// otherwise, an RPC goes to the handler of its shape whose message is the
// request and whose reply is the response. A response with no fields, such as
// google.protobuf.Empty, fits any handler. An RPC with no handler fails start-up.
func ProtoFirst(generated *grpc.ServiceDesc, mappings ...Mapping) Service {
	s := Service{generated: generated}
	unused := map[string]Mapping{}
	for _, mapping := range mappings {
		if _, twice := unused[mapping.name]; twice {
			s.report(mapping.name, "it has two mappings: keep one")
		}
		unused[mapping.name] = mapping
	}
	add := func(name string, shape handler.Shape) {
		rpc := describe(generated.ServiceName, name, shape)
		mapping, mapped := unused[rpc.name]
		delete(unused, rpc.name)
		switch {
		case mapping.omit:
		case rpc.request == nil:
			s.report(rpc.name, "no generated protobuf code describes it: serve it with gulogrpc.HandWritten")
		case !mapped:
			s.forwards = append(s.forwards, forwarding{signature: rpc, conversion: identity(rpc)})
		case mapping.request != rpc.request || mapping.response != rpc.response:
			s.report(rpc.name, "it takes %s and returns %s, but its mapping takes %s and returns %s",
				rpc.request, rpc.response, mapping.request, mapping.response)
		default:
			s.forwards = append(s.forwards, forwarding{signature: rpc, conversion: mapping.conversion})
		}
	}
	for _, desc := range generated.Methods {
		add(desc.MethodName, handler.Unary)
	}
	for _, desc := range generated.Streams {
		add(desc.StreamName, shapeOf(desc.ClientStreams, desc.ServerStreams))
	}
	for name := range unused {
		s.report(name, "it has a mapping, but %s has no such RPC: use the generated FullMethodName constant", generated.ServiceName)
	}
	return s
}

// Mapping says how one RPC of a [ProtoFirst] service reaches its handler.
type Mapping struct {
	name              string
	request, response reflect.Type
	conversion        conversion
	omit              bool
}

// Map forwards an RPC of any shape to the handler of M that replies with R. In
// a stream, each message is mapped. An error without a code from toMessage is
// answered as InvalidArgument, with its text. If R is struct{} any handler of M
// fits, such as a Command.
func Map[Request, Response proto.Message, M message.Message, R any](
	fullMethod string, toMessage func(context.Context, Request) (M, error), toResponse func(R) Response,
) Mapping {
	return Mapping{
		name: fullMethod, request: reflect.TypeFor[Request](), response: reflect.TypeFor[Response](),
		conversion: conversion{
			message: reflect.TypeFor[M](),
			reply:   replyType[R](),
			toMessage: func(ctx context.Context, request any) (message.Message, error) {
				msg, err := toMessage(ctx, request.(Request))
				if err != nil && !hasCode(err) {
					err = message.Errorf(message.InvalidArgument, "%w", err)
				}
				return msg, err
			},
			toResponse: func(reply any) any {
				typed, _ := reply.(R)
				return toResponse(typed)
			},
		},
	}
}

// Omit leaves an RPC out, so that it needs no handler. Its callers get Unimplemented.
func Omit(fullMethod string) Mapping { return Mapping{name: fullMethod, omit: true} }

// replyType is nil for struct{}, which asks nothing of a handler.
func replyType[R any]() reflect.Type {
	if t := reflect.TypeFor[R](); t != reflect.TypeFor[struct{}]() {
		return t
	}
	return nil
}

func identity(rpc signature) conversion {
	c := conversion{message: rpc.request, reply: rpc.response, toMessage: sameMessage, toResponse: func(reply any) any { return reply }}
	if newOf(rpc.response).(proto.Message).ProtoReflect().Descriptor().Fields().Len() == 0 {
		c.reply, c.toResponse = nil, func(any) any { return newOf(rpc.response) }
	}
	return c
}

func sameMessage(_ context.Context, request any) (message.Message, error) { return request, nil }

// describe finds an RPC's message types among the program's generated code, if they are there.
func describe(service, name string, shape handler.Shape) signature {
	rpc := signature{name: "/" + service + "/" + name, shape: shape}
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + name))
	descriptor, ok := found.(protoreflect.MethodDescriptor)
	if !ok {
		return rpc
	}
	request, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.Input().FullName())
	response, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.Output().FullName())
	if request != nil && response != nil {
		rpc.request, rpc.response = reflect.TypeOf(request.Zero().Interface()), reflect.TypeOf(response.Zero().Interface())
	}
	return rpc
}
