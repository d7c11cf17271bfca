// Package ability finds a store's optional interfaces, also behind decorators.
package ability

import "reflect"

// Store is a dedup.Store or a durability.Store, which this package cannot import.
type Store interface{}

// Private holds the abilities that one of Gulo's stores has for Gulo alone. The store
// embeds it under an unexported alias, so that they are no part of its API.
type Private struct{ abilities Store }

// Keep returns a Private with the methods of abilities.
func Keep(abilities Store) Private { return Private{abilities} }

func (p Private) private() Store { return p.abilities }

type keeper interface{ private() Store }

// Find returns the outermost layer of store that is a T, or that keeps one in private.
func Find[T any](store Store) (found T, ok bool) {
	for layer := store; layer != nil && !ok; layer = unwrap(layer) {
		found, ok = as[T](layer)
	}
	return found, ok
}

func as[T any](layer Store) (found T, ok bool) {
	found, ok = layer.(T)
	if k, keeps := layer.(keeper); !ok && keeps {
		found, ok = k.private().(T)
	}
	return found, ok
}

// FindReplacement is [Find] for an ability that is used in place of one of the
// store's plain methods. A decorator with no Unwrap may override that method, and
// have the ability only because it embeds a store that does: it is not bypassed.
func FindReplacement[T any](store Store) (found T, ok bool) {
	for layer := store; layer != nil; layer = unwrap(layer) {
		found, ok = as[T](layer)
		source := reflect.TypeFor[keeper]()
		if _, own := layer.(T); own {
			source = reflect.TypeFor[T]()
		}
		if ok && (unwrap(layer) != nil || !embeds(reflect.TypeOf(layer), source)) {
			return found, true
		}
	}
	var none T
	return none, false
}

func embeds(layer, ability reflect.Type) bool {
	if layer.Kind() == reflect.Pointer {
		layer = layer.Elem()
	}
	if layer.Kind() != reflect.Struct {
		return false
	}
	for field := range layer.Fields() {
		if field.Anonymous && field.Type != reflect.TypeFor[Private]() && (field.Type.Implements(ability) || reflect.PointerTo(field.Type).Implements(ability)) {
			return true
		}
	}
	return false
}

// SameStore reports whether a and b are one store, once their decorators are taken off.
func SameStore(a, b Store) bool {
	return identical(a, b) || identical(innermost(a), innermost(b))
}

func identical(a, b Store) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }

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
