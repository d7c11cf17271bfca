package gulohttp

import (
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"
)

// parameter is a field that Huma binds from the path, the query, a header, a cookie or a form.
type parameter struct {
	reflect.StructField
	in, name string
}

func parametersOf(t reflect.Type) (parameters []parameter) {
	for _, f := range reflect.VisibleFields(t) {
		for _, in := range []string{"path", "query", "header", "form", "cookie"} {
			name, _, _ := strings.Cut(f.Tag.Get(in), ",")
			if name != "" && f.IsExported() && !f.Anonymous {
				parameters = append(parameters, parameter{f, in, name})
				break
			}
		}
	}
	return parameters
}

func (p parameter) location() string { return p.in + "." + p.name }

// parameterText returns what the request says for a parameter, which is empty if it says nothing.
func parameterText(request huma.Context, in, name string) string {
	switch in {
	case "path":
		return request.Param(name)
	case "query":
		return request.Query(name)
	case "header":
		return request.Header(name)
	case "cookie":
		cookie, err := huma.ReadCookie(request, name)
		if err == nil {
			return cookie.Value
		}
	}
	return ""
}

// parameter restores v if the request sent 0 or false for it, or for its fields as in ?filter[min]=0.
func (r *zeroRestorer) parameter(v reflect.Value, p parameter) (changed bool) {
	for _, f := range r.types[p.Type] {
		inner, err := v.FieldByIndexErr(f.Index)
		if err == nil {
			changed = r.parameter(inner, parameter{f.StructField, p.in, p.name + "[" + f.Member + "]"}) || changed
		}
	}
	if changed {
		r.resolveAgain(v)
	}
	if !hasDefault(p.StructField) {
		return changed
	}
	text := parameterText(r.request, p.in, p.name)
	switch {
	case v.Kind() == reflect.Bool:
		sent, err := strconv.ParseBool(text)
		return err == nil && !sent && r.setZero(v)
	case v.CanInt() || v.CanUint() || v.CanFloat():
		sent, err := strconv.ParseFloat(text, 64)
		return err == nil && sent == 0 && r.setZero(v)
	default:
		return changed
	}
}

// holdsNaN finds the one number that passes every minimum and maximum. JSON cannot spell it, but a parameter can.
func holdsNaN(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Float32, reflect.Float64:
		return math.IsNaN(v.Float())
	case reflect.Slice, reflect.Map:
		for _, element := range v.Seq2() {
			if holdsNaN(element) {
				return true
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if holdsNaN(v.Field(i)) {
				return true
			}
		}
	}
	return false
}

// longList looks ahead at a comma-separated parameter. Huma lists a violation for every bad item,
// so a list that has too many is refused here. It reports nothing for one that can be left to Huma.
func (v *validator) longList(p *huma.Param, text string) {
	if strings.Count(text, ",") < v.limit || v.full() {
		return
	}
	before, seen, i := len(v.found.Errors), map[any]bool{}, 0
	v.path.Reset()
	v.path.Push(p.In + "." + p.Name)
	for item := range strings.SplitSeq(text, ",") {
		var value any = item
		if p.Schema.Items.Type != huma.TypeString {
			value, _ = strconv.ParseFloat(item, 64) // an item that is no number is refused either way
		}
		v.path.PushIndex(i)
		v.single(p.Schema.Items, value)
		if p.Schema.UniqueItems && seen[item] {
			v.report("%s", validation.MsgExpectedArrayItemsUnique)
		}
		v.path.Pop()
		if v.full() {
			return
		}
		if p.Schema.UniqueItems {
			seen[item] = true
		}
		i++
	}
	v.found.Errors = v.found.Errors[:before]
}

func isCommaList(p *huma.Param) bool {
	exploded := p.Explode != nil && *p.Explode
	return !exploded && p.Schema != nil && p.Schema.Type == huma.TypeArray && p.Schema.Items != nil
}
