package gulohttp

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// operationID returns a name such as "post-orders-by-id-refunds" that no other operation has.
func (b *binder) operationID(method, path string) string {
	id := huma.GenerateOperationID(method, wildcard.ReplaceAllString(path, "{$1}"), struct{}{})
	for b.taken["operation "+id] {
		id += "-"
	}
	b.taken["operation "+id] = true
	return id
}

// describe adds to Huma's account of the request: the responses, the key's header and each refusal.
func (b *binder) describe(f *typedRoute, described manifest.Operation) {
	op := f.operation
	success := &huma.Response{Description: edge.StatusText(f.status), Headers: map[string]*huma.Param{}}
	if f.reply != nil && edge.HasBody(f.status) {
		success.Content = map[string]*huma.MediaType{"application/json": {Schema: b.schema(f.reply)}}
	}
	if f.location != nil {
		success.Headers["Location"] = header("Where the result is.")
	}
	if f.replays {
		success.Headers[edge.ReplayedHeader] = header("`true` if this is the stored answer to an earlier request.")
	}
	op.Responses = map[string]*huma.Response{strconv.Itoa(f.status): success, "default": b.problem("Any other failure.")}

	switch {
	case f.input.protobuf:
		op.RequestBody.Content["application/json"].Schema = b.schema(f.message)
	case f.body == formBody:
		form := op.RequestBody.Content[edge.MultipartType]
		if !hasFile(form.Schema) {
			op.RequestBody.Content[edge.FormType] = &huma.MediaType{Schema: form.Schema}
		}
	}

	if described.Policy != nil {
		op.Extensions = map[string]any{"x-gulo-policy": described.Policy, "x-gulo-guarantee": described.Guarantee}
	}
	handlers := f.target.Rules()
	b.describePolicy(f, f.guard.Rules(), f.guard.Rules().Header, !f.guard.Rules().Optional)
	if !f.enqueue && !edge.IsSafe(f.method) {
		b.describePolicy(f, handlers, f.handlerHeader, f.target.NeedsKey())
	} else if f.handlerHeader != "" && f.key == nil { // the refusals come later, in the queue
		describeHeader(op, handlers, f.handlerHeader, f.target.NeedsKey())
	}
}

func (b *binder) describePolicy(f *typedRoute, rules dedup.Rules, headerName string, required bool) {
	if rules.Kind == dedup.KindOff {
		return
	}
	if headerName != "" && f.key == nil {
		describeHeader(f.operation, rules, headerName, required)
	}
	for _, refusal := range []struct {
		err      error
		possible bool
	}{
		{dedup.ErrKeyMissing, !rules.Optional},
		{dedup.ErrKeyInvalid, true},
		{dedup.ErrDuplicate, rules.Kind == dedup.KindDeduplicated},
		{dedup.ErrInFlight, true},
		{dedup.ErrKeyReused, rules.RejectChangedPayload},
		{dedup.ErrReplyUnavailable, rules.Kind == dedup.KindIdempotent},
		{dedup.ErrOutcomeUnknown, rules.AtMostOnce},
		{dedup.ErrStoreUnavailable, true},
	} {
		if refusal.possible {
			b.describeRefusal(f, message.Public(refusal.err))
		}
	}
}

func describeHeader(op *huma.Operation, rules dedup.Rules, name string, required bool) {
	i := slices.IndexFunc(op.Parameters, func(p *huma.Param) bool { return p.In == "header" && strings.EqualFold(p.Name, name) })
	if i < 0 {
		shortest, longest := 1, text.MaxName
		i, op.Parameters = len(op.Parameters), append(op.Parameters, &huma.Param{
			Name: name, In: "header", Schema: &huma.Schema{Type: huma.TypeString, MinLength: &shortest, MaxLength: &longest},
		})
	}
	repeat := "is refused"
	if rules.Kind == dedup.KindIdempotent {
		repeat = "gets the first successful response"
	}
	parameter := op.Parameters[i]
	parameter.Required = parameter.Required || required
	parameter.Description = cmp.Or(parameter.Description,
		fmt.Sprintf("Identifies one logical request, and stays the same on each retry. Within %s of its completion, a repeat %s.", rules.Window, repeat))
}

func (b *binder) describeRefusal(f *typedRoute, refusal *message.Error) {
	status := edge.StatusOf(refusal)
	if refusal.Is(dedup.ErrDuplicate) {
		status = cmp.Or(f.answers.DuplicateStatus, status)
	}
	response := f.operation.Responses[strconv.Itoa(status)]
	if response == nil {
		response = &huma.Response{Description: edge.StatusText(status), Headers: map[string]*huma.Param{}}
		f.operation.Responses[strconv.Itoa(status)] = response
	}
	line := fmt.Sprintf("\n\n- `%s`: %s.", refusal.Reason, refusal.Text)
	if strings.Contains(response.Description, line) {
		return
	}
	response.Description += line
	if refusal.RetryAfter > 0 {
		response.Headers["Retry-After"] = header("Seconds to wait before a retry with the same key.")
	}
	if !edge.HasBody(status) {
		return
	}
	if response.Content == nil {
		response.Content = map[string]*huma.MediaType{}
	}
	if response.Content[edge.ProblemType] == nil {
		response.Content[edge.ProblemType] = &huma.MediaType{Schema: b.schema(reflect.TypeFor[edge.Problem]()), Examples: map[string]*huma.Example{}}
	}
	response.Content[edge.ProblemType].Examples[refusal.Reason] = &huma.Example{Value: edge.Problem{
		Title: http.StatusText(status), Status: status, Detail: refusal.Text, Code: refusal.Code.String(), Reason: refusal.Reason,
	}}
}

func (b *binder) problem(description string) *huma.Response {
	return &huma.Response{Description: description, Content: map[string]*huma.MediaType{edge.ProblemType: {Schema: b.schema(reflect.TypeFor[edge.Problem]())}}}
}

func (b *binder) schema(t reflect.Type) *huma.Schema {
	if isProtobuf(t) {
		name, _ := message.Name(reflect.Zero(t).Interface()) // every protobuf message has one
		return &huma.Schema{Type: huma.TypeObject, Description: "The JSON form of the protobuf message " + name + "."}
	}
	return b.registry().Schema(t, true, "Reply")
}

func header(description string) *huma.Param {
	return &huma.Param{Description: description, Schema: &huma.Schema{Type: huma.TypeString}}
}

func hasFile(form *huma.Schema) bool {
	for _, field := range form.Properties {
		if cmp.Or(field.Items, field).Format == "binary" {
			return true
		}
	}
	return false
}
