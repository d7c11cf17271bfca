package deferral

import (
	"database/sql/driver"
	"errors"
	"reflect"
	"slices"
	"time"
)

const (
	maxDepth = 200
	// scalarBytes stands for any value of a fixed size.
	scalarBytes = 16
)

var errTooDeep = errors.New("it refers to itself, or is nested too deeply")

// AddArg gives the statement a copy of an argument, which later changes to the
// original do not reach. The copy keeps its type, since how
// it is encoded depends on a parameter's type, which only the server knows.
//
// A pointer in an unexported field is not followed: its identity may matter, or it
// may lead to a whole client. A driver.Valuer that has one is asked for its value instead.
// Otherwise the statement gets a [Watch] on it.
func (s *Statement) AddArg(arg any) error {
	var c copier
	captured, err := c.capture(arg)
	s.Args, s.Bytes, s.Watches = append(s.Args, captured), s.Bytes+c.bytes, append(s.Watches, c.watches...)
	return err
}

func (c *copier) capture(arg any) (captured any, err error) {
	switch value := arg.(type) {
	case nil, bool, int, int16, int32, int64, float64, time.Time:
		c.bytes = scalarBytes
		return arg, nil
	case string:
		c.bytes = len(value)
		return arg, nil
	case []byte:
		c.bytes = len(value)
		return slices.Clone(value), nil
	}
	captured, err = c.copyOf(arg)
	if valuer, ok := arg.(driver.Valuer); ok && (c.shares || err != nil) {
		*c = copier{}
		captured, err = valuer.Value()
		if err == nil && captured != nil {
			captured, err = c.copyOf(captured)
		}
	}
	return captured, err
}

type copier struct {
	bytes, depth int
	// shares says that the copy still refers to something of the original's.
	shares  bool
	watches []Watch
	// followsHidden is set for a watch's snapshot.
	followsHidden bool
}

func (c *copier) copyOf(original any) (any, error) {
	copied := shallowCopy(reflect.ValueOf(original))
	err := c.detach(copied, false)
	return copied.Interface(), err
}

func shallowCopy(original reflect.Value) reflect.Value {
	copied := reflect.New(original.Type()).Elem()
	copied.Set(original)
	return copied
}

// detach replaces what v refers to with copies. hidden says that v is within an unexported field.
func (c *copier) detach(v reflect.Value, hidden bool) error {
	c.depth++
	defer func() { c.depth-- }()
	if c.depth > maxDepth || (c.followsHidden && c.bytes > maxWatchedBytes) {
		return errTooDeep
	}
	switch v.Kind() {
	case reflect.String:
		c.bytes += v.Len()
	case reflect.Struct:
		return c.detachFields(v, hidden)
	case reflect.Array:
		return c.detachElements(v, hidden)
	case reflect.Slice, reflect.Map, reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return c.detachReference(v, hidden)
		}
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		c.shares = true
	default:
		c.bytes += scalarBytes
	}
	return nil
}

func (c *copier) detachReference(v reflect.Value, hidden bool) (err error) {
	var copied reflect.Value
	switch kind := v.Kind(); {
	case kind == reflect.Slice:
		copied = reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(copied, v)
		err = c.detachElements(copied, hidden)
	case kind == reflect.Map:
		copied = reflect.MakeMapWithSize(v.Type(), v.Len())
		for entries := v.MapRange(); err == nil && entries.Next(); {
			value := shallowCopy(entries.Value())
			err = c.detach(value, hidden)
			copied.SetMapIndex(entries.Key(), value)
			c.bytes += scalarBytes
		}
	case kind == reflect.Interface:
		copied = shallowCopy(v.Elem())
		err = c.detach(copied, hidden)
	case hidden && !c.followsHidden:
		c.shares = true
		c.watch(v)
		return nil
	default:
		copied = shallowCopy(v.Elem()).Addr()
		err = c.detach(copied.Elem(), hidden)
	}
	v.Set(copied)
	return err
}

func (c *copier) detachElements(v reflect.Value, hidden bool) (err error) {
	if element := v.Type().Elem(); element.Kind() <= reflect.Complex128 { // a number or a bool
		c.bytes += v.Len() * int(element.Size())
		return nil
	}
	for i := 0; i < v.Len() && err == nil; i++ {
		err = c.detach(v.Index(i), hidden)
	}
	return err
}

func (c *copier) detachFields(v reflect.Value, hidden bool) error {
	if v.Type() == reflect.TypeFor[time.Time]() { // its location never changes
		c.bytes += scalarBytes
		return nil
	}
	for field, value := range v.Fields() {
		settable := reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem()
		err := c.detach(settable, hidden || (!field.IsExported() && !field.Anonymous))
		if err != nil {
			return err
		}
	}
	return nil
}
