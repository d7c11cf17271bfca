package codec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
)

// Losses returns one sentence for each field of the message type t that does not
// come out of a queue as it went in. It returns nil if all of t travels whole.
//
// A type with its own methods to encode and decode is trusted. So is a field
// tagged json:"-", which is how a program says that it means to leave one behind.
func Losses(t reflect.Type) []string {
	if t == nil || ContentType(t) == Protobuf {
		return nil
	}
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	finder := lossFinder{enclosing: map[reflect.Type]bool{}}
	finder.inspect(t, "")
	return finder.losses
}

type lossFinder struct {
	// enclosing holds the types on the way to the current one, which may be recursive.
	enclosing map[reflect.Type]bool
	losses    []string
}

func (l *lossFinder) report(path, format string, args ...any) {
	subject := "the message"
	if path != "" {
		subject = "field " + path[1:]
	}
	l.losses = append(l.losses, subject+" "+fmt.Sprintf(format, args...))
}

// inspect looks at a value of type t at path, which is empty or like ".Order.Lines".
func (l *lossFinder) inspect(t reflect.Type, path string) {
	if l.enclosing[t] {
		return
	}
	l.enclosing[t] = true
	defer delete(l.enclosing, t)

	switch kind := t.Kind(); {
	case t == reflect.TypeFor[json.RawMessage]():
		l.report(path, "holds a json.RawMessage, which loses its white space and has <, > and & escaped: use []byte where the exact bytes matter")
	case encodesItself(t) && !DecodesItself(t):
		l.report(path, "holds a %v, which has a method to encode it but none to decode it, so it may not arrive as it was sent: add UnmarshalJSON or UnmarshalText", t)
	case encodesItself(t):
		l.inspectBesideEmbeddedEncoder(t, path)
	case kind == reflect.Interface && t.NumMethod() == 0:
		l.report(path, "holds an interface, so its Go type is lost: a struct arrives as a map, and an int as a float64")
	case kind == reflect.Interface:
		l.report(path, "holds the interface %v, so a message that sets it cannot be decoded: use a concrete type", t)
	case kind == reflect.Map && !isJSONKey(t.Key()):
		l.report(path, "holds a map with %v keys, which JSON cannot carry: use strings or integers", t.Key())
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		l.inspect(t.Elem(), path)
	case kind == reflect.Struct:
		l.inspectFields(t, path)
	case kind == reflect.Chan, kind == reflect.Func, kind == reflect.Complex64, kind == reflect.Complex128, kind == reflect.UnsafePointer:
		l.report(path, "holds a %v, which JSON cannot carry, so the message cannot be sent", t)
	}
}

func (l *lossFinder) inspectFields(t reflect.Type, path string) {
	for _, f := range Fields(t) {
		switch {
		case carriesNothing(f.StructField):
		case !f.IsExported() && has[proto.Message](t): // the generated code's own state
		case f.Member == "":
			l.report(path+"."+f.Name, "%s", f.leftOut)
		default:
			l.inspect(f.Type, path+"."+f.Name)
		}
	}
}

// inspectBesideEmbeddedEncoder finds the fields that an embedded type's encoder, such as time.Time's, knows nothing of.
func (l *lossFinder) inspectBesideEmbeddedEncoder(t reflect.Type, path string) {
	if t.Kind() != reflect.Struct {
		return
	}
	for embedded := range t.Fields() {
		if !embedded.Anonymous || (!encodesItself(embedded.Type) && !embedded.Type.Implements(reflect.TypeFor[json.Marshaler]())) {
			continue
		}
		for f := range t.Fields() {
			if f.Name != embedded.Name && !carriesNothing(f) {
				l.report(path+"."+f.Name, "arrives empty if its struct is encoded by the method of the embedded %v: give that field a name", embedded.Type)
			}
		}
		return
	}
}

func carriesNothing(f reflect.StructField) bool {
	return f.Name == "_" || f.Type.Size() == 0 || f.Tag.Get("json") == "-"
}

func isJSONKey(t reflect.Type) bool {
	key := reflect.Zero(t)
	return t.Kind() == reflect.String || key.CanInt() || key.CanUint() ||
		(t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && has[encoding.TextUnmarshaler](t))
}
