package gulogrpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/manifest"
)

// Interceptors guard hand-written services on one *grpc.Server that the user
// owns. Build the server with [Interceptors.ServerOptions], register its
// services, and call [Interceptors.Check]. Until that has passed every call is
// refused, so that a misspelt policy cannot leave an RPC unguarded. RPCs
// without a policy are then left as they are.
type Interceptors struct {
	engine   *dedup.Engine
	options  InterceptorOptions
	observer *observe.Observer

	mu         sync.Mutex
	policies   []namedPolicy
	installed  bool
	operations []manifest.Operation

	// guarded is nil until Check has passed.
	guarded atomic.Pointer[map[string]*method]
}

// NewInterceptors returns interceptors with no policies. The engine is that of a
// durability.Deduplicator, which the user starts and stops.
func NewInterceptors(engine *dedup.Engine, options InterceptorOptions) *Interceptors {
	return &Interceptors{engine: engine, options: options, observer: observe.New(options.Telemetry)}
}

// Dedup is as [Server.Dedup]. It panics once Check has passed.
func (i *Interceptors) Dedup(name string, policy dedup.Policy) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.guarded.Load() != nil {
		panic("gulo: a policy on " + name + " was added after Interceptors.Check")
	}
	i.policies = append(i.policies, namedPolicy{name, policy})
}

// ServerOptions returns the arguments for grpc.NewServer: the user's own, and
// then the unary and the stream interceptor. Those come last, so that the
// user's authentication and authorization run before the claim, on repeats too.
func (i *Interceptors) ServerOptions(own ...grpc.ServerOption) []grpc.ServerOption {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.installed = true
	return append(slices.Clone(own), grpc.ChainUnaryInterceptor(i.unary), grpc.ChainStreamInterceptor(i.stream))
}

// Check binds the policies to the services that server has, and reports every problem at once.
func (i *Interceptors) Check(server *grpc.Server) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.guarded.Load() != nil {
		return errors.New("the gRPC interceptors guard a server already: make new ones for each server")
	}
	c := newChecker(i.options, i.observer, i.engine, i.policies)
	if !i.installed {
		c.report("server", errors.New("it was built without the interceptors: give Interceptors.ServerOptions to grpc.NewServer"))
	}
	guarded := map[string]*method{}
	var operations []manifest.Operation
	for service, info := range server.GetServiceInfo() {
		for _, rpc := range info.Methods {
			m := c.method(describe(service, rpc.Name, shapeOf(rpc.IsClientStream, rpc.IsServerStream)))
			operations = append(operations, m.describe())
			if m.edge.Guard != nil {
				guarded[m.name] = m
			}
		}
	}
	problems := c.finish()
	if len(problems) > 0 {
		slices.SortFunc(problems, func(x, y error) int { return strings.Compare(x.Error(), y.Error()) })
		return fmt.Errorf("the gRPC server is misconfigured:\n%w", errors.Join(problems...))
	}
	slices.SortFunc(operations, func(x, y manifest.Operation) int { return strings.Compare(x.Name, y.Name) })
	i.operations = operations
	i.guarded.Store(&guarded)
	return nil
}

// Manifest lists the server's RPCs, with their policies and guarantees. It is empty until Check has passed.
func (i *Interceptors) Manifest() manifest.Manifest {
	i.mu.Lock()
	defer i.mu.Unlock()
	return manifest.Manifest{Operations: slices.Clone(i.operations)}
}

// find returns nil for an RPC without a policy.
func (i *Interceptors) find(ctx context.Context, name string) (*method, error) {
	guarded := i.guarded.Load()
	if guarded == nil {
		i.observer.Log.ErrorContext(ctx, "an RPC was refused, because gulogrpc.Interceptors.Check has not passed", "operation", name)
		return nil, status.Error(codes.Internal, "the server is misconfigured: call gulogrpc.Interceptors.Check before serving")
	}
	return (*guarded)[name], nil
}

func (i *Interceptors) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	// The name in info comes from generated code, and is wrong for a service that was registered under another.
	name, _ := grpc.Method(ctx)
	if name == "" {
		name = info.FullMethod
	}
	m, err := i.find(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case m == nil:
		return handle(ctx, request)
	default:
		return m.interceptUnary(ctx, request, handle)
	}
}

func (i *Interceptors) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	m, err := i.find(stream.Context(), info.FullMethod)
	switch {
	case err != nil:
		return err
	case m == nil:
		return handle(server, stream)
	default:
		return m.interceptStream(server, stream, handle)
	}
}
