package fingerprint

import (
	"encoding"
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/internal/codec"
)

var (
	timeType          = reflect.TypeFor[time.Time]()
	protoMessageType  = reflect.TypeFor[proto.Message]()
	jsonMarshalerType = reflect.TypeFor[json.Marshaler]()
	textMarshalerType = reflect.TypeFor[encoding.TextMarshaler]()
)

// marshaller returns the encoder of a type that speaks for its own content, or
// nil for a type that is to be taken apart.
func marshaller(t reflect.Type) encodeFunc {
	switch pointer := reflect.PointerTo(t); {
	case t == timeType:
		return encodeTime
	case t == reflect.TypeFor[url.URL]():
		return encodeURL
	case t == reflect.TypeFor[json.Number]():
		return encodeNumber
	case t == reflect.TypeFor[json.RawMessage]():
		return func(e *encoder, v reflect.Value) error { return e.optionalJSON(v.Bytes()) }
	case !marshals(pointer) || mayInheritMarshaller(t):
		return nil
	case pointer.Implements(protoMessageType):
		return encodeMessage
	case pointer.Implements(jsonMarshalerType):
		return encodeJSONMarshaler
	default:
		return encodeTextMarshaler
	}
}

func marshals(t reflect.Type) bool {
	return t.Implements(protoMessageType) || t.Implements(jsonMarshalerType) || t.Implements(textMarshalerType)
}

// mayInheritMarshaller reports whether t's marshaller may be that of an
// embedded field, which knows nothing of the fields beside it.
func mayInheritMarshaller(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		embedded := indirect(f.Type)
		if f.Anonymous && (marshals(embedded) || marshals(reflect.PointerTo(embedded))) {
			// A lone embedded struct is the whole of t, unless it is a pointer, which may be nil.
			return t.NumField() > 1 || f.Type.Kind() != reflect.Struct || mayInheritMarshaller(embedded)
		}
	}
	return false
}

// address returns a pointer to v, or to a copy if v has no address.
func address(v reflect.Value) any {
	if v.CanAddr() {
		return v.Addr().Interface()
	}
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer.Interface()
}

func encodeTime(e *encoder, v reflect.Value) error {
	instant, _ := reflect.TypeAssert[time.Time](v)
	e.scratch = instant.UTC().AppendFormat(e.scratch[:0], time.RFC3339Nano)
	e.buf = appendSized(e.buf, tagString, e.scratch)
	return nil
}

func encodeURL(e *encoder, v reflect.Value) error {
	e.buf = appendSized(e.buf, tagString, address(v).(*url.URL).String())
	return nil
}

func encodeNumber(e *encoder, v reflect.Value) error {
	if rounded, decoded := codec.Rounded(json.Number(v.String())); decoded {
		e.float(rounded, 64)
		return nil
	}
	return e.optionalJSON([]byte(v.String()))
}

func (e *encoder) optionalJSON(text []byte) error {
	if len(text) == 0 {
		e.tag(tagNull)
		return nil
	}
	return e.json(text)
}

func encodeJSONMarshaler(e *encoder, v reflect.Value) error {
	text, err := address(v).(json.Marshaler).MarshalJSON()
	if err == nil {
		err = e.json(text)
	}
	if err != nil {
		return fmt.Errorf("marshal %v: %w", v.Type(), err)
	}
	return nil
}

func encodeTextMarshaler(e *encoder, v reflect.Value) error {
	text, err := address(v).(encoding.TextMarshaler).MarshalText()
	if err != nil {
		return fmt.Errorf("marshal %v: %w", v.Type(), err)
	}
	e.buf = appendSized(e.buf, tagString, text)
	return nil
}
