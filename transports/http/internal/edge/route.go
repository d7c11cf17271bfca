package edge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
)

// Settings is what all of a server's routes share.
type Settings struct {
	Engine           *dedup.Engine
	Log              *slog.Logger
	Caller           func(*http.Request) (message.Caller, error)
	Anonymous        bool
	Header           string
	IdempotentWindow time.Duration
	MaxBodyBytes     int64
}

// Answers is how one route words a repeat.
type Answers struct {
	// DuplicateStatus, if set, replaces the 409 of DUPLICATE.
	DuplicateStatus int
	// ReplayHeaders are restored beside those that always are.
	ReplayHeaders []string
}

// Check says what is wrong with the answers.
func (a Answers) Check() error {
	if a.DuplicateStatus != 0 && a.DuplicateStatus != http.StatusConflict && !IsSuccess(a.DuplicateStatus) {
		return fmt.Errorf("its DuplicateStatus is %d: choose a 2xx", a.DuplicateStatus)
	}
	if slices.ContainsFunc(a.ReplayHeaders, func(name string) bool { return strings.EqualFold(name, "Set-Cookie") }) {
		return errors.New("cookies are never replayed: take Set-Cookie out of its ReplayHeaders")
	}
	return nil
}

// Fail answers with an error.
func (a Answers) Fail(w http.ResponseWriter, err error, ran bool) {
	public := message.Public(err)
	status := StatusOf(public)
	// A duplicate that a handler met on its way says nothing of this request's own effect.
	if a.DuplicateStatus != 0 && !ran && errors.Is(public, dedup.ErrDuplicate) {
		status = a.DuplicateStatus
	}
	WriteProblem(w, status, public)
}

// Guard binds a policy to a route. A policy on a safe method is logged, and gives a nil guard.
func (s *Settings) Guard(method, path string, policy dedup.Policy) (*dedup.Guard, error) {
	name, kind := method+" "+path, policy.Rules().Kind
	if kind != dedup.KindOff && IsSafe(method) {
		s.Log.Warn("a policy on GET, HEAD or OPTIONS does nothing, since those change nothing", "operation", name)
		return nil, nil
	}
	guard, err := s.Engine.Guard(dedup.Operation{Name: name, Header: s.Header, IdempotentWindow: s.IdempotentWindow}, policy)
	if kind == dedup.KindIdempotent && s.Caller == nil && !s.Anonymous {
		if err != nil {
			return nil, fmt.Errorf("%w; and %w", err, ErrNeedsCaller)
		}
		return nil, ErrNeedsCaller
	}
	return guard, err
}

// Route guards an http.Handler that knows nothing of Gulo.
type Route struct {
	settings *Settings
	answers  Answers
	// Guards has an entry for each method that is guarded. That of "OTHER" stands for all uncommon methods.
	Guards  map[string]*dedup.Guard
	path    string
	headers []string
}

const otherMethods = "OTHER"

// NewRoute takes a pattern as http.ServeMux does: a path, which a method may precede.
func NewRoute(settings *Settings, pattern string, policy dedup.Policy, answers Answers) (*Route, error) {
	r := &Route{settings: settings, answers: answers, Guards: map[string]*dedup.Guard{}, path: strings.TrimSpace(pattern)}
	methods := []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, otherMethods}
	if words := strings.Fields(pattern); len(words) == 2 {
		methods, r.path = []string{strings.ToUpper(words[0])}, words[1]
	}
	if !strings.Contains(r.path, "/") || strings.ContainsAny(r.path, " \t") {
		return nil, errors.New(`its pattern must be a path, with or without a method, such as "POST /orders"`)
	}
	for _, method := range methods {
		guard, err := settings.Guard(method, r.path, policy)
		if err != nil {
			return nil, err
		}
		r.Guards[method] = guard
	}
	r.headers = []string{"Content-Type", "Content-Encoding", "Location"}
	for _, name := range answers.ReplayHeaders {
		if name = http.CanonicalHeaderKey(name); !slices.Contains(r.headers, name) {
			r.headers = append(r.headers, name)
		}
	}
	return r, answers.Check()
}

