package gulohttp

import (
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/internal/codec"
)

const schemaPrefix = "#/components/schemas/"

// openSchema returns a copy of s in which every object may have unknown members.
// Named schemas are copied too, since other routes share them.
func (b *binder) openSchema(s *huma.Schema) *huma.Schema {
	if s == nil {
		return nil
	}
	open := *s
	if s.Ref != "" {
		open.Ref = b.openReference(s.Ref)
	}
	switch additional := s.AdditionalProperties.(type) {
	case bool:
		open.AdditionalProperties = true
	case *huma.Schema:
		open.AdditionalProperties = b.openSchema(additional)
	}
	open.Items, open.Properties = b.openSchema(s.Items), map[string]*huma.Schema{}
	for name, property := range s.Properties {
		open.Properties[name] = b.openSchema(property)
	}
	// The choices of oneOf stay closed: their members may be all that tells them apart.
	open.AnyOf, open.AllOf = b.openSchemas(s.AnyOf), b.openSchemas(s.AllOf)
	return &open
}

func (b *binder) openSchemas(schemas []*huma.Schema) (open []*huma.Schema) {
	for _, s := range schemas {
		open = append(open, b.openSchema(s))
	}
	return open
}

func (b *binder) openReference(ref string) string {
	registry := b.registry()
	name := strings.TrimPrefix(ref, schemaPrefix) + ".Open" // no Go type has a dot in its name
	closed := registry.SchemaFromRef(ref)
	if closed == nil {
		return ref
	}
	if registry.Map()[name] == nil {
		open := &huma.Schema{}
		registry.Map()[name] = open // first, since a type may refer to itself
		*open = *b.openSchema(closed)
		if t := registry.TypeFromRef(ref); t != nil && closed.AdditionalProperties == false {
			refuseUndescribedFields(open, t)
		}
	}
	return schemaPrefix + name
}

// refuseUndescribedFields keeps out the members that would be bound without
// validation: Huma describes no field of an unexported embedded struct.
func refuseUndescribedFields(open *huma.Schema, t reflect.Type) {
	if codec.DecodesItself(t) {
		return
	}
	for _, f := range codec.Fields(t) {
		if f.Member != "" && open.Properties[f.Member] == nil {
			open.Properties[f.Member] = &huma.Schema{Not: &huma.Schema{}}
		}
	}
}
