package deferral

import (
	"reflect"
	"sync"
)

// maxWatchedBytes keeps an argument that points at a large table from being copied on every call.
const maxWatchedBytes = 64 << 10

// Watch remembers what a pointer that was not copied led to.
type Watch struct{ pointer, snapshot any }

// Changed reports whether the pointer now leads to something else.
func (w Watch) Changed() bool { return !reflect.DeepEqual(w.pointer, w.snapshot) }

// watch passes over whatever is more than data, since other goroutines may be using that.
func (c *copier) watch(pointer reflect.Value) {
	if !isPlainData(pointer.Type()) {
		return
	}
	w, deep := Watch{pointer: pointer.Interface()}, copier{followsHidden: true}
	var err error
	w.snapshot, err = deep.copyOf(w.pointer)
	if err == nil && !w.Changed() { // a NaN differs from itself
		c.watches = append(c.watches, w)
	}
}

var plainTypes sync.Map

func isPlainData(t reflect.Type) bool {
	plain, known := plainTypes.Load(t)
	if !known {
		plain = holdsOnlyData(t, map[reflect.Type]bool{})
		plainTypes.Store(t, plain)
	}
	return plain.(bool)
}

func holdsOnlyData(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return true
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.UnsafePointer, reflect.Interface:
		return false
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsOnlyData(t.Elem(), seen)
	case reflect.Struct:
		if t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" {
			return false
		}
		for field := range t.Fields() {
			if !holdsOnlyData(field.Type, seen) {
				return false
			}
		}
	}
	return true
}
