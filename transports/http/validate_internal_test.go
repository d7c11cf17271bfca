package gulohttp

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type (
	cardPayment struct {
		Kind string `json:"kind" enum:"card"`
		A    int    `json:"a,omitempty" minimum:"1"`
	}
	cashPayment struct {
		Kind string `json:"kind" enum:"cash"`
	}
	eitherPayment  struct{}
	anyPayment     struct{}
	labeledPayment struct{}
	everyRule      struct {
		A        int                  `json:"a" minimum:"1" maximum:"2"`
		B        *string              `json:"b,omitempty" minLength:"1" dependentRequired:"c"`
		C        []float64            `json:"c,omitempty" uniqueItems:"true" minItems:"1" maxItems:"2"`
		D        map[string]int       `json:"d,omitempty" maxProperties:"1"`
		E        any                  `json:"e,omitempty"`
		ID       string               `json:"id" readOnly:"true"`
		When     time.Time            `json:"when,omitzero"`
		Children []everyRule          `json:"children,omitempty"`
		Either   *eitherPayment       `json:"either,omitempty"`
		Any      *anyPayment          `json:"any,omitempty"`
		Labeled  *labeledPayment      `json:"labeled,omitempty"`
		Named    map[string]everyRule `json:"named,omitempty"`
	}
)

func payments(r huma.Registry) []*huma.Schema {
	return []*huma.Schema{r.Schema(reflect.TypeFor[cardPayment](), true, ""), r.Schema(reflect.TypeFor[cashPayment](), true, "")}
}

func (eitherPayment) Schema(r huma.Registry) *huma.Schema { return &huma.Schema{OneOf: payments(r)} }

func (anyPayment) Schema(r huma.Registry) *huma.Schema {
	return &huma.Schema{AnyOf: payments(r), Not: payments(r)[1], AllOf: []*huma.Schema{{Type: huma.TypeObject}}}
}

func (labeledPayment) Schema(r huma.Registry) *huma.Schema {
	choices := payments(r)
	return &huma.Schema{Type: huma.TypeObject, OneOf: choices, Discriminator: &huma.Discriminator{PropertyName: "kind", Mapping: map[string]string{"card": choices[0].Ref}}}
}

// nearlyValid draws a value that follows s, but for a fault here and there.
func nearlyValid(t *rapid.T, r huma.Registry, s *huma.Schema, depth int) any {
	odd := []any{nil, true, 0, 1, 2.5, "", "card", `a"\]}`, []any{}, []any{1, 1}, map[string]any{}, map[string]any{"x": []any{"}"}}}
	for s.Ref != "" {
		s = r.SchemaFromRef(s.Ref)
	}
	if depth > 4 || rapid.IntRange(0, 19).Draw(t, "fault") == 10 {
		return rapid.SampledFrom(odd).Draw(t, "odd")
	}
	switch choices := slices.Concat(s.OneOf, s.AnyOf); {
	case len(choices) > 0:
		return nearlyValid(t, r, rapid.SampledFrom(choices).Draw(t, "choice"), depth)
	case len(s.Enum) > 0:
		return s.Enum[0]
	case s.Type == huma.TypeObject:
		object := map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
			if slices.Contains(s.Required, name) && name != "id" || rapid.IntRange(0, 4).Draw(t, "optional") == 2 {
				object[name] = nearlyValid(t, r, s.Properties[name], depth+1)
			}
		}
		if additional, ok := s.AdditionalProperties.(*huma.Schema); ok {
			for _, key := range []string{"k", "K"}[:rapid.IntRange(0, 2).Draw(t, "keys")] {
				object[key] = nearlyValid(t, r, additional, depth+1)
			}
		}
		return object
	case s.Type == huma.TypeArray:
		list := []any{}
		for range rapid.IntRange(0, 3).Draw(t, "length") {
			list = append(list, nearlyValid(t, r, s.Items, depth+1))
		}
		return list
	case s.Type == huma.TypeString:
		return "2026-01-01T00:00:00Z"
	default:
		return rapid.IntRange(1, 2).Draw(t, "number")
	}
}

func TestUnambiguousBodiesAreJudgedAsHumaJudgesThem(t *testing.T) {
	registry := newBinder("", "").registry()
	schema := registry.Schema(reflect.TypeFor[everyRule](), true, "")
	byValidity := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			body, err := json.MarshalIndent(nearlyValid(t, registry, schema, 0), "", rapid.SampledFrom([]string{"", "\t"}).Draw(t, "indent"))
			require.NoError(t, err)
			if bytes.Contains(body, []byte(`"kind": null`)) {
				continue // Huma checks nothing beside a null discriminator
			}
			var want huma.ValidateResult
			huma.Validate(registry, schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, decodeValue(body), &want)
			got := newValidator(registry, maxViolations)
			got.document(schema, "body", body)
			require.Equal(t, len(want.Errors) == 0, len(got.found.Errors) == 0, "%s\nHuma: %v\nours: %v", body, want.Errors, got.found.Errors)
			byValidity[len(want.Errors) == 0]++
		}
	})
	assert.Greater(t, min(byValidity[true], byValidity[false]), 100, "valid and invalid bodies are both well tried")

	v := newValidator(registry, maxViolations)
	v.document(schema, "body", []byte(`{"a":1,"labeled":{"kind":null,"a":-5}}`))
	assert.NotEmpty(t, v.found.Errors, "a null discriminator is no way around the rules")
}

type (
	undescribed struct {
		Fee int `json:"fee" minimum:"1"`
	}
	webhook struct {
		undescribed
		Cards []cardPayment `json:"cards"`
		Next  *webhook      `json:"next,omitempty"`
	}
)

func TestAnOpenSchemaTakesUnknownMembersAndStillValidatesKnownOnes(t *testing.T) {
	b := newBinder("", "")
	closed := b.registry().Schema(reflect.TypeFor[webhook](), true, "")
	open := b.openSchema(closed)
	violations := func(s *huma.Schema, body string) int {
		v := newValidator(b.registry(), maxViolations)
		v.document(s, "body", []byte(body))
		return len(v.found.Errors)
	}
	const extended = `{"x":1,"cards":[{"kind":"card","y":{}}],"next":{"cards":[],"z":2}}`
	assert.Zero(t, violations(open, extended))
	assert.Equal(t, 3, violations(closed, extended), "other routes of the type stay strict")
	assert.Equal(t, 1, violations(open, `{"cards":[{"kind":"card","a":1,"A":-5}]}`))
	assert.Equal(t, 1, violations(open, `{"cards":[],"Fee":-5}`), "it would be bound, but has no rules")
}
