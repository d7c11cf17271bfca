// Package gulogrpc serves a bus over gRPC, and guards gRPC servers that have no bus.
//
// A [Server] takes services in three styles: [ProtoFirst], [CodeFirst] and
// [HandWritten]. [Interceptors] guard a *grpc.Server that the user owns. A
// [Retrier] gives a client's calls their keys, and retries them safely.
package gulogrpc

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"google.golang.org/grpc"

	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

const (
	defaultAddr = ":9090"
	// keptGoroutines spare calls the growing of a new stack. They are no limit: further calls get new ones.
	keptGoroutines = 128
)

// Options configures a [Server].
type Options struct {
	// Addr is the TCP address to listen on. The default is ":9090". With port 0, [Server.Addr] gives the port.
	Addr string
	// Listener is served in place of Addr, and closed when the server stops.
	Listener net.Listener
	// TLS turns on TLS. By default the server speaks plain text.
	TLS *tls.Config

	// Caller authenticates every call but those of health and reflection, before
	// its claim and on repeats too. The context holds the metadata, the peer and
	// grpc.Method. An error without a code is answered as Unauthenticated.
	Caller func(context.Context) (message.Caller, error)
	// Anonymous states that callers without a name may share stored replies.
	// Without it, an Idempotent policy needs Caller, and refuses an empty caller.
	Anonymous bool

	// Header is the metadata that carries the key, for policies that name none. The default is "idempotency-key".
	Header string
	// IdempotentWindow is the window of RPCs' Idempotent policies that give none. The default is 1 hour.
	IdempotentWindow time.Duration
	// MaxBodyBytes limits each message received. The default is 4 MiB, and a larger one gets ResourceExhausted.
	MaxBodyBytes int

	// MapError gives a code to an error that is neither a *message.Error nor a
	// status. If it is nil or returns nil, the error is logged and answered as Internal.
	MapError func(error) *message.Error
	// ErrorDomain is the domain in each ErrorInfo. The default is the name of the RPC's service.
	ErrorDomain string

	// DisableReflection turns off the reflection service, which lets tools such as grpcurl list the protobuf services.
	DisableReflection bool
	// ServerOptions come after Gulo's own, and so override them. Their interceptors run before Caller.
	ServerOptions []grpc.ServerOption
}

// InterceptorOptions configures [Interceptors]. [Options] explains each field
// but the last. Here they apply only to RPCs that have a policy.
type InterceptorOptions struct {
	Caller           func(context.Context) (message.Caller, error)
	Anonymous        bool
	Header           string
	IdempotentWindow time.Duration
	MapError         func(error) *message.Error
	ErrorDomain      string
	// Telemetry receives the logs and the server spans of guarded RPCs.
	Telemetry telemetry.Options
}

func (o Options) forMethods() InterceptorOptions {
	return InterceptorOptions{
		Caller: o.Caller, Anonymous: o.Anonymous, Header: o.Header, IdempotentWindow: o.IdempotentWindow,
		MapError: o.MapError, ErrorDomain: o.ErrorDomain,
	}
}
