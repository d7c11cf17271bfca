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
		type protobufBody struct {
			RawBody []byte `contentType:"application/json"`
		}
		in := inputOf(func(_ context.Context, in *protobufBody) (M, error) {
			msg := reflect.New(t.Elem()).Interface()
			if err := protojson.Unmarshal(in.RawBody, msg.(proto.Message)); err != nil {
				return msg.(M), message.Errorf(message.InvalidArgument, "the body is not valid: %w", err)
			}
			return msg.(M), nil
		})
		in.protobuf = true
		return in
	}
	type request struct {
		Body M `required:"true"`
	}
	return inputOf(func(_ context.Context, in *request) (M, error) { return in.Body, nil })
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
