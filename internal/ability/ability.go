// Package ability finds a store's optional interfaces, also behind decorators.
package ability

import "reflect"

// Store is a dedup.Store or a durability.Store, which this package cannot import.
type Store interface{}

// Find returns the outermost layer of store that is a T.
func Find[T any](store Store) (found T, ok bool) {
	for layer := store; layer != nil && !ok; layer = unwrap(layer) {
		found, ok = layer.(T)
	}
	return found, ok
}

// SameStore reports whether a and b are one store, once their decorators are taken off.
func SameStore(a, b Store) bool {
	a, b = innermost(a), innermost(b)
	return a != nil && reflect.ValueOf(a).Comparable() && a == b
}

func innermost(store Store) Store {
	for inner := unwrap(store); inner != nil; inner = unwrap(store) {
		store = inner
	}
	return store
}

// unwrap uses reflection, since a decorator's Unwrap may return either kind of store.
func unwrap(store Store) Store {
	if store == nil {
		return nil
	}
	method := reflect.ValueOf(store).MethodByName("Unwrap")
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return nil
	}
	return method.Call(nil)[0].Interface()
}
