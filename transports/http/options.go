// Package gulohttp serves a bus over HTTP: typed endpoints that forward to
// handlers, with validation, RFC 9457 errors, OpenAPI 3.1 and health checks.
// Package httpdedup guards routes that have no bus, and has the client.
package gulohttp

import (
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/gulobus/gulo/message"
)

// Options configures a [Server].
type Options struct {
	// Addr is the TCP address to listen on. The default is ":8080". With port 0, [Server.Addr] gives the port.
	Addr string
	// Listener is served in place of Addr, and closed when the server stops.
	Listener net.Listener
	// DisableListener opens no port, for a [Server] that is mounted in the user's own router.
	DisableListener bool
	// TLS turns on TLS. By default the server speaks plain text.
	TLS *tls.Config

	// Caller authenticates every request to a typed or guarded endpoint, before
	// its body is read and on repeats too. An error without a code is answered 401.
	Caller func(*http.Request) (message.Caller, error)
	// Anonymous states that callers without a name may share stored replies.
	// Without it, an Idempotent policy needs Caller, and answers an empty caller 401.
	Anonymous bool

	// Header carries the key, for policies that name none. The default is "Idempotency-Key".
	Header string
	// IdempotentWindow is the window of routes' Idempotent policies that give none. The default is 1 hour.
	IdempotentWindow time.Duration
	// MaxBodyBytes limits each request's body. The default is 4 MiB, and a larger one gets 413.
	MaxBodyBytes int64
	// IOTimeout limits the time to read a request, and to write a typed endpoint's
	// response. It does not limit handlers. The default is 1 minute.
	IOTimeout time.Duration

	// MapError gives a code to an error that is not a *message.Error. If it is nil
	// or returns nil, the error is logged and answered 500.
	MapError func(error) *message.Error
	// Middleware wraps every route, first outermost. It runs before Caller, and handlers see the context values that it adds.
	Middleware []func(http.Handler) http.Handler

	// Title and Version name the API in /openapi.json. The defaults are "API" and "1".
	Title, Version string
}
