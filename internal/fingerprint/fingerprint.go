package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"reflect"
)

// Sum is a SHA-256 digest.
type Sum [32]byte

// Func hashes a value of the type that it was compiled for, or a pointer to
// one. It is safe for concurrent use. It fails on a value of another type, one
// that is cyclic or nested too deeply, and one whose marshaller fails.
type Func func(v any) (Sum, error)

// For returns the hasher for t. It fails, naming the field, if t can carry
// data that the hasher would not see.
func For(t reflect.Type) (Func, error) {
	t = indirect(t)
	c, err := planFor(t)
	if err != nil {
		return nil, fmt.Errorf("cannot fingerprint %v: %w", t, err)
	}
	return hasher(t, c), nil
}

// ForFields is like [For] for a struct, but covers only the top-level fields
// that keep accepts. The fields of an embedded struct are top-level too. Unlike
// For, it compiles on every call.
func ForFields(t reflect.Type, keep func(reflect.StructField) bool) (Func, error) {
	t = indirect(t)
	if t == nil || t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("cannot fingerprint the fields of %v: it is not a struct", t)
	}
	c := newCompiler()
	encode, err := c.structure(t, keep)
	if err != nil {
		return nil, fmt.Errorf("cannot fingerprint %v: %w", t, err)
	}
	c.finish()
	return hasher(t, &plan{encode: encode}), nil
}

// JSON hashes the value that a JSON text spells. Member order, white space,
// string escapes and the notation of numbers do not change the sum.
func JSON(body []byte) (Sum, error) {
	e := newEncoder()
	defer e.release()
	err := e.json(body)
	if err != nil {
		return Sum{}, fmt.Errorf("cannot fingerprint JSON: %w", err)
	}
	return sha256.Sum256(e.buf), nil
}

// Of hashes parts, each after its length as a big-endian uint64, so that no
// two different lists of parts run together into the same bytes.
func Of(parts ...[]byte) Sum {
	e := newEncoder()
	defer e.release()
	for _, part := range parts {
		e.buf = binary.BigEndian.AppendUint64(e.buf, uint64(len(part)))
		e.buf = append(e.buf, part...)
	}
	return sha256.Sum256(e.buf)
}

func hasher(t reflect.Type, c *plan) Func {
	return func(value any) (Sum, error) {
		e := newEncoder()
		defer e.release()

		v := reflect.ValueOf(value)
		var err error
		switch {
		case t.Kind() == reflect.Interface && (value == nil || v.Type().Implements(t)):
			err = e.dynamic(v)
		case indirect(reflect.TypeOf(value)) != t:
			err = fmt.Errorf("the value is a %T", value)
		default:
			for v.IsValid() && v.Type() != t {
				v = v.Elem()
			}
			err = e.value(c, v)
		}
		if err != nil {
			return Sum{}, fmt.Errorf("cannot fingerprint %v: %w", t, err)
		}
		return sha256.Sum256(e.buf), nil
	}
}

// indirect strips the stars from t. It leaves a named pointer type, which may
// point to itself.
func indirect(t reflect.Type) reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	return t
}
