package fingerprint

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A field is one member of a flattened struct.
type field struct {
	reflect.StructField // Index leads from the outermost struct

	name []byte // encoded
	plan *plan

	// A field is left out if zeroIsUnset and it is zero, or if it encodes to unset.
	zeroIsUnset bool
	unset       []byte
}

func (c *compiler) structure(t reflect.Type, keep func(reflect.StructField) bool) (encodeFunc, error) {
	fields, err := c.flatten([]reflect.Type{t}, nil, keep)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(fields, func(a, b *field) int { return bytes.Compare(a.name, b.name) })
	for i := 1; i < len(fields); i++ {
		// Several fields may bind one parameter, but JSON would carry one of them at most.
		if a, b := fields[i-1], fields[i]; a.name[0] == tagString && bytes.Equal(a.name, b.name) {
			return nil, fmt.Errorf("fields %s and %s have the same JSON name, so one hides the other; rename one", a.Name, b.Name)
		}
	}
	c.fields = append(c.fields, fields...)

	return func(e *encoder, v reflect.Value) error {
		object := e.openObject()
		for _, f := range fields {
			err := f.encode(e, v)
			if err != nil {
				return err
			}
		}
		e.closeObject(object)
		return nil
	}, nil
}

func (f *field) encode(e *encoder, parent reflect.Value) error {
	v := parent
	for _, i := range f.Index {
		v = reflect.Indirect(v)
		if !v.IsValid() {
			return nil // inside a nil embedded struct
		}
		v = v.Field(i)
	}
	if isNil(v) || f.zeroIsUnset && v.IsZero() {
		return nil
	}
	start := len(e.buf)
	e.buf = append(e.buf, f.name...)
	err := e.value(f.plan, v)
	if err != nil {
		if errors.Is(err, errTooDeep) {
			return err // its path would be a thousand names long
		}
		return fmt.Errorf("field %s: %w", f.Name, err)
	}
	if bytes.Equal(e.buf[start+len(f.name):], f.unset) {
		e.buf = e.buf[:start]
	}
	return nil
}

// flatten lists the fields of the last struct in chain. Each struct in chain
// is embedded in the one before, and index leads to the last.
func (c *compiler) flatten(chain []reflect.Type, index []int, keep func(reflect.StructField) bool) ([]*field, error) {
	var fields []*field
	for declared := range chain[len(chain)-1].Fields() {
		if declared.Name == "_" || declared.Type.Size() == 0 || !keep(declared) {
			continue
		}
		declared.Index = slices.Concat(index, declared.Index)
		found, err := c.field(declared, chain, keep)
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", declared.Name, err)
		}
		fields = append(fields, found...)
	}
	return fields, nil
}

// field compiles a declared field into itself, or into the fields that it embeds.
func (c *compiler) field(declared reflect.StructField, chain []reflect.Type, keep func(reflect.StructField) bool) ([]*field, error) {
	name := taggedName(declared.Tag)
	t := indirect(declared.Type)
	embedsFields := declared.Anonymous && isPlainStruct(t)
	switch {
	case name == nil && declared.Tag.Get("json") == "-":
		return nil, errors.New(`it is tagged json:"-", so requests that differ there would count as equal; give it a name or remove it`)
	case !declared.IsExported() && !embedsFields:
		return nil, errors.New("it is unexported, so requests that differ there would count as equal; export it, or give its struct MarshalJSON or MarshalText")
	case name == nil && embedsFields:
		if slices.Contains(chain, t) {
			return nil, errors.New("it embeds itself, so its fields are hidden; give it a name")
		}
		return c.flatten(append(slices.Clip(chain), t), declared.Index, keep)
	case name == nil:
		name = appendSized(nil, tagString, declared.Name)
	}
	compiled, err := c.plan(declared.Type)
	return []*field{{StructField: declared, name: name, plan: compiled}}, err
}

func isPlainStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && marshaller(t) == nil
}

// taggedName returns the encoded name that tag declares, or nil.
func taggedName(tag reflect.StructTag) []byte {
	if name, _, _ := strings.Cut(tag.Get("json"), ","); name != "" && tag.Get("json") != "-" {
		return appendSized(nil, tagString, name)
	}
	for _, kind := range []string{"path", "query", "header", "form", "cookie"} {
		name, _, _ := strings.Cut(tag.Get(kind), ",")
		if kind == "header" {
			name = strings.ToLower(name)
		}
		if name != "" {
			return appendSized(nil, tagParameter, kind+":"+name)
		}
	}
	return nil
}
