package fingerprint

import (
	"encoding"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"time"
)

// resolveUnset works out which values of f say nothing.
func (f *field) resolveUnset() {
	if value, ok := parseDefault(f.StructField); ok {
		f.unset = f.encoded(value)
		if f.unset != nil {
			return
		}
	}
	switch {
	case isPlainStruct(f.Type):
		f.unset = []byte("{}") // its own fields may have defaults
	case f.Type == timeType:
		f.unset = f.encoded(reflect.Zero(f.Type)) // the zero instant, in any zone
	default:
		f.zeroIsUnset = true
	}
}

// encoded returns the encoding of v, or nil if it has none.
func (f *field) encoded(v reflect.Value) []byte {
	var e encoder
	err := e.value(f.plan, v)
	if err != nil {
		return nil
	}
	return e.buf
}

// parseDefault reads a default tag as Huma does. A tag that it cannot read
// belongs to some other library, and is no default.
func parseDefault(f reflect.StructField) (reflect.Value, bool) {
	text := f.Tag.Get("default")
	if text == "" {
		return reflect.Value{}, false
	}
	v := reflect.New(f.Type).Elem()
	return v, parseInto(v, text, f.Tag)
}

func parseInto(v reflect.Value, text string, tag reflect.StructTag) bool {
	switch target := v.Addr().Interface().(type) {
	case *time.Time:
		for _, layout := range []string{tag.Get("timeFormat"), time.RFC3339Nano, http.TimeFormat} {
			instant, err := time.Parse(layout, text)
			if err == nil {
				*target = instant
				return true
			}
		}
		return false
	case encoding.TextUnmarshaler:
		if target.UnmarshalText([]byte(text)) == nil {
			return true
		}
	}

	switch {
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return parseInto(v.Elem(), text, tag)
	case v.Kind() == reflect.String:
		v.SetString(text)
		return true
	case v.Kind() == reflect.Slice && !strings.HasPrefix(text, "[") && v.Type().Elem().Kind() != reflect.Uint8:
		items := strings.Split(text, ",")
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if !parseInto(v.Index(i), strings.TrimSpace(item), tag) {
				return false
			}
		}
		return true
	default:
		return json.Unmarshal([]byte(text), v.Addr().Interface()) == nil
	}
}
