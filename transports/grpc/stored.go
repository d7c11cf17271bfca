package gulogrpc

import (
	"encoding/json"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
)

// A stored reply is one of these bytes, and then the response as it goes on the
// wire. It is stored data: what one build writes, the next must read.
const (
	storedProtobuf = 'p'
	storedJSON     = 'j'
)

// encodeStored returns nil beside an error, even if a marshaller of the user's panics.
func encodeStored(response any) (stored []byte, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
		if err != nil {
			stored = nil
		}
	}()
	if response, ok := response.(proto.Message); ok {
		stored = append(make([]byte, 0, 1+proto.Size(response)), storedProtobuf)
		return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(stored, response)
	}
	body, err := json.Marshal(response)
	return append([]byte{storedJSON}, body...), err
}

// decodeStored returns a response of the pointer type t.
func decodeStored(stored []byte, t reflect.Type) (any, error) {
	response := newOf(t)
	asProto, isProto := response.(proto.Message)
	switch {
	case len(stored) > 0 && stored[0] == storedProtobuf && isProto:
		return response, proto.Unmarshal(stored[1:], asProto)
	case len(stored) > 0 && stored[0] == storedJSON && !isProto:
		return response, json.Unmarshal(stored[1:], response)
	default:
		return nil, fmt.Errorf("it is not in the format of a %s", t)
	}
}

func newOf(pointer reflect.Type) any { return reflect.New(pointer.Elem()).Interface() }
