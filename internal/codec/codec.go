// Package codec turns messages and replies into bytes and back.
package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"mime"
	"reflect"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// The content types that Gulo writes.
const (
	JSON     = "application/json"
	Protobuf = "application/protobuf"
)

var protoMessage = reflect.TypeFor[proto.Message]()

// ContentType returns the content type in which Encode writes values of type t.
func ContentType(t reflect.Type) string {
	if t != nil && t.Implements(protoMessage) {
		return Protobuf
	}
	return JSON
}

// Encode writes a protobuf message in its binary form, and anything else as JSON.
func Encode(value any) (body []byte, contentType string, err error) {
	if message, ok := value.(proto.Message); ok {
		body, err = proto.Marshal(message)
		return body, Protobuf, err
	}
	body, err = json.Marshal(value)
	return body, JSON, err
}

// Decode reads body into the value that into points to.
func Decode(body []byte, contentType string, into any) error {
	if contentType == "" {
		contentType = JSON
	}
	if contentType != JSON && contentType != Protobuf {
		parsed, _, err := mime.ParseMediaType(contentType)
		if err != nil {
			return fmt.Errorf("content type %q: %w", contentType, err)
		}
		contentType = parsed
	}
	message, isProto := into.(proto.Message)
	isJSON := contentType == JSON || strings.HasSuffix(contentType, "+json")
	switch {
	case isJSON && isProto:
		return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(bytes.TrimPrefix(body, byteOrderMark), message)
	case isJSON:
		return DecodeJSON(body, into)
	case isProto && (contentType == Protobuf || contentType == "application/x-protobuf"):
		return proto.Unmarshal(body, message)
	default:
		return fmt.Errorf("content type %q cannot be read as %T", contentType, into)
	}
}

// New decodes body as a new value of type t. If t is a pointer, the result is never nil.
func New(t reflect.Type, body []byte, contentType string) (any, error) {
	if t.Kind() == reflect.Pointer {
		value := reflect.New(t.Elem()).Interface()
		return value, Decode(body, contentType, value)
	}
	value := reflect.New(t)
	err := Decode(body, contentType, value.Interface())
	return value.Elem().Interface(), err
}
