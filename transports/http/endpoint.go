package gulohttp

import (
	"context"
	"errors"
	"net/http"
	"reflect"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// Endpoint is one route of a [Server], made by [Post], [Get], [Enqueue], [Handle]
// or the like. A mistake in it, such as a message without a handler, fails the
// bus's Start, and so does the zero Endpoint.
type Endpoint struct {
	method, path   string
	message, reply reflect.Type
	enqueue        bool
	input          input
	// plain is set, with the whole pattern in path, for a route made by Handle.
	plain http.Handler

	policy   dedup.Policy
	answers  edge.Answers
	status   int
	location func(reply any) string
	// locationOf is the type that location takes.
	locationOf reflect.Type
	summary    string
	// allowUnknown lets the body have members that its type lacks.
	allowUnknown bool

	caller func(*http.Request) (message.Caller, error)
	verify func(*http.Request, []byte) error
	key    func(*http.Request, []byte) (string, error)
}

// Post forwards to the handler of M, which is the request's JSON body, and
// answers 200 with its reply. If R is struct{}, any handler of M fits and the answer is 204.
// A path with parameters, such as "/orders/{id}", needs [Bind].
func Post[M message.Message, R any](path string, options ...Option) Endpoint {
	return typed[M, R](http.MethodPost, path, bodyInput[M](), options)
}

// Put is [Post] for PUT.
func Put[M message.Message, R any](path string, options ...Option) Endpoint {
	return typed[M, R](http.MethodPut, path, bodyInput[M](), options)
}

// Patch is [Post] for PATCH.
func Patch[M message.Message, R any](path string, options ...Option) Endpoint {
	return typed[M, R](http.MethodPatch, path, bodyInput[M](), options)
}

// Get is [Post] for GET and HEAD, with M's fields bound by their path, query and header tags.
func Get[M message.Message, R any](path string, options ...Option) Endpoint {
	return typed[M, R](http.MethodGet, path, parameterInput[M](), options)
}

// Delete is [Get] for DELETE.
func Delete[M message.Message, R any](path string, options ...Option) Endpoint {
	return typed[M, R](http.MethodDelete, path, parameterInput[M](), options)
}

// Accepted is the answer of an [Enqueue] endpoint.
type Accepted struct {
	// ID is that of the message's envelope.
	ID string `json:"id"`
}

// Enqueue is a POST that sends or publishes M instead of waiting for its handler,
// and answers 202 with [Accepted] once the message is stored. Use it for slow
// work and for webhooks. What would doom the message is refused at once: a failed
// validation or authorization, and a missing key that a handler requires.
func Enqueue[M message.Message](path string, options ...Option) Endpoint {
	e := typed[M, Accepted](http.MethodPost, path, bodyInput[M](), options)
	e.enqueue = true
	return e
}

// Handle serves any handler, under a pattern as http.ServeMux takes it. Unless
// it has a policy, which works as in httpdedup.Middleware, Options.Caller is not
// asked. It is left out of the OpenAPI document.
func Handle(pattern string, handler http.Handler, options ...RouteOption) Endpoint {
	e := Endpoint{path: pattern, plain: handler}
	for _, option := range options {
		option.apply(&e)
	}
	return e
}

func typed[M message.Message, R any](method, path string, in input, options []Option) Endpoint {
	e := Endpoint{method: method, path: path, message: reflect.TypeFor[M](), input: in}
	if reply := reflect.TypeFor[R](); reply != reflect.TypeFor[struct{}]() {
		e.reply = reply
	}
	for _, option := range options {
		option.apply(&e)
	}
	return e
}

// Option adjusts a typed endpoint.
type Option interface{ apply(*Endpoint) }

// RouteOption adjusts a typed endpoint, or a route made by [Handle].
type RouteOption interface {
	Option
	forAnyRoute()
}

type option func(*Endpoint)

func (o option) apply(e *Endpoint) { o(e) }
func (option) forAnyRoute()        {}

// Dedup guards the route with a policy, whose keys belong to this route alone.
// Under dedup.Idempotent a repeat gets the whole first response. By default the
// key goes on to the handler's own policy, which other routes and transports share.
func Dedup(policy dedup.Policy) RouteOption {
	return option(func(e *Endpoint) { e.policy = policy })
}

// DuplicateStatus answers a repeat under dedup.Deduplicated with a 2xx. Use it
// for a sender that retries until it sees a success. The default is 409, and any other status fails start-up.
func DuplicateStatus(status int) RouteOption {
	return option(func(e *Endpoint) { e.answers.DuplicateStatus = status })
}

// ReplayHeaders names headers that a [Handle] route's replay restores, beside Content-Type, Content-Encoding and Location.
func ReplayHeaders(names ...string) RouteOption {
	return option(func(e *Endpoint) { e.answers.ReplayHeaders = append(e.answers.ReplayHeaders, names...) })
}

// RedirectsSucceed makes a [Handle] route's 302 or 303 keep its key, as a 2xx does.
// Use it for a form that redirects after a success, and never after a failure.
func RedirectsSucceed() RouteOption {
	return option(func(e *Endpoint) { e.answers.RedirectsSucceed = true })
}

// Status sets the status of a success, such as 201. The default is 200, 204
// without a reply, and 202 for [Enqueue]. Anything but a 2xx fails start-up.
func Status(status int) Option { return option(func(e *Endpoint) { e.status = status }) }

// Location gives a success its Location header, which a replay restores. R must be the endpoint's reply type, or start-up fails.
func Location[R any](of func(R) string) Option {
	return option(func(e *Endpoint) {
		e.locationOf = reflect.TypeFor[R]()
		e.location = func(reply any) string {
			typed, _ := reply.(R)
			return of(typed)
		}
	})
}

// Summary describes the endpoint in the OpenAPI document.
func Summary(summary string) Option { return option(func(e *Endpoint) { e.summary = summary }) }

// Bind reads the request into an In, and makes the message from that. In is an
// input struct of Huma's: fields with path, query and header tags, a JSON Body,
// or a RawBody of huma.MultipartFormFiles, which takes either kind of form. An
// error without a code from toMessage is answered 400, with its text.
func Bind[In any, M message.Message](toMessage func(context.Context, In) (M, error)) Option {
	return option(func(e *Endpoint) {
		e.input = inputOf(func(ctx context.Context, in *In) (M, error) {
			msg, err := toMessage(ctx, *in)
			if _, coded := errors.AsType[*message.Error](err); err != nil && !coded {
				err = message.Errorf(message.InvalidArgument, "%w", err)
			}
			return msg, err
		})
	})
}
