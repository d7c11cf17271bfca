package edge

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/message"
)

// ErrUnusedKey is the start-up problem of a route that finds a key which nothing would claim.
var ErrUnusedKey = errors.New("it has a Key, but no policy takes one: give it a policy, or remove Key")

// Settings is how a route reads its requests. The public options explain each field.
type Settings struct {
	Engine *dedup.Engine
	Log    *slog.Logger
	Caller func(*http.Request) (message.Caller, error)
	// OwnCaller says that Caller is the route's own, and so is asked even about requests that take no claim.
	OwnCaller        bool
	Anonymous        bool
	Verify           func(*http.Request, []byte) error
	Key              func(*http.Request, []byte) (string, error)
	Header           string
	IdempotentWindow time.Duration
	MaxBodyBytes     int64
}

// NewEdge binds a policy to a route. A policy on a safe method is logged, and
// guards nothing. The edge is returned beside an error too, so that checks can go on.
func (s *Settings) NewEdge(method, path string, policy dedup.Policy) (*forward.Edge, error) {
	e := &forward.Edge{Name: method + " " + path, Log: s.Log, Abort: http.ErrAbortHandler}
	kind := policy.Rules().Kind
	if kind != dedup.KindOff && IsSafe(method) {
		s.Log.Warn("a policy on GET, HEAD or OPTIONS does nothing, since those change nothing", "operation", e.Name)
		return e, nil
	}
	var err, callerErr error
	e.Guard, err = s.Engine.Guard(dedup.Operation{Name: e.Name, Header: s.Header, IdempotentWindow: s.IdempotentWindow}, policy)
	if kind == dedup.KindIdempotent {
		callerErr = s.RequireCaller(e)
	}
	if err != nil && callerErr != nil {
		return e, fmt.Errorf("%w; and %w", err, callerErr)
	}
	return e, errors.Join(err, callerErr)
}

// RequireCaller is for an edge that may answer with a stored reply.
func (s *Settings) RequireCaller(e *forward.Edge) error {
	e.NeedsCaller = !s.Anonymous
	if e.NeedsCaller && s.Caller == nil {
		return forward.ErrNeedsCaller
	}
	return nil
}

// Answers is how one route words a repeat, and what it counts as a success.
type Answers struct {
	// DuplicateStatus, if set, replaces the 409 of DUPLICATE.
	DuplicateStatus int
	// ReplayHeaders are restored beside those that always are.
	ReplayHeaders []string
	// RedirectsSucceed makes a 302 or 303 keep its key.
	RedirectsSucceed bool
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

// Status returns the status that answers an error. ran says that the handler started.
func (a Answers) Status(err error, ran bool) int {
	public := message.Public(err)
	// A duplicate that a handler met on its way says nothing of this request's own effect.
	if a.DuplicateStatus != 0 && !ran && errors.Is(public, dedup.ErrDuplicate) {
		return a.DuplicateStatus
	}
	return StatusOf(public)
}

// Fail answers with an error.
func (a Answers) Fail(w http.ResponseWriter, err error, ran bool) {
	WriteProblem(w, a.Status(err, ran), message.Public(err))
}
