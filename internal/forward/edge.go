// Package forward is the sequence of an edge, written once for every transport.
// An edge is where a call enters: an HTTP route, an RPC or a subject.
//
// [Edge.Serve] is the outside of a call: it finds the caller, lets the transport
// bind the request, and logs a failure. Within it, [Edge.Forward] takes the
// fingerprint, validates, authorizes, claims the key, runs the handler and
// settles the claim. [Edge.Run] is Forward for code that is no handler.
// A transport supplies only what its wire decides, and words the answer.
package forward

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Edge is one route, RPC or subject. Only Name and Log are required. It must not change once it serves.
type Edge struct {
	// Name identifies the edge in logs, and is the operation that Guard was made for.
	Name string
	Log  *slog.Logger
	// NeedsCaller refuses a call whose caller has neither an ID nor a tenant. Set
	// it where a stored reply could otherwise reach a stranger: see [Edge.Replays].
	NeedsCaller bool

	// Guard enforces the edge's own policy, and is nil if it has none.
	Guard *dedup.Guard
	// Claimed says that the claim named Name is taken already, around the call of Forward.
	Claimed bool

	// Target is where Forward leads.
	Target port.Target
	// Enqueues says that Target stores the message, so that its handler's refusals would come too late for the caller.
	Enqueues bool
	// HandlerHeader carries the key of the handler's policy, and is empty if that needs none: see [HandlerHeader].
	HandlerHeader string

	// WireError gives a code to an error of the transport's own kind, such as a gRPC status, and returns nil for others.
	WireError func(error) *message.Error
	// MapError is the user's way to give a code to any other error.
	MapError func(error) *message.Error
	// Abort is a panic's value that is passed on, since the transport's server expects it.
	Abort error
}

// ErrNoCaller answers a call that needs a caller and names none.
var ErrNoCaller error = unauthenticated(nil)

// ErrNeedsCaller is the start-up problem of an edge that replays and cannot tell callers apart.
var ErrNeedsCaller = errors.New("it replays replies, so one caller could get another's: " +
	"set Options.Caller, or set Options.Anonymous if all callers may share keys")

// Replays reports whether the edge may answer with a stored reply, its own or its handler's.
func (e *Edge) Replays() bool {
	handlerReplays := e.Target != nil && !e.Enqueues && e.Target.Rules().Kind == dedup.KindIdempotent
	return handlerReplays || e.Guard.Rules().Kind == dedup.KindIdempotent
}

// NeedsKey reports whether every call whose sender gives no key is refused, by the edge's policy or by its handler's.
func (e *Edge) NeedsKey() bool {
	return (e.Guard != nil && !e.Guard.Rules().Optional) || (e.Target != nil && e.Target.NeedsKey())
}

// HandlerHeader returns the header that carries the key of a handler's policy:
// the policy's own, else the edge's, else the default. It is empty if the policy takes no key from the sender.
func HandlerHeader(handler dedup.Rules, edgeHeader string) string {
	if handler.Kind == dedup.KindOff || handler.KeyFromMessage {
		return ""
	}
	return cmp.Or(handler.Header, edgeHeader, dedup.DefaultHeader)
}

// TargetHeader is [HandlerHeader] for a target that may have several handlers. The
// rules of an event are its first guarded subscriber's, and a later one may need the sender's key.
func TargetHeader(target port.Target, edgeHeader string) string {
	rules := target.Rules()
	if rules.KeyFromMessage && target.NeedsKey() {
		rules = dedup.Rules{Kind: rules.Kind}
	}
	return HandlerHeader(rules, edgeHeader)
}

// HeaderRequestID names a request, as proxies and clients commonly do.
const HeaderRequestID = "X-Request-Id"

// WithID returns a request whose ID, the first value of [HeaderRequestID], becomes the
// correlation ID of all that it leads to. An ID that is too long or not printable is ignored.
func WithID(values []string) (request ambient.Subject) {
	if len(values) > 0 && text.CheckName(values[0]) == nil {
		request.CorrelationID = strings.TrimSpace(values[0])
	}
	return request
}

// Serve authenticates a call, and gives handle a context with its caller. If
// identify is nil, the caller is the one that ctx has. Serve turns a panic into
// an error, and logs each failure once. The transport answers with
// message.Public of the error, and logs nothing. request is what the wire says for log lines, as [WithID] makes it.
func (e *Edge) Serve(
	ctx context.Context, request ambient.Subject, identify func(context.Context) (message.Caller, error), handle func(context.Context) error,
) (err error) {
	ctx = &ambient.Trail{Context: ctx, Given: request}
	defer e.Recover(ctx, &err)
	authenticated, err := e.authenticate(ctx, identify)
	if err == nil {
		err = handle(authenticated)
	}
	if err != nil {
		err = e.withWireCode(err)
		e.logFailure(ctx, err)
	}
	return err
}

func (e *Edge) authenticate(ctx context.Context, identify func(context.Context) (message.Caller, error)) (context.Context, error) {
	if identify != nil {
		caller, err := identify(ctx)
		if err != nil {
			return nil, e.Unauthenticated(ctx, err)
		}
		ctx = message.WithCaller(ctx, caller)
	}
	if e.NeedsCaller && !HasCaller(ctx) {
		return nil, ErrNoCaller
	}
	return ctx, nil
}

// HasCaller reports whether the context's caller has an ID or a tenant.
func HasCaller(ctx context.Context) bool { return message.CallerFrom(ctx) != message.Caller{} }

// Unauthenticated words the error of a hook that checks credentials. One
// with a code keeps it, and so does one that the end of the call may have caused.
func (e *Edge) Unauthenticated(ctx context.Context, err error) error {
	err = e.withWireCode(err)
	if isCoded(err) || ctx.Err() != nil {
		return err
	}
	return unauthenticated(err)
}

func unauthenticated(cause error) *message.Error {
	return &message.Error{Code: message.Unauthenticated, Text: "the request has no valid credentials", Cause: cause}
}
