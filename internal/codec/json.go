package codec

import (
	"bytes"
	"encoding/json"
	"reflect"
)

var byteOrderMark = []byte("\uFEFF")

// DecodeJSON is json.Unmarshal with two differences. It skips a byte-order mark.
// And where an interface takes a number that a float64 would round, it stores a json.Number.
func DecodeJSON(body []byte, into any) error {
	body = bytes.TrimPrefix(body, byteOrderMark)
	if !mayHaveLongNumber(body) || !json.Valid(body) {
		return json.Unmarshal(body, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	err := decoder.Decode(into)
	narrower{}.narrowWithin(reflect.ValueOf(into))
	return err
}

// narrower makes a float64 of each json.Number in an interface that fits one.
// It remembers the pointers that it has followed, since a caller's value may be cyclic.
type narrower map[any]bool

func (n narrower) narrowWithin(v reflect.Value) {
	if !v.IsValid() || !mayContainInterface(v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		if v.CanSet() && !v.IsNil() && v.NumMethod() == 0 {
			v.Set(reflect.ValueOf(n.narrowed(v.Interface())))
		}
	case reflect.Pointer:
		if v.CanInterface() && !n[v.Interface()] {
			n[v.Interface()] = true
			n.narrowWithin(v.Elem())
		}
	case reflect.Struct:
		for f, value := range v.Fields() {
			if (f.IsExported() || f.Anonymous) && f.Tag.Get("json") != "-" {
				n.narrowWithin(value)
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			n.narrowWithin(v.Index(i))
		}
	case reflect.Map:
		if !v.CanInterface() {
			return
		}
		element := reflect.New(v.Type().Elem()).Elem() // a map's own cannot be set
		for key, value := range v.Seq2() {
			element.Set(value)
			n.narrowWithin(element)
			v.SetMapIndex(key, element)
		}
	}
}

func (n narrower) narrowed(value any) any {
	if number, ok := value.(json.Number); ok {
		return narrow(number)
	}
	n.narrowWithin(reflect.ValueOf(value))
	return value
}

// mayContainInterface leaves out a type that decodes itself, whose numbers are its own choice.
func mayContainInterface(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Interface, reflect.Pointer:
		return true
	case reflect.Slice:
		return t.Elem().Kind() != reflect.Uint8 && !DecodesItself(t)
	case reflect.Struct, reflect.Array, reflect.Map:
		return !DecodesItself(t)
	default:
		return false
	}
}
