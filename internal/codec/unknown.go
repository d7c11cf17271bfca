package codec

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// KeepUnknown returns changed, with the members of stored that type t has no field for, at any depth.
// known is stored after it was decoded as a t and encoded again, and changed is the same after a change.
func KeepUnknown(t reflect.Type, stored, known, changed json.RawMessage) json.RawMessage {
	switch {
	case bytes.Equal(known, changed):
		return stored
	case bytes.Equal(stored, known):
		return changed
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch kind := t.Kind(); {
	case DecodesItself(t):
	case kind == reflect.Struct || kind == reflect.Map:
		if objects, ok := decodeEach[map[string]json.RawMessage](stored, known, changed); ok && objects[2] != nil {
			return mustEncode(keepInObject(t, objects[0], objects[1], objects[2]))
		}
	case kind == reflect.Slice || kind == reflect.Array:
		if lists, ok := decodeEach[[]json.RawMessage](stored, known, changed); ok && len(lists[0]) == len(lists[1]) {
			return mustEncode(keepInList(t.Elem(), lists[0], lists[1], lists[2]))
		}
	}
	return changed
}

func decodeEach[T any](values ...json.RawMessage) (decoded []T, ok bool) {
	decoded = make([]T, len(values))
	for i, value := range values {
		err := json.Unmarshal(value, &decoded[i])
		if err != nil {
			return nil, false
		}
	}
	return decoded, true
}

func mustEncode[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // its parts are valid JSON
	return encoded
}

func keepInObject(t reflect.Type, stored, known, changed map[string]json.RawMessage) map[string]json.RawMessage {
	var fields []Field
	if t.Kind() == reflect.Struct {
		fields = Fields(t)
	}
	for name, value := range stored {
		var member reflect.Type
		if t.Kind() == reflect.Map {
			member = t.Elem()
		} else if field, found := fieldFor(fields, name); found {
			name, member = field.Member, field.Type
		}
		switch {
		case member == nil:
			changed[name] = value
		case changed[name] != nil && known[name] != nil:
			changed[name] = KeepUnknown(member, value, known[name], changed[name])
		}
	}
	return changed
}

// fieldFor matches a member as encoding/json does: exactly if it can, and otherwise in any case.
func fieldFor(fields []Field, name string) (Field, bool) {
	i := slices.IndexFunc(fields, func(f Field) bool { return f.Member == name })
	if i < 0 {
		i = slices.IndexFunc(fields, func(f Field) bool { return strings.EqualFold(f.Member, name) })
	}
	if i < 0 || name == "" {
		return Field{}, false
	}
	return fields[i], true
}

// keepInList finds an unchanged element wherever it has moved, and a changed one by its label. It
// leaves an element that it cannot place without unknown members, since another's would be worse than none.
func keepInList(element reflect.Type, stored, known, changed []json.RawMessage) []json.RawMessage {
	places := map[string][]int{}
	for i, value := range known {
		places[string(value)] = append(places[string(value)], i)
	}
	origins, taken := make([]int, len(changed)), make([]bool, len(known))
	// An element that has stayed in its place comes first, since an equal one elsewhere may differ in what is unknown.
	inPlace := func(i int) bool {
		return len(changed) >= len(known) && i < len(known) && bytes.Equal(known[i], changed[i])
	}
	for i := range changed {
		origins[i] = -1
		if inPlace(i) {
			origins[i], taken[i] = i, true
		}
	}
	for i, value := range changed {
		free := places[string(value)]
		for ; origins[i] < 0 && len(free) > 0; free = free[1:] {
			if !taken[free[0]] {
				origins[i], taken[free[0]] = free[0], true
			}
		}
		places[string(value)] = free
	}
	label := labeler(element)
	byLabel := map[string][]int{}
	for i, value := range known {
		if !taken[i] && label != nil {
			byLabel[label(value)] = append(byLabel[label(value)], i)
		}
	}
	for i, origin := range origins {
		switch {
		case origin >= 0:
		case label == nil && len(changed) == len(known) && !taken[i]:
			origin = i
		case label != nil && len(byLabel[label(changed[i])]) > 0:
			free := byLabel[label(changed[i])]
			origin, byLabel[label(changed[i])] = free[0], free[1:]
		default:
			continue
		}
		changed[i] = KeepUnknown(element, stored[origin], known[origin], changed[i])
	}
	return changed
}

// labeler returns a way to read an element's first string field, which is mostly its id. It is nil if there is no such field.
func labeler(element reflect.Type) func(json.RawMessage) string {
	for element.Kind() == reflect.Pointer {
		element = element.Elem()
	}
	if element.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range Fields(element) {
		if field.Member != "" && field.Type.Kind() == reflect.String {
			return func(value json.RawMessage) string {
				var members map[string]json.RawMessage
				_ = json.Unmarshal(value, &members) // what is no object has no label
				return string(members[field.Member])
			}
		}
	}
	return nil
}
