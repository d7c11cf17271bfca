package edge

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/forward"
)

// Route guards an http.Handler that knows nothing of Gulo.
type Route struct {
	settings *Settings
	answers  Answers
	// Edges has an entry for each method of the pattern. That of "OTHER" stands for all uncommon methods.
	Edges map[string]*forward.Edge
	// unguarded serves the requests that take no claim.
	unguarded *forward.Edge
	headers   []string
	hangUp    sync.Once
}

const otherMethods = "OTHER"

// NewRoute takes a pattern as http.ServeMux does: a path, which a method may precede.
func NewRoute(settings *Settings, pattern string, policy dedup.Policy, answers Answers) (*Route, error) {
	methods, path := []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, otherMethods}, strings.TrimSpace(pattern)
	if words := strings.Fields(pattern); len(words) == 2 {
		methods, path = []string{strings.ToUpper(words[0])}, words[1]
	}
	if !strings.Contains(path, "/") || strings.ContainsAny(path, " \t") {
		return nil, errors.New(`its pattern must be a path, with or without a method, such as "POST /orders"`)
	}
	if settings.Key != nil && policy.Rules().Kind == dedup.KindOff {
		return nil, ErrUnusedKey
	}
	r := &Route{
		settings: settings, answers: answers, Edges: map[string]*forward.Edge{},
		unguarded: &forward.Edge{Name: pattern, Log: settings.Log, Abort: http.ErrAbortHandler},
	}
	for _, method := range methods {
		e, err := settings.NewEdge(method, path, policy)
		if err != nil {
			return nil, err
		}
		r.Edges[method] = e
	}
	r.headers = []string{"Content-Type", "Content-Encoding", "Location"}
	for _, name := range answers.ReplayHeaders {
		name = http.CanonicalHeaderKey(name)
		if !slices.Contains(r.headers, name) {
			r.headers = append(r.headers, name)
		}
	}
	return r, answers.Check()
}

// Wrap guards next.
func (r *Route) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		e := r.edgeFor(request.Method)
		switch {
		case e.Guard != nil && !IsSafe(request.Method):
			r.serveGuarded(w, request, e, next)
		case r.settings.Verify != nil || r.settings.OwnCaller:
			r.serveUnguarded(w, request, next)
		default:
			next.ServeHTTP(w, request)
		}
	})
}

func (r *Route) edgeFor(method string) *forward.Edge {
	if e := r.Edges[method]; e != nil {
		return e
	}
	if e := r.Edges[otherMethods]; e != nil {
		return e
	}
	// The router sent another method here than the one that the pattern names, and it must not pass unguarded.
	return slices.Collect(maps.Values(r.Edges))[0]
}

// serveUnguarded applies the route's own checks, which no method and no policy may get around.
func (r *Route) serveUnguarded(w http.ResponseWriter, request *http.Request, next http.Handler) {
	in := r.settings.Receive(w, request, r.unguarded)
	if !r.settings.OwnCaller {
		in.caller = nil
	}
	admitted := request
	err := in.Serve(Trace(request), func(ctx context.Context) error {
		admitted = request.WithContext(ctx)
		return nil
	})
	if err != nil {
		r.answers.Fail(w, err, false)
		Linger(w, request, err)
		return
	}
	next.ServeHTTP(w, admitted)
}

type failureKey struct{}

// NoteFailure gives the guard around ctx, if any, the error that its handler answered with.
func NoteFailure(ctx context.Context, err error) {
	if failure, ok := ctx.Value(failureKey{}).(*error); ok {
		*failure = err
	}
}

var errNoSuccess = errors.New("the response was not a success")

// guardedRequest is one request on its way through a Route.
type guardedRequest struct {
	*Incoming
	route    *Route
	next     http.Handler
	captured *capture
	replay   *Replay
	ran      bool
	// failure is the error that the captured response stands for.
	failure error
}

func (r *Route) serveGuarded(w http.ResponseWriter, request *http.Request, e *forward.Edge, next http.Handler) {
	g := &guardedRequest{
		Incoming: r.settings.Receive(w, request, e), route: r, next: next,
		captured: newCapture(w, r.settings.Engine.MaxReplyBytes(), &r.answers),
	}
	outerHeader := w.Header().Clone()
	err := g.Serve(Trace(request), g.claimAndRun)
	switch {
	case g.replay != nil:
		g.replay.Write(w)
	case err == nil || (g.failure != nil && errors.Is(err, g.failure)):
		g.captured.send()
	case g.captured.sent:
		panic(http.ErrAbortHandler) // the client must not take half a response for a success
	default:
		if g.ran {
			clear(w.Header())
			maps.Copy(w.Header(), outerHeader)
		}
		r.answers.Fail(w, err, g.ran)
		Linger(w, request, err)
	}
}

func (g *guardedRequest) claimAndRun(ctx context.Context) error {
	_, err := g.edge.Run(ctx, forward.Request{
		Key:         func(header string) (string, error) { return g.Key(ctx, header) },
		Fingerprint: g.fingerprint,
		Replay: func(stored []byte) (err error) {
			g.replay, err = NewReplay(stored, g.request)
			return err
		},
	}, g.run)
	if errors.Is(err, errNoSuccess) {
		return nil // the route has answered in its own words
	}
	return err
}

// fingerprint leaves a form unread, unless its fields are compared.
func (g *guardedRequest) fingerprint() (sum [32]byte, err error) {
	compareForms := g.edge.Guard.Rules().RejectChangedPayload
	var body []byte
	if compareForms || !IsForm(MediaType(g.request)) {
		body, err = g.readBody()
		if err != nil {
			return sum, err
		}
	}
	return Fingerprint(g.request.URL, nil, BodySum(g.request, body, compareForms)), nil
}

func (g *guardedRequest) run(ctx context.Context) ([]byte, error) {
	g.ran = true
	g.next.ServeHTTP(g.captured.writer(), g.request.WithContext(context.WithValue(ctx, failureKey{}, &g.failure)))
	if g.captured.status == 0 && ctx.Err() != nil {
		// Silence means 200, but it is also how a route gives up, and giving up must not keep the key.
		if g.request.Context().Err() != nil {
			g.route.hangUp.Do(func() { g.edge.Log.WarnContext(ctx, hangUpWarning, "operation", g.edge.Name) })
		}
		return nil, ctx.Err()
	}
	g.captured.writeHeader(http.StatusOK)
	if g.failure == nil && !g.captured.succeeded() {
		g.failure = errNoSuccess
	}
	if g.failure != nil {
		return nil, g.failure
	}
	return g.captured.stored(g.request, g.route.headers), nil
}

const hangUpWarning = "a client hung up and the route returned without writing, which counts as giving up, so a retry may run it again: " +
	"write a status after a success, seal the claim in the route's transaction, or add dedup.Detach"
