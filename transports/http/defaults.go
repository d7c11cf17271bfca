package gulohttp

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/internal/codec"
)

// defaultedTypes holds the types that have a default tag somewhere within them, with the fields of those that are structs.
type defaultedTypes map[reflect.Type][]codec.Field

func findDefaultedTypes(root reflect.Type) defaultedTypes {
	found := defaultedTypes{}
	for t := range typesWithin(root, map[reflect.Type]bool{}) {
		for inner := range typesWithin(t, map[reflect.Type]bool{}) {
			if slices.ContainsFunc(fieldsOf(inner), func(f codec.Field) bool { return hasDefault(f.StructField) }) {
				found[t] = fieldsOf(t)
				break
			}
		}
	}
	return found
}

// typesWithin adds to seen t and each type that JSON can reach from it.
func typesWithin(t reflect.Type, seen map[reflect.Type]bool) map[reflect.Type]bool {
	if seen[t] {
		return seen
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		typesWithin(t.Elem(), seen)
	case reflect.Struct:
		for _, f := range fieldsOf(t) {
			typesWithin(f.Type, seen)
		}
	}
	return seen
}

// fieldsOf returns the fields that JSON binds, if t is a struct.
func fieldsOf(t reflect.Type) []codec.Field {
	if t.Kind() != reflect.Struct {
		return nil
	}
	return slices.DeleteFunc(codec.Fields(t), func(f codec.Field) bool { return f.Member == "" })
}

func hasDefault(f reflect.StructField) bool { return f.Tag.Get("default") != "" }

// zeroRestorer puts back each 0, false and "" that a request sent. Huma takes them for absent, and writes the default over them.
type zeroRestorer struct {
	types   defaultedTypes
	request huma.Context
	path    *huma.PathBuffer
	// refusals are what resolvers said to the restored values.
	refusals []error
}

// document restores v, which was bound from the valid JSON text at location, and reports whether it changed.
func (r *zeroRestorer) document(v reflect.Value, location string, text []byte) bool {
	if _, defaulted := r.types[v.Type()]; !defaulted || len(text) == 0 {
		return false
	}
	r.path.Push(location)
	defer r.path.Pop()
	return r.value(v, &jsonCursor{text})
}

// value restores v from the JSON at c, and moves past that.
func (r *zeroRestorer) value(v reflect.Value, c *jsonCursor) (changed bool) {
	fields, defaulted := r.types[v.Type()]
	switch kind, first := v.Kind(), c.peek(); {
	case !defaulted:
		c.next()
	case kind == reflect.Pointer && !v.IsNil():
		return r.value(v.Elem(), c)
	case kind == reflect.Struct && first == '{':
		for member := range c.members() {
			changed = r.field(v, fields, member, c) || changed
		}
	case kind == reflect.Map && first == '{':
		for member := range c.members() {
			changed = r.entry(v, member, c) || changed
		}
	case (kind == reflect.Slice || kind == reflect.Array) && first == '[':
		for i := range c.elements() {
			changed = r.element(v, i, c) || changed
		}
	default:
		c.next()
	}
	if changed {
		r.resolveAgain(v)
	}
	return changed
}

func (r *zeroRestorer) field(parent reflect.Value, fields []codec.Field, member string, c *jsonCursor) bool {
	i := slices.IndexFunc(fields, func(f codec.Field) bool { return f.Member == member })
	if i < 0 {
		i = slices.IndexFunc(fields, func(f codec.Field) bool { return strings.EqualFold(f.Member, member) })
	}
	if i < 0 {
		c.next()
		return false
	}
	r.path.Push(fields[i].Member)
	defer r.path.Pop()
	v, err := parent.FieldByIndexErr(fields[i].Index)
	switch {
	case err != nil || !v.CanSet():
		c.next()
		return false
	case hasDefault(fields[i].StructField):
		return spellsZero(c.next(), fields[i]) && r.setZero(v)
	default:
		return r.value(v, c)
	}
}

// spellsZero does not count null, which asks for the default as an absent member does.
func spellsZero(text []byte, f codec.Field) bool {
	if text[0] == '"' && slices.Contains(strings.Split(f.Tag.Get("json"), ",")[1:], "string") {
		text = []byte(unquote(text))
	}
	sent := reflect.New(f.Type)
	err := json.Unmarshal(text, sent.Interface())
	return err == nil && string(text) != "null" && sent.Elem().IsZero()
}

func (r *zeroRestorer) setZero(v reflect.Value) (changed bool) {
	if v.IsZero() {
		return false
	}
	v.SetZero()
	r.resolveAgain(v)
	return true
}

func (r *zeroRestorer) element(list reflect.Value, i int, c *jsonCursor) bool {
	if i >= list.Len() { // a resolver has shortened it
		c.next()
		return false
	}
	r.path.PushIndex(i)
	defer r.path.Pop()
	return r.value(list.Index(i), c)
}

func (r *zeroRestorer) entry(m reflect.Value, member string, c *jsonCursor) bool {
	key, ok := mapKey(m.Type().Key(), member)
	if !ok || !m.MapIndex(key).IsValid() {
		c.next()
		return false
	}
	r.path.Push(member)
	defer r.path.Pop()
	element := reflect.New(m.Type().Elem()).Elem() // a map's own cannot be set
	element.Set(m.MapIndex(key))
	changed := r.value(element, c)
	m.SetMapIndex(key, element)
	return changed
}

// mapKey has encoding/json make the key, which may be a number or have its own method.
func mapKey(t reflect.Type, member string) (reflect.Value, bool) {
	text, _ := json.Marshal(map[string]bool{member: true}) // cannot fail
	keys := reflect.New(reflect.MapOf(t, reflect.TypeFor[bool]()))
	err := json.Unmarshal(text, keys.Interface())
	if err != nil {
		return reflect.Value{}, false
	}
	return keys.Elem().MapKeys()[0], true
}

// resolveAgain runs the resolver of a changed value, if it has one, since that saw the default and not what was sent.
func (r *zeroRestorer) resolveAgain(v reflect.Value) {
	if len(r.refusals) >= maxViolations {
		return
	}
	switch resolver := v.Addr().Interface().(type) {
	case huma.Resolver:
		r.refusals = append(r.refusals, resolver.Resolve(r.request)...)
	case huma.ResolverWithPath:
		r.refusals = append(r.refusals, resolver.Resolve(r.request, r.path)...)
	}
}
