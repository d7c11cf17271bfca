package gulohttp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

var wildcard = regexp.MustCompile(`\{(\w+)(?:\.\.\.)?\}`)

// checker binds endpoints to handlers at start-up, and collects all that is wrong.
type checker struct {
	server     *Server
	binder     *binder
	mux        *http.ServeMux
	operations []manifest.Operation
	problems   []error
}

func (t transport) Check() ([]manifest.Operation, []error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checked = true
	o := t.options
	c := &checker{server: t.Server, binder: newBinder(cmp.Or(o.Title, "API"), cmp.Or(o.Version, "1")), mux: http.NewServeMux()}
	if o.MaxBodyBytes < 0 || o.IOTimeout < 0 || o.IdempotentWindow < 0 {
		c.report("options", errors.New("MaxBodyBytes, IOTimeout and IdempotentWindow cannot be negative"))
	}
	if (o.Addr != "" && o.Listener != nil) || (o.DisableListener && (o.Addr != "" || o.Listener != nil)) {
		c.report("options", errors.New("set at most one of Addr, Listener and DisableListener"))
	}

	// Sorted, so that the document does not depend on the order of modules.
	slices.SortStableFunc(t.endpoints, func(x, y Endpoint) int { return cmp.Or(cmp.Compare(x.path, y.path), cmp.Compare(x.method, y.method)) })
	for _, e := range t.endpoints {
		c.add(e)
	}
	schemas := c.binder.api.OpenAPI().Components.Schemas.Map()
	for _, name := range unusedSchemas {
		delete(schemas, name)
	}
	document, err := json.Marshal(c.binder.api.OpenAPI())
	c.report("OpenAPI document", err)
	t.addBuiltIn(c.mux, document)

	var routes http.Handler = c.mux
	for _, wrap := range slices.Backward(o.Middleware) {
		routes = wrap(routes)
	}
	if len(c.problems) == 0 {
		t.routes.Store(&routes)
	}
	return c.operations, c.problems
}

func (c *checker) report(subject string, err error) {
	if err != nil {
		c.problems = append(c.problems, fmt.Errorf("HTTP %s: %w", subject, err))
	}
}

// add recovers, since Huma and the router report a bad declaration by panicking.
func (c *checker) add(e Endpoint) {
	name := strings.TrimSpace(e.method + " " + e.path)
	defer func() {
		if value := recover(); value != nil {
			c.report(name, fmt.Errorf("%v", value))
		}
	}()
	switch {
	case e.plain != nil:
		c.addPlain(e)
	case e.message == nil:
		c.report(name, errors.New("it has no handler: make an endpoint with Post, Get, Handle or the like"))
	default:
		c.addTyped(&typedRoute{Endpoint: e, server: c.server, settings: e.settingsWithin(c.server.settings), name: name})
	}
}

func (c *checker) addPlain(e Endpoint) {
	route, err := edge.NewRoute(e.settingsWithin(c.server.settings), e.path, e.policy, e.answers)
	if err != nil {
		c.report(e.path, err)
		return
	}
	c.mux.Handle(e.path, route.Wrap(e.plain))
	if e.policy.Rules().Kind == dedup.KindOff {
		c.operations = append(c.operations, port.Describe(manifest.KindHTTP, e.path, dedup.Rules{}, false))
		return
	}
	for _, guarded := range route.Edges {
		c.list(e, port.Describe(manifest.KindHTTP, guarded.Name, guarded.Guard.Rules(), false))
	}
}

// list adds an endpoint's operation to the manifest.
func (c *checker) list(e Endpoint, operation manifest.Operation) {
	if e.key != nil && operation.Policy != nil {
		operation.Policy.Header = ""
	}
	c.operations = append(c.operations, operation)
}

