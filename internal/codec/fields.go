package codec

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// Field is a field of a struct, or of a struct that it embeds, as encoding/json sees it.
type Field struct {
	reflect.StructField // Index leads from the outermost struct

	// Member is the field's name in JSON. It is empty for a field that JSON leaves out.
	Member string
	// leftOut says why, as the end of a sentence.
	leftOut string
}

// Fields lists the fields of the struct t in their order, with embedded structs flattened.
func Fields(t reflect.Type) []Field {
	fields := flatten([]reflect.Type{t}, nil)
	resolved := slices.Clone(fields)
	for i, f := range fields {
		for j, rival := range fields {
			if i != j && f.Member != "" && rival.Member == f.Member && !f.outranks(rival) {
				resolved[i].Member, resolved[i].leftOut = "", "shares the JSON name "+f.Member+" with another field, so it arrives empty: rename one"
			}
		}
	}
	return resolved
}

// outranks follows encoding/json: the shallower of two fields takes their name, and then the tagged one.
func (f Field) outranks(rival Field) bool {
	if len(f.Index) != len(rival.Index) {
		return len(f.Index) < len(rival.Index)
	}
	return taggedName(f.StructField) != "" && taggedName(rival.StructField) == ""
}

// flatten lists the fields of the last struct in chain, each of which is embedded in the one before.
func flatten(chain []reflect.Type, index []int) (fields []Field) {
	for declared := range chain[len(chain)-1].Fields() {
		declared.Index = slices.Concat(index, declared.Index)
		f, target := Field{StructField: declared}, declared.Type
		if target.Kind() == reflect.Pointer {
			target = target.Elem()
		}
		embedsStruct := f.Anonymous && target.Kind() == reflect.Struct
		switch {
		case f.Tag.Get("json") == "-":
			f.leftOut = `is tagged json:"-", so it arrives empty`
		case !f.IsExported() && !embedsStruct:
			f.leftOut = "is unexported, so it arrives empty: export it"
		case !f.IsExported() && f.Type.Kind() == reflect.Pointer:
			f.leftOut = "is an embedded pointer to an unexported struct, so a message that sets it cannot be decoded: embed the struct itself"
		case embedsStruct && taggedName(declared) == "" && slices.Contains(chain, target):
			f.leftOut = "embeds its own struct, so it arrives empty: give it a name"
		case embedsStruct && taggedName(declared) == "":
			fields = append(fields, flatten(append(slices.Clip(chain), target), f.Index)...)
			continue
		default:
			f.Member = cmp.Or(taggedName(declared), f.Name)
		}
		fields = append(fields, f)
	}
	return fields
}

func taggedName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// DecodesItself reports whether encoding/json hands values of type t to a method of their own.
func DecodesItself(t reflect.Type) bool {
	return has[json.Unmarshaler](t) || has[encoding.TextUnmarshaler](t)
}

func encodesItself(t reflect.Type) bool {
	return has[json.Marshaler](t) || has[encoding.TextMarshaler](t)
}

func has[Methods any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Methods]())
}
