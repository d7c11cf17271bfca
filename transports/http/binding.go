package gulohttp

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"mime/multipart"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// operationBinder takes one operation's requests through Huma, with a step before and a
// step after, so that what was validated is what the handler gets.
type operationBinder struct {
	registry huma.Registry
	humaBind func(huma.Context)
	handle   func(ctx context.Context, bound any)

	// body is nil unless the input has a Body, which is at bodyIndex.
	body      *huma.Schema
	bodyIndex []int

	parameters []parameter
	commaLists []*huma.Param
	formFields []parameter
	// jsonFormFields has the schema of each form field whose value is JSON.
	jsonFormFields map[string]*huma.Schema
	defaulted      defaultedTypes
}

// register describes an operation, and returns the function that binds its
// requests. That calls handle with a pointer to each valid bound struct.
func (b *binder) register(in input, op huma.Operation, handle func(ctx context.Context, bound any)) (*huma.Operation, func(huma.Context)) {
	o := &operationBinder{registry: b.registry(), handle: handle, parameters: parametersOf(in.bound), defaulted: findDefaultedTypes(in.bound)}
	op.MaxBodyBytes, op.SkipValidateBody = -1, in.bodyKind() == jsonBody
	in.register(b.api, op, o.afterHuma)
	o.humaBind = b.bind
	b.refuseNullLists(in.bound)

	if body, ok := in.bound.FieldByName("Body"); ok {
		o.body, o.bodyIndex = b.operation.RequestBody.Content[cmp.Or(body.Tag.Get("contentType"), "application/json")].Schema, body.Index
		if in.acceptUnknown {
			*o.body = *b.openSchema(o.body)
		}
	}
	for _, p := range b.operation.Parameters {
		if isCommaList(p) {
			o.commaLists = append(o.commaLists, p)
		}
	}
	if in.bodyKind() == formBody {
		o.describeForm(in.bound, b.operation.RequestBody.Content[edge.MultipartType].Schema)
	}
	return b.operation, o.beforeHuma
}

// refuseNullLists takes null from each list within root that must have items. Huma
// lets any slice be null, which would reach the handler as an empty one.
func (b *binder) refuseNullLists(root reflect.Type) {
	for t := range typesWithin(root, map[reflect.Type]bool{}) {
		object := b.registry().Map()[b.names[t]]
		if object == nil {
			continue
		}
		for _, f := range fieldsOf(t) {
			list := object.Properties[f.Member]
			if list != nil && list.MinItems != nil && *list.MinItems > 0 && f.Type.Kind() != reflect.Pointer && f.Tag.Get("nullable") == "" {
				list.Nullable = false
			}
		}
	}
}

func (o *operationBinder) describeForm(bound reflect.Type, form *huma.Schema) {
	raw, _ := bound.FieldByName("RawBody")
	data, typed := reflect.PointerTo(raw.Type).MethodByName("Data")
	if !typed {
		return
	}
	fields := data.Type.Out(0).Elem()
	o.formFields, o.defaulted, o.jsonFormFields = parametersOf(fields), findDefaultedTypes(fields), map[string]*huma.Schema{}
	for _, f := range o.formFields {
		mediaType, _, _ := strings.Cut(strings.ToLower(f.Tag.Get("contentType")), ";")
		isFile := f.Type == reflect.TypeFor[huma.FormFile]() || f.Type == reflect.TypeFor[[]huma.FormFile]()
		if !isFile && edge.IsJSON(strings.TrimSpace(mediaType)) {
			o.jsonFormFields[f.name] = form.Properties[f.name]
		}
	}
}

type requestKey struct{}

// beforeHuma validates the request's JSON, and then has Huma bind the request.
func (o *operationBinder) beforeHuma(request huma.Context) {
	x := request.Context().Value(exchangeKey{}).(*exchange)
	v := newValidator(o.registry, maxViolations)
	for _, p := range o.commaLists {
		v.longList(p, parameterText(request, p.In, p.Name))
	}
	if o.body != nil && len(x.body) > 0 && !v.full() {
		v.document(o.body, "body", x.body)
	}
	if len(o.jsonFormFields) > 0 {
		o.validateForm(v, request)
	}
	if len(v.found.Errors) > 0 {
		x.err = invalidRequest(violationsOf(v.found.Errors))
		if v.full() || o.body == nil {
			return
		}
		request = withoutBody{request} // Huma adds what is wrong with the parameters
	}
	o.humaBind(huma.WithValue(request, requestKey{}, request))
}

func (o *operationBinder) validateForm(v *validator, request huma.Context) {
	form, err := request.GetMultipartForm()
	if err != nil {
		return // Huma says why
	}
	for _, f := range o.formFields {
		values, schema := form.Value[f.name], o.jsonFormFields[f.name]
		if schema != nil && len(values) > 0 && values[0] != "" && !v.full() {
			v.document(schema, f.location(), []byte(values[0]))
		}
	}
}

type withoutBody struct{ humaContext }

func (withoutBody) BodyReader() io.Reader { return bytes.NewReader(nil) }

// afterHuma mends what Huma has bound, and hands it on if it is still valid.
func (o *operationBinder) afterHuma(ctx context.Context, bound any) {
	x := ctx.Value(exchangeKey{}).(*exchange)
	if x.err != nil {
		return
	}
	root := reflect.ValueOf(bound).Elem()
	r := &zeroRestorer{types: o.defaulted, request: ctx.Value(requestKey{}).(huma.Context), path: huma.NewPathBuffer(nil, 0)}
	changed := o.body != nil && r.document(root.FieldByIndex(o.bodyIndex), "body", x.body)
	changed = o.mendParameters(r, root) || changed
	changed = o.mendForm(r, root) || changed
	if changed {
		r.resolveAgain(root)
	}
	if len(r.refusals) > 0 {
		x.err = invalidRequest(violationsOf(r.refusals))
		return
	}
	o.handle(ctx, bound)
}

func (o *operationBinder) mendParameters(r *zeroRestorer, root reflect.Value) (changed bool) {
	for _, p := range o.parameters {
		v, err := root.FieldByIndexErr(p.Index)
		if err != nil {
			continue // inside a nil embedded struct
		}
		r.refuseNaN(v, p)
		if o.body != nil { // Huma overwrites zeros only as it binds a body
			changed = r.parameter(v, p) || changed
		}
	}
	return changed
}

func (o *operationBinder) mendForm(r *zeroRestorer, root reflect.Value) (changed bool) {
	if len(o.formFields) == 0 {
		return false
	}
	raw := root.FieldByName("RawBody")
	fields := raw.Addr().MethodByName("Data").Call(nil)[0].Elem()
	form, _ := reflect.TypeAssert[*multipart.Form](raw.FieldByName("Form"))
	for _, f := range o.formFields {
		v, err := fields.FieldByIndexErr(f.Index)
		if err != nil {
			continue
		}
		r.refuseNaN(v, f)
		if values := form.Value[f.name]; o.jsonFormFields[f.name] != nil && len(values) > 0 {
			changed = r.document(v, f.location(), []byte(values[0])) || changed
		}
	}
	return changed
}

func (r *zeroRestorer) refuseNaN(v reflect.Value, p parameter) {
	if holdsNaN(v) {
		r.refusals = append(r.refusals, &huma.ErrorDetail{Location: p.location(), Message: "expected number, not NaN"})
	}
}
