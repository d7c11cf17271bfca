package gulohttp

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"

	"github.com/gulobus/gulo/internal/fingerprint"
)

// validator checks JSON against a schema, and leaves only single values to Huma.
//
// Huma would check a decoded copy, which has lost the repeated members that
// encoding/json goes on to bind, and would list every violation however many
// there are. This reads the text itself, and stops at limit.
type validator struct {
	registry huma.Registry
	path     *huma.PathBuffer
	limit    int
	found    huma.ValidateResult
}

func newValidator(registry huma.Registry, limit int) *validator {
	return &validator{registry: registry, path: huma.NewPathBuffer(nil, 0), limit: limit}
}

// full says that the validator has stopped, and so may have left its cursor anywhere.
func (v *validator) full() bool { return len(v.found.Errors) >= v.limit }

func (v *validator) report(format string, args ...any) { v.found.Addf(v.path, nil, format, args...) }

func (v *validator) single(s *huma.Schema, value any) {
	huma.Validate(v.registry, s, v.path, huma.ModeWriteToServer, value, &v.found)
}

// document checks a whole JSON text, which is at location in the request.
func (v *validator) document(s *huma.Schema, location string, text []byte) {
	v.path.Reset()
	v.path.Push(location)
	if !json.Valid(text) {
		v.report("%v", json.Unmarshal(text, new(json.RawMessage)))
		return
	}
	v.value(s, &jsonCursor{text})
}

// value checks the value at c, and moves past it.
func (v *validator) value(s *huma.Schema, c *jsonCursor) {
	for s != nil && s.Ref != "" {
		s = v.registry.SchemaFromRef(s.Ref)
	}
	first := c.peek()
	if s == nil || (first != '{' && first != '[') {
		v.scalar(s, c.next())
		return
	}
	v.alternatives(s, *c)
	if len(s.Enum) > 0 || s.Const != nil {
		v.constant(s, *c)
	}
	switch {
	case v.full():
	case s.Type == huma.TypeObject && first == '{':
		v.object(s, c)
	case s.Type == huma.TypeArray && first == '[':
		v.array(s, c)
	case s.Type == "":
		c.next()
	default:
		v.report("expected %s", s.Type)
		c.next()
	}
}

func (v *validator) scalar(s *huma.Schema, text []byte) {
	value, before := decodeValue(text), len(v.found.Errors)
	v.single(s, value)
	if number, ok := value.(float64); ok && len(v.found.Errors) == before && s.Format == "float" {
		// A float32 field gets a rounded number, which may lie on a limit that the sent one did not.
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(float64(float32(number)), 'g', -1, 32), 64)
		bounds := *s
		bounds.Enum, bounds.Const, bounds.MultipleOf = nil, nil, nil
		v.single(&bounds, rounded)
	}
}

func (v *validator) constant(s *huma.Schema, c jsonCursor) {
	only := &huma.Schema{Enum: s.Enum, Const: s.Const}
	only.PrecomputeMessages()
	v.single(only, decodeValue(c.next()))
}

func (v *validator) array(s *huma.Schema, c *jsonCursor) {
	count, repeats := 0, false
	seen := map[fingerprint.Sum]bool{}
	for i := range c.elements() {
		start := *c
		v.path.PushIndex(i)
		v.value(s.Items, c)
		v.path.Pop()
		if v.full() {
			return
		}
		if s.UniqueItems && !repeats {
			sum := sumOfValue(start.next())
			repeats, seen[sum] = seen[sum], true
		}
		count++
	}
	if repeats {
		v.report("%s", validation.MsgExpectedArrayItemsUnique)
	}
	v.count(count, s.MinItems, s.MaxItems, validation.MsgExpectedMinItems, validation.MsgExpectedMaxItems)
}

func sumOfValue(text []byte) fingerprint.Sum {
	sum, err := fingerprint.JSON(text)
	if err != nil { // nested too deeply to compare by value
		return fingerprint.Of(text)
	}
	return sum
}

func (v *validator) count(count int, least, most *int, tooFew, tooMany string) {
	if least != nil && count < *least {
		v.report(tooFew, *least)
	}
	if most != nil && count > *most {
		v.report(tooMany, *most)
	}
}