func (c *checker) addTyped(f *typedRoute) {
	check := func(wrong bool, format string, args ...any) {
		if wrong {
			c.report(f.name, fmt.Errorf(format, args...))
		}
	}
	switch {
	case f.enqueue:
		f.status = cmp.Or(f.status, http.StatusAccepted)
	case f.reply == nil:
		f.status = cmp.Or(f.status, http.StatusNoContent)
	default:
		f.status = cmp.Or(f.status, http.StatusOK)
	}
	check(!edge.IsSuccess(f.status), "its Status is %d: choose a 2xx", f.status)
	check(f.location != nil && f.locationOf != cmp.Or(f.reply, reflect.TypeFor[struct{}]()), "its Location takes a %v, but its reply is a %v", f.locationOf, f.reply)
	check(f.input.message != f.message, "its Bind makes a %s, but its message is a %s", f.input.message, f.message)
	check(len(f.answers.ReplayHeaders) > 0, "its handler sets no headers: ReplayHeaders is for routes made by Handle")
	check(f.answers.RedirectsSucceed, "its handler sets no status: RedirectsSucceed is for routes made by Handle")
	c.report(f.name, f.answers.Check())

	var err error
	f.edge, err = f.settings.NewEdge(f.method, f.path, f.policy)
	c.report(f.name, err)
	f.edge.Enqueues, f.edge.MapError = f.enqueue, c.server.options.MapError
	f.guard = f.edge.Guard
	c.bindHandler(f)
	if f.input.bound.Kind() != reflect.Struct {
		check(true, "its input is a %s, and must be a struct: use Bind", f.input.bound)
		return
	}
	if f.allowUnknown {
		f.input = f.input.acceptingUnknownMembers()
	}
	f.body = f.input.bodyKind()
	if f.guard.Rules().Kind == dedup.KindIdempotent {
		f.fingerprint, err = fingerprinter(f.input)
		c.report(f.name, err)
	}

	pattern := f.name
	if strings.HasSuffix(pattern, "/") {
		pattern += "{$}" // or it would match every path below
	}
	c.mux.Handle(pattern, f)
	f.operation, f.bind = c.binder.register(f.input, huma.Operation{
		Method: f.method, Path: wildcard.ReplaceAllString(f.path, "{$1}"), Summary: f.summary,
		OperationID: c.binder.operationID(f.method, f.path),
	}, f.handle)
	c.report(f.name, checkPathParameters(f))
	if f.target != nil {
		described := f.target.Describe(manifest.KindHTTP, f.name, f.guard.Rules(), f.handlerHeader)
		c.list(f.Endpoint, described)
		c.binder.describe(f, described)
	}
}

func (c *checker) bindHandler(f *typedRoute) {
	var err error
	if f.enqueue {
		f.target, err = c.server.port.Enqueuer(f.message)
	} else {
		f.target, err = c.server.port.Target(f.message, f.reply, handler.Unary)
	}
	if err != nil {
		c.report(f.name, err)
		return
	}
	if !edge.IsSafe(f.method) {
		f.handlerHeader = forward.TargetHeader(f.target, cmp.Or(f.guard.Rules().Header, f.settings.Header))
	} else if f.target.NeedsKey() {
		c.report(f.name, fmt.Errorf("handler %s needs a key, which a GET never passes on: use POST, or make the policy dedup.Optional", f.target.Operation()))
	}
	if f.key != nil && f.handlerHeader == "" && f.policy.Rules().Kind == dedup.KindOff {
		c.report(f.name, edge.ErrUnusedKey)
	}
	f.edge.Target, f.edge.HandlerHeader = f.target, f.handlerHeader
	f.replays = f.edge.Replays()
	if f.replays && !f.edge.NeedsCaller {
		c.report(f.name, f.settings.RequireCaller(f.edge))
	}
}

// fingerprinter hashes all that Huma binds, but for a raw body or a form.
func fingerprinter(in input) (fingerprint.Func, error) {
	if !in.protobuf {
		return fingerprint.ForFields(in.bound, func(field reflect.StructField) bool { return field.Name != "RawBody" })
	}
	ofMessage, err := fingerprint.For(in.message)
	return func(bound any) (fingerprint.Sum, error) {
		msg, err := in.toMessage(context.Background(), bound)
		if err != nil {
			return fingerprint.Sum{}, err
		}
		return ofMessage(msg)
	}, err
}

func checkPathParameters(f *typedRoute) error {
	var inPath, bound []string
	for _, match := range wildcard.FindAllStringSubmatch(f.path, -1) {
		inPath = append(inPath, match[1])
	}
	for _, parameter := range f.operation.Parameters {
		if parameter.In == "path" {
			bound = append(bound, parameter.Name)
		}
	}
	slices.Sort(inPath)
	slices.Sort(bound)
	if !slices.Equal(inPath, slices.Compact(bound)) {
		return fmt.Errorf("its path has the parameters %q, but its input binds %q: give each a field with a path tag, through Bind if there is a body", inPath, bound)
	}
	return nil
}
