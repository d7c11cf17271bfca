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
		c.addTyped(&typedRoute{Endpoint: e, server: c.server, name: name})
	}
}

func (c *checker) addPlain(e Endpoint) {
	route, err := edge.NewRoute(c.server.settings, e.path, e.policy, e.answers)
	if c.report(e.path, err); err != nil {
		return
	}
	c.mux.Handle(e.path, route.Wrap(e.plain))
	if e.policy.Rules().Kind == dedup.KindOff {
		c.operations = append(c.operations, port.Describe(manifest.KindHTTP, e.path, dedup.Rules{}, false))
		return
	}
	for method, guard := range route.Guards {
		c.operations = append(c.operations, port.Describe(manifest.KindHTTP, route.Operation(method), guard.Rules(), false))
	}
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
	c.report(f.name, f.answers.Check())

	var err error
	f.guard, err = c.server.settings.Guard(f.method, f.path, f.policy)
	c.report(f.name, err)
	f.replays = f.policy.Rules().Kind == dedup.KindIdempotent && !edge.IsSafe(f.method)
	c.bindHandler(f)
	if f.input.bound.Kind() != reflect.Struct {
		check(true, "its input is a %s, and must be a struct: use Bind", f.input.bound)
		return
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
		c.operations = append(c.operations, described)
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
	if c.report(f.name, err); err != nil {
		return
	}
	rules, settings := f.target.Rules(), c.server.settings
	if edge.IsSafe(f.method) {
		if f.target.NeedsKey() {
			c.report(f.name, fmt.Errorf("handler %s needs a key, which a GET never passes on: use POST, or make the policy dedup.Optional", f.target.Operation()))
		}
	} else if rules.Kind != dedup.KindOff && !rules.KeyFromMessage {
		f.handlerHeader = cmp.Or(rules.Header, f.guard.Rules().Header, settings.Header, dedup.DefaultHeader)
	}
	if rules.Kind == dedup.KindIdempotent && !f.enqueue && !f.replays {
		if f.replays = true; settings.Caller == nil && !settings.Anonymous {
			c.report(f.name, edge.ErrNeedsCaller)
		}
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
