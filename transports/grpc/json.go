package gulogrpc

import (
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/grpc/encoding"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/message"
)

// jsonSubtype is not plain "json", since codecs are global and the program may have its own.
const jsonSubtype = "gulo-json"

func init() { encoding.RegisterCodec(jsonCodec{}) }

// jsonRequest keeps a decoding error from gRPC, which would answer it as Internal.
type jsonRequest struct {
	into      any
	malformed error
}

type jsonCodec struct{}

func (jsonCodec) Name() string { return jsonSubtype }

// Marshal recovers, since gRPC encodes a response after the RPC has returned, where a panic would end the process.
func (jsonCodec) Marshal(value any) (_ []byte, err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("the JSON marshaller of %T panicked", value)
		}
	}()
	return json.Marshal(value)
}

func (jsonCodec) Unmarshal(body []byte, into any) error {
	request, ok := into.(*jsonRequest)
	if !ok {
		return codec.DecodeJSON(body, into)
	}
	err := codec.DecodeJSON(body, request.into)
	if err == nil {
		return nil
	}
	malformed := message.Errorf(message.InvalidArgument, "the request cannot be read as JSON: %w", err)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		malformed.Text = "the request's field " + mismatch.Field + " cannot take a JSON " + mismatch.Value
		malformed.Violations = []message.Violation{{Field: mismatch.Field, Text: "cannot take a JSON " + mismatch.Value}}
	}
	request.malformed = malformed
	return nil
}