// Operation returns the name under which a method's claims are stored.
func (r *Route) Operation(method string) string { return method + " " + r.path }

// Wrap guards next.
func (r *Route) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		method := request.Method
		if _, named := r.Guards[method]; !named && len(r.Guards) > 1 {
			method = otherMethods
		} else if !named { // the router sent another method here than the pattern names, and it must not pass unguarded
			method = slices.Collect(maps.Keys(r.Guards))[0]
		}
		if guard := r.Guards[method]; guard == nil || IsSafe(request.Method) {
			next.ServeHTTP(w, request)
		} else {
			r.serve(w, request, guard, r.Operation(method), next)
		}
	})
}

type failureKey struct{}

// NoteFailure gives the guard around ctx, if any, the error that its handler answered with.
func NoteFailure(ctx context.Context, err error) {
	if failure, ok := ctx.Value(failureKey{}).(*error); ok {
		*failure = err
	}
}

var errNoSuccess = errors.New("the response was not a 2xx")

func (r *Route) serve(w http.ResponseWriter, request *http.Request, guard *dedup.Guard, operation string, next http.Handler) {
	s := r.settings
	held, outerHeader := newCapture(w, s.Engine.MaxReplyBytes()), w.Header().Clone()
	ran := false
	fail := func(err error) {
		if held.sent {
			panic(http.ErrAbortHandler) // the client must not take half a response for a success
		}
		if ran {
			clear(w.Header())
			maps.Copy(w.Header(), outerHeader)
		}
		r.answers.Fail(w, err, ran)
		Linger(w, request, err)
	}
	defer func() {
		if value := recover(); value != nil {
			fail(Panicked(request.Context(), s.Log, operation, value))
		}
	}()

	ctx, call, err := r.read(w, request, guard.Rules())
	var (
		result  dedup.Result
		failure error
	)
	if err == nil {
		result, err = guard.Do(ctx, call, func(ctx context.Context) ([]byte, error) {
			ran = true
			next.ServeHTTP(held.writer(), request.WithContext(context.WithValue(ctx, failureKey{}, &failure)))
			if held.status == 0 && ctx.Err() != nil {
				return nil, ctx.Err() // a handler that gave up in silence has not succeeded
			}
			if held.writeHeader(http.StatusOK); failure == nil && !IsSuccess(held.status) {
				failure = errNoSuccess
			}
			return held.stored(r.headers), failure
		})
	}
	switch {
	case result.Replayed:
		Replay(w, result.Reply)
	case err == nil || (failure != nil && errors.Is(err, failure)):
		if err != nil && !errors.Is(err, errNoSuccess) {
			LogFailure(ctx, s.Log, operation, err)
		}
		held.send()
	default:
		LogFailure(ctx, s.Log, operation, err)
		fail(err)
	}
}

// read authenticates the request and finds its key. It reads the body only if a fingerprint needs it.
func (r *Route) read(w http.ResponseWriter, request *http.Request, rules dedup.Rules) (ctx context.Context, call dedup.Call, err error) {
	s := r.settings
	if ctx, err = s.Authenticate(Trace(request), request, rules.Kind == dedup.KindIdempotent); err != nil {
		return ctx, call, err
	}
	if call.Key, err = dedup.ParseKey(request.Header.Values(rules.Header)); err != nil || call.Key == "" || rules.Kind != dedup.KindIdempotent {
		return ctx, call, err
	}
	var body []byte
	if rules.RejectChangedPayload || !IsForm(MediaType(request)) {
		if body, err = ReadBody(w, request, s.MaxBodyBytes); err != nil {
			return ctx, call, err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	call.Fingerprint = func() ([32]byte, error) {
		return Fingerprint(request.URL, nil, BodySum(request, body, rules.RejectChangedPayload)), nil
	}
	return ctx, call, nil
}

// Replay answers with a stored response.
func Replay(w http.ResponseWriter, stored []byte) {
	if response, ok := DecodeResponse(stored); ok {
		response.Write(w, true)
	} else {
		Answers{}.Fail(w, dedup.ErrReplyUnavailable, false)
	}
}
