package gulohttp

import (
	"context"
	"encoding/json"
	"reflect"

	"github.com/danielgtaylor/huma/v2"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/message"
)

// input is the way from a request, through the struct that Huma binds, to a message.
type input struct {
	bound, message reflect.Type
	// register gives Huma the operation, which then calls handle with a pointer to each bound struct.
	register  func(api huma.API, op huma.Operation, handle func(ctx context.Context, bound any))
	toMessage func(ctx context.Context, bound any) (message.Message, error)
	// protobuf says that the body is a protobuf message's JSON form.
	protobuf bool
	// acceptUnknown lets a JSON body have members that the message lacks. They are dropped.
	acceptUnknown bool
}

// acceptingUnknownMembers returns in with acceptUnknown set. Call it after every option, since Bind replaces the input.
func (in input) acceptingUnknownMembers() input {
	in.acceptUnknown = true
	if in.protobuf {
		in.toMessage = protobufReader(in.message, protojson.UnmarshalOptions{DiscardUnknown: true})
	}
	return in
}

func inputOf[In any, M message.Message](toMessage func(context.Context, *In) (M, error)) input {
	return input{
		bound: reflect.TypeFor[In](), message: reflect.TypeFor[M](),
		register: func(api huma.API, op huma.Operation, handle func(context.Context, any)) {
			huma.Register(api, op, func(ctx context.Context, in *In) (*struct{}, error) {
				handle(ctx, in)
				return nil, nil
			})
		},
		toMessage: func(ctx context.Context, bound any) (message.Message, error) { return toMessage(ctx, bound.(*In)) },
	}
}

func parameterInput[M message.Message]() input {
	return inputOf(func(_ context.Context, msg *M) (M, error) { return *msg, nil })
}

func bodyInput[M message.Message]() input {
	if t := reflect.TypeFor[M](); isProtobuf(t) {
		in := inputOf[protobufBody, M](nil)
		in.protobuf, in.toMessage = true, protobufReader(t, protojson.UnmarshalOptions{})
		return in
	}
	type request struct {
		Body M `required:"true"`
	}
	return inputOf(func(_ context.Context, in *request) (M, error) { return in.Body, nil })
}

type protobufBody struct {
	RawBody []byte `contentType:"application/json"`
}

func protobufReader(t reflect.Type, options protojson.UnmarshalOptions) func(context.Context, any) (message.Message, error) {
	return func(_ context.Context, bound any) (message.Message, error) {
		msg := reflect.New(t.Elem()).Interface()
		err := options.Unmarshal(bound.(*protobufBody).RawBody, msg.(proto.Message))
		if err != nil {
			return nil, message.Errorf(message.InvalidArgument, "the body is not valid: %w", err)
		}
		return msg.(message.Message), nil
	}
}

func isProtobuf(t reflect.Type) bool { return codec.ContentType(t) == codec.Protobuf }

// bodyKind is what an input struct takes from the request's body.
type bodyKind uint8

const (
	noBody bodyKind = iota
	jsonBody
	formBody
	rawBody
)

func (in input) bodyKind() bodyKind {
	raw, hasRaw := in.bound.FieldByName("RawBody")
	switch _, hasBody := in.bound.FieldByName("Body"); {
	case hasBody || in.protobuf:
		return jsonBody
	case !hasRaw:
		return noBody
	case raw.Type.Kind() == reflect.Struct:
		return formBody
	default:
		return rawBody
	}
}

func encodeJSON(reply any) ([]byte, error) {
	if reply, ok := reply.(proto.Message); ok {
		return protojson.Marshal(reply)
	}
	return json.Marshal(reply)
}