func (v *validator) object(s *huma.Schema, c *jsonCursor) {
	sent := map[string]bool{} // false for a member that is null
	for member := range c.members() {
		name, ambiguous := propertyOf(s, member)
		property := s.Properties[name]
		additional, _ := s.AdditionalProperties.(*huma.Schema)
		_, repeated := sent[name]
		null := c.peek() == 'n'
		sent[name] = !null

		v.path.Push(name)
		switch {
		case ambiguous:
			v.report("matches several properties that differ only in case: spell it as one of them")
			c.next()
		case repeated && (property != nil || additional != nil):
			v.report("is given more than once, perhaps in another case: send it once")
			c.next()
		case property != nil && null && !slices.Contains(s.Required, name):
			c.next()
		case property != nil:
			v.value(property, c)
		case additional != nil:
			v.value(additional, c)
		case s.AdditionalProperties == false:
			v.report("%s", validation.MsgUnexpectedProperty)
			c.next()
		default:
			c.next()
		}
		v.path.Pop()
		if v.full() {
			return
		}
	}
	v.presence(s, sent)
	v.count(len(sent), s.MinProperties, s.MaxProperties, validation.MsgExpectedMinProperties, validation.MsgExpectedMaxProperties)
}

// propertyOf returns the property that encoding/json binds member to, which
// ignores case unless one fits exactly. If there is none, it returns member.
func propertyOf(s *huma.Schema, member string) (name string, ambiguous bool) {
	if s.Properties[member] != nil {
		return member, false
	}
	name = member
	for property := range s.Properties {
		if !strings.EqualFold(property, member) {
			continue
		}
		if name != member {
			return member, true
		}
		name = property
	}
	return name, false
}

func (v *validator) presence(s *huma.Schema, sent map[string]bool) {
	for _, name := range s.Required {
		if _, present := sent[name]; !present && s.Properties[name] != nil && !s.Properties[name].ReadOnly {
			v.report(validation.MsgExpectedRequiredProperty, name)
		}
	}
	for name, dependents := range s.DependentRequired {
		for _, dependent := range dependents {
			if sent[name] && !sent[dependent] {
				v.report(validation.MsgExpectedDependentRequiredProperty, dependent, name)
			}
		}
	}
}

// alternatives applies oneOf and its kin, which only a type's own schema has, to an object or array.
func (v *validator) alternatives(s *huma.Schema, c jsonCursor) {
	all := s.AllOf
	if chosen := discriminated(s, c); chosen != nil {
		all = append(slices.Clip(all), chosen)
	} else if s.OneOf != nil {
		switch v.matches(c, s.OneOf...) {
		case 0:
			v.report("%s", validation.MsgExpectedMatchExactlyOneSchema)
		case 1:
		default:
			v.report("expected value to match exactly one schema but matched multiple")
		}
	}
	if s.AnyOf != nil && v.matches(c, s.AnyOf...) == 0 {
		v.report("%s", validation.MsgExpectedMatchAtLeastOneSchema)
	}
	if s.Not != nil && v.matches(c, s.Not) > 0 {
		v.report("%s", validation.MsgExpectedNotMatchSchema)
	}
	for _, part := range all {
		again := c
		v.value(part, &again)
	}
}

func (v *validator) matches(c jsonCursor, schemas ...*huma.Schema) (count int) {
	for _, s := range schemas {
		trial, again := newValidator(v.registry, 1), c
		trial.value(s, &again)
		if !trial.full() {
			count++
		}
	}
	return count
}

// discriminated returns the choice of s.OneOf that the object at c names, or nil if it names none.
func discriminated(s *huma.Schema, c jsonCursor) *huma.Schema {
	if s.OneOf == nil || s.Discriminator == nil || c.peek() != '{' {
		return nil
	}
	name := s.Discriminator.PropertyName
	var values [][]byte
	for member := range c.members() {
		value := c.next()
		if strings.EqualFold(member, name) {
			values = append(values, value)
		}
		if len(values) > 1 {
			break
		}
	}
	if len(values) != 1 {
		// This schema fails, and says that the member is missing or repeated.
		return &huma.Schema{Type: huma.TypeObject, Properties: map[string]*huma.Schema{name: {}}, Required: []string{name}}
	}
	if values[0][0] != '"' {
		return nil
	}
	if ref, mapped := s.Discriminator.Mapping[unquote(values[0])]; mapped {
		return &huma.Schema{Ref: ref}
	}
	return nil
}
