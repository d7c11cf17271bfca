// Package httpdedup guards plain net/http handlers, and retries requests to
// them. It needs no bus, and links neither Huma nor fx.
package httpdedup

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// Options configures [Middleware]. The zero value suits dedup.Deduplicated with
// the key in a header. Copy it to vary one route.
type Options struct {
	// Caller authenticates each guarded request before its claim, on repeats too.
	// An error without a code is answered 401.
	Caller func(*http.Request) (message.Caller, error)
	// Anonymous states that callers without a name may share keys and stored
	// replies. Without it, an Idempotent policy needs Caller, and answers an empty caller 401.
	Anonymous bool

	// Verify checks a signature over the raw body, on every request and before any
	// claim, so that a forged request cannot use up a key. An error without a code is answered 401.
	Verify func(r *http.Request, body []byte) error

	// Header carries the key, for policies that name none. The default is "Idempotency-Key".
	Header string
	// Key finds the key in place of a header, such as in a webhook's body or a form's
	// field. It returns "" if there is none. An error without a code is answered 400, with its text.
	Key func(r *http.Request, body []byte) (string, error)
	// IdempotentWindow is the window of Idempotent policies that give none. The default is 1 hour.
	IdempotentWindow time.Duration
	// MaxBodyBytes limits a body that is read for its fingerprint, Verify or Key.
	// The default is 4 MiB, and a larger one gets 413.
	MaxBodyBytes int64

	// DuplicateStatus is a 2xx that answers a repeat under dedup.Deduplicated. The default is 409.
	DuplicateStatus int
	// RedirectsSucceed makes a 302 or 303 keep the key, as a 2xx does, so that a form
	// posted twice takes effect once. Leave it off if the route redirects after a failure too.
	RedirectsSucceed bool
	// ReplayHeaders are restored in a replay, beside Content-Type, Content-Encoding and Location.
	ReplayHeaders []string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Middleware returns a guard for one route, or says why the route cannot honour
// the policy. The engine is that of a durability.Deduplicator or a bus. Put
// authorization outside the guard, so that it runs on repeats too.
//
// The pattern, such as "POST /orders/{id}/refunds", scopes the route's keys:
// under a new one, live keys run again. Without a method it covers each but GET,
// HEAD and OPTIONS, which always pass.
//
// A 2xx completes the claim, and any other status or a panic releases it. The
// response is held back until then, unless it is flushed or too large to store.
// A route that writes nothing after its client has hung up counts as having given up.
func Middleware(engine *dedup.Engine, pattern string, policy dedup.Policy, options Options) (func(http.Handler) http.Handler, error) {
	if options.MaxBodyBytes < 0 {
		return nil, fmt.Errorf("HTTP %s: option MaxBodyBytes is negative: make it positive, or zero for the default", pattern)
	}
	route, err := edge.NewRoute(&edge.Settings{
		Engine: engine, Log: cmp.Or(options.Logger, slog.Default()), Caller: options.Caller, Anonymous: options.Anonymous,
		Verify: options.Verify, Key: options.Key,
		Header: options.Header, IdempotentWindow: options.IdempotentWindow, MaxBodyBytes: cmp.Or(options.MaxBodyBytes, setting.MaxBodyBytes),
	}, pattern, policy, edge.Answers{DuplicateStatus: options.DuplicateStatus, ReplayHeaders: options.ReplayHeaders, RedirectsSucceed: options.RedirectsSucceed})
	if err != nil {
		return nil, fmt.Errorf("HTTP %s: %w", pattern, err)
	}
	return route.Wrap, nil
}

// Fail answers a request with the RFC 9457 problem for err, which is not nil.
// The guard around it heeds the marks of dedup.Keep and dedup.Release.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	edge.NoteFailure(r.Context(), err)
	edge.Answers{}.Fail(w, err, true)
}
