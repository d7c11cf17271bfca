package gulohttp

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

const (
	maxViolations     = 20
	maxViolationBytes = 300
)

// binder uses Huma to bind, validate and describe requests. Huma never answers
// one: its errors are worded here, so that its global NewError can be left alone.
type binder struct {
	api huma.API
	// The operation that was registered last, and its handler.
	operation *huma.Operation
	bind      func(huma.Context)
	names     map[reflect.Type]string
	taken     map[string]bool
}

func newBinder(title, version string) *binder {
	b := &binder{names: map[reflect.Type]string{}, taken: map[string]bool{}}
	format := huma.Format{Marshal: huma.DefaultJSONFormat.Marshal, Unmarshal: codec.DecodeJSON}
	b.api = huma.NewAPI(huma.Config{
		OpenAPI: &huma.OpenAPI{
			Info:       &huma.Info{Title: title, Version: version},
			Paths:      map[string]*huma.PathItem{},
			Components: &huma.Components{Schemas: huma.NewMapRegistry(schemaPrefix, b.name)},
		},
		Formats: map[string]huma.Format{"application/json": format, "json": format},
		Transformers: []huma.Transformer{func(ctx huma.Context, _ string, failure any) (any, error) {
			x := ctx.Context().Value(exchangeKey{}).(*exchange)
			x.err = humaFailure(failure, x.err)
			return nil, nil
		}},
	}, b)
	// Huma describes its own errors in every document. They must take no name that a user's type could want.
	b.names[reflect.TypeFor[huma.ErrorModel]()], b.names[reflect.TypeFor[huma.ErrorDetail]()] = unusedSchemas[0], unusedSchemas[1]
	return b
}

var unusedSchemas = [...]string{"huma.ErrorModel", "huma.ErrorDetail"}

func (b *binder) registry() huma.Registry { return b.api.OpenAPI().Components.Schemas }

// Handle and ServeHTTP make the binder Huma's adapter.
func (b *binder) Handle(operation *huma.Operation, bind func(huma.Context)) {
	b.operation, b.bind = operation, bind
}

func (*binder) ServeHTTP(http.ResponseWriter, *http.Request) {}

// name numbers types of one name from different packages, on which Huma would panic.
func (b *binder) name(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if name, known := b.names[t]; known {
		return name
	}
	base := huma.DefaultSchemaNamer(t, hint)
	if t.Kind() != reflect.Struct {
		return base
	}
	name := base
	for n := 2; b.taken[name]; n++ {
		name = base + strconv.Itoa(n)
	}
	b.names[t], b.taken[name] = name, true
	return name
}

// exchange is one request to a typed endpoint.
type exchange struct {
	request  *http.Request
	incoming *edge.Incoming
	body     []byte
	// What came of it. ran says that the handler did.
	response      edge.Response
	replayed, ran bool
	err           error
}

type (
	exchangeKey struct{}
	humaContext = huma.Context
)

// bindingContext gives Huma a body that has been read already.
type bindingContext struct {
	humaContext
	ctx      context.Context
	exchange *exchange
}

func (c bindingContext) Context() context.Context      { return c.ctx }
func (c bindingContext) BodyReader() io.Reader         { return bytes.NewReader(c.exchange.body) }
func (bindingContext) SetReadDeadline(time.Time) error { return nil }

// Header vouches for a content type that readBody has accepted, however it was spelt.
func (c bindingContext) Header(name string) string {
	if name == "Content-Type" && edge.IsJSON(edge.MediaType(c.exchange.request)) {
		return "application/json"
	}
	return c.humaContext.Header(name)
}

func (c bindingContext) GetMultipartForm() (*multipart.Form, error) {
	return edge.ParseForm(c.exchange.request, c.exchange.body)
}

// discardingWriter is the response writer that Huma gets, since Gulo writes the answer.
type discardingWriter struct{}

func (discardingWriter) Header() http.Header         { return http.Header{} }
func (discardingWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardingWriter) WriteHeader(int)             {}

// readBody refuses a body that Huma would misread, or change in silence.
func readBody(w http.ResponseWriter, r *http.Request, kind bodyKind, limit int64) ([]byte, error) {
	if kind == noBody {
		return nil, nil
	}
	unsupported := func(format string, args ...any) error {
		return edge.Refuse(message.InvalidArgument, edge.UnsupportedMediaType, format, args...)
	}
	mediaType, encoding := text.Storable(edge.MediaType(r), text.MaxName), r.Header.Get("Content-Encoding")
	switch {
	case kind != rawBody && !slices.Contains([]string{"", "identity"}, strings.ToLower(encoding)):
		return nil, unsupported("the body has the Content-Encoding %q: send it uncompressed", text.Storable(encoding, text.MaxName))
	case kind == jsonBody && mediaType != "" && !edge.IsJSON(mediaType):
		return nil, unsupported("the body's Content-Type is %q: send application/json", mediaType)
	case kind == formBody && !edge.IsForm(mediaType):
		return nil, unsupported("the body's Content-Type is %q: send %s or %s", mediaType, edge.MultipartType, edge.FormType)
	}
	body, err := edge.ReadBody(w, r, limit)
	if kind != jsonBody || err != nil {
		return body, err
	}
	if !utf8.Valid(body) {
		return nil, errNotUTF8
	}
	return bytes.TrimPrefix(body, edge.ByteOrderMark), nil
}

var errNotUTF8 = message.Errorf(message.InvalidArgument, "the body is not valid UTF-8, as JSON must be")
