package fingerprint

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
)

type encodeFunc func(*encoder, reflect.Value) error

// A plan encodes one type. It exists before its function does, so that a
// recursive type can refer to itself.
type plan struct{ encode encodeFunc }

var plans sync.Map // reflect.Type to *plan, complete ones only

func planFor(t reflect.Type) (*plan, error) {
	if t == nil {
		return nil, errors.New("it has no type")
	}
	if cached, ok := plans.Load(t); ok {
		return cached.(*plan), nil
	}
	c := newCompiler()
	compiled, err := c.plan(t)
	if err != nil {
		return nil, err
	}
	c.finish()
	return compiled, nil
}

// A compiler builds the plans of one type and of every type inside it.
type compiler struct {
	pending map[reflect.Type]*plan
	fields  []*field
}

func newCompiler() *compiler { return &compiler{pending: map[reflect.Type]*plan{}} }

// finish does the work that needs every plan to be usable, and shares them.
func (c *compiler) finish() {
	for _, f := range c.fields {
		f.resolveUnset()
	}
	for t, compiled := range c.pending {
		plans.Store(t, compiled)
	}
}

func (c *compiler) plan(t reflect.Type) (*plan, error) {
	if compiled, ok := c.pending[t]; ok {
		return compiled, nil
	}
	compiled := new(plan)
	c.pending[t] = compiled
	var err error
	compiled.encode, err = c.compile(t)
	return compiled, err
}

func (c *compiler) compile(t reflect.Type) (encodeFunc, error) {
	if encode := marshaller(t); encode != nil {
		return encode, nil
	}
	switch t.Kind() {
	case reflect.Bool:
		return encodeBool, nil
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return func(e *encoder, v reflect.Value) error { e.int(v.Int()); return nil }, nil
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return func(e *encoder, v reflect.Value) error { e.uint(v.Uint()); return nil }, nil
	case reflect.Float32, reflect.Float64:
		bits := t.Bits()
		return func(e *encoder, v reflect.Value) error { e.float(v.Float(), bits); return nil }, nil
	case reflect.String:
		return encodeString, nil
	case reflect.Pointer:
		elem, err := c.plan(t.Elem())
		return func(e *encoder, v reflect.Value) error { return e.value(elem, v.Elem()) }, err
	case reflect.Slice, reflect.Array:
		return c.list(t)
	case reflect.Map:
		return c.mapping(t)
	case reflect.Struct:
		return c.structure(t, func(reflect.StructField) bool { return true })
	case reflect.Interface:
		// Behind any other interface, the meaning is in the Go type or in its methods.
		if t.NumMethod() == 0 || t.Implements(protoMessageType) {
			return func(e *encoder, v reflect.Value) error { return e.dynamic(v.Elem()) }, nil
		}
	}
	return nil, fmt.Errorf("the content of a %v cannot be compared; use plain data, or a type with MarshalJSON or MarshalText", t)
}

// value encodes v, which is invalid if it came from a nil pointer.
func (e *encoder) value(c *plan, v reflect.Value) error {
	if !v.IsValid() || isNil(v) {
		e.tag(tagNull)
		return nil
	}
	err := e.enter()
	if err != nil {
		return err
	}
	defer e.leave()
	return c.encode(e, v)
}

// dynamic encodes the content of an interface.
func (e *encoder) dynamic(v reflect.Value) error {
	if !v.IsValid() || isNil(v) {
		e.tag(tagNull)
		return nil
	}
	c, err := planFor(v.Type())
	if err != nil {
		return fmt.Errorf("it holds a %v: %w", v.Type(), err)
	}
	if v.Type().Implements(protoMessageType) {
		e.messageName(v)
	}
	return e.value(c, v)
}

func isNil(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return v.IsNil()
	default:
		return false
	}
}

func encodeBool(e *encoder, v reflect.Value) error {
	if v.Bool() {
		e.tag(tagTrue)
	} else {
		e.tag(tagFalse)
	}
	return nil
}

func encodeString(e *encoder, v reflect.Value) error {
	e.buf = appendSized(e.buf, tagString, v.String())
	return nil
}

func (c *compiler) list(t reflect.Type) (encodeFunc, error) {
	if t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 {
		return func(e *encoder, v reflect.Value) error {
			e.buf = appendSized(e.buf, tagBytes, v.Bytes())
			return nil
		}, nil
	}
	elem, err := c.plan(t.Elem())
	return func(e *encoder, v reflect.Value) error {
		e.tag('[')
		for i := range v.Len() {
			err := e.value(elem, v.Index(i))
			if err != nil {
				return err
			}
		}
		e.tag(']')
		return nil
	}, err
}

func (c *compiler) mapping(t reflect.Type) (encodeFunc, error) {
	keys, err := c.plan(t.Key())
	if err != nil {
		return nil, err
	}
	elems, err := c.plan(t.Elem())
	return func(e *encoder, v reflect.Value) error {
		object, first := e.openObject(), len(e.members)
		key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for entries := v.MapRange(); entries.Next(); {
			key.SetIterKey(entries)
			elem.SetIterValue(entries)
			start := len(e.buf)
			err := e.value(keys, key)
			if err != nil {
				return err
			}
			err = e.value(elems, elem)
			if err != nil {
				return err
			}
			// Two keys can encode alike, so the value takes part in the order.
			e.members = append(e.members, member{start: start, keyEnd: len(e.buf), end: len(e.buf)})
		}
		e.sortMembers(first)
		e.closeObject(object)
		return nil
	}, err
}
