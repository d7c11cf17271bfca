package gulogrpc

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/encoding/gzip" // serves clients that compress
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/transports/internal/listen"
)

const (
	// handshakeTimeout is short because a stop waits for every connection that has not yet spoken.
	handshakeTimeout = 10 * time.Second
	// pingInterval finds a vanished client, whose open stream would keep its claim for gRPC's default of two hours.
	pingInterval = time.Minute
	// closeTimeout is how long a stop that has run out of time waits for connections to close.
	closeTimeout = 50 * time.Millisecond
)

// Server serves services over gRPC, with health and reflection. Make one with
// [NewServer] and give it services before its bus starts. The bus checks, starts
// and stops it. To guard a *grpc.Server of your own, use [Interceptors].
type Server struct {
	bus     *bus.Bus
	options Options

	mu       sync.Mutex
	services []Service
	policies []namedPolicy
	// bound is nil until the bus has checked the server.
	bound   map[string]*boundService
	addr    net.Addr
	failure error

	server   *grpc.Server
	stopping chan struct{}
	served   chan struct{}
}

// NewServer attaches a server to a bus that has not started. Problems are reported by the bus's Start.
func NewServer(b *bus.Bus, options Options) *Server {
	s := &Server{bus: b, options: options, stopping: make(chan struct{}), served: make(chan struct{})}
	port.Of(b).Attach(transport{s})
	return s
}

// Register adds services. It panics once the bus has been started.
func (s *Server) Register(services ...Service) {
	s.declare("a service", func() { s.services = append(s.services, services...) })
}

// Dedup puts a policy on the RPC named "/package.Service/Method", or on every
// RPC of the service named "package.Service". An RPC's own policy wins, even
// dedup.Off. It panics once the bus has been started.
func (s *Server) Dedup(name string, policy dedup.Policy) {
	s.declare("a policy", func() { s.policies = append(s.policies, namedPolicy{name, policy}) })
}

// Addr returns the address that the server listens on, or nil before the bus has started.
func (s *Server) Addr() net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr
}

func (s *Server) declare(what string, add func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bound != nil {
		panic("gulo: " + what + " was added to a gRPC server whose bus has been started")
	}
	add()
}

func isBuiltIn(service string) bool {
	return service == grpc_health_v1.Health_ServiceDesc.ServiceName || strings.HasPrefix(service, "grpc.reflection.")
}

// transport keeps the server's life, which is the bus's business, out of its API.
type transport struct{ *Server }

func (transport) Name() string { return "grpc" }

func (t transport) Check() ([]manifest.Operation, []error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := port.Of(t.bus)
	c := catalog{checker: newChecker(t.options.forMethods(), b.Observer(), b.Engine(), t.policies), bus: b, services: map[string]*boundService{}}
	if t.options.MaxBodyBytes < 0 {
		c.report("option MaxBodyBytes", errors.New("it is negative: make it positive, or zero for the default"))
	}
	if t.options.Addr != "" && t.options.Listener != nil {
		c.report("options Addr and Listener", errors.New("both are set: keep one"))
	}
	for _, service := range t.services {
		c.add(service)
	}
	t.bound = c.services
	return c.operations, c.finish()
}

func (t transport) Start(ctx context.Context) error {
	listener, err := listen.Open(ctx, t.options.Listener, cmp.Or(t.options.Addr, defaultAddr))
	if err != nil {
		return err
	}
	t.server = grpc.NewServer(t.serverOptions()...)
	for _, service := range t.bound {
		t.server.RegisterService(&service.ServiceDesc, service.implementation)
	}
	grpc_health_v1.RegisterHealthServer(t.server, &health{bus: t.bus, services: t.bound, stopping: t.stopping})
	if !t.options.DisableReflection {
		reflection.Register(reflectable{t.server, t.bound})
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.addr = listener.Addr()
	go t.serve(listener)
	return nil
}

func (t transport) serverOptions() []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.NumStreamWorkers(keptGoroutines),
		grpc.MaxRecvMsgSize(cmp.Or(t.options.MaxBodyBytes, setting.MaxBodyBytes)),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingInterval}),
	}
	if t.options.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(t.options.TLS)))
	}
	return append(options, t.options.ServerOptions...)
}

func (t transport) serve(listener net.Listener) {
	defer close(t.served)
	err := t.server.Serve(listener)
	if err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		port.Of(t.bus).Observer().Log.Error("the gRPC listener failed", "error", err)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.failure = err
	}
}

// Stop runs both of gRPC's stops in goroutines, since either can wait without limit.
func (t transport) Stop(ctx context.Context) error {
	close(t.stopping)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		t.server.GracefulStop()
		<-t.served
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
	}

	port.Of(t.bus).Observer().Log.Warn("gRPC calls were still running at the stop, and are canceled")
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		t.server.Stop()
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
	return nil
}

func (t transport) Health(context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}

// reflectable hides code-first services from reflection: they have no descriptors, and tools fail on a service without one.
type reflectable struct {
	*grpc.Server
	bound map[string]*boundService
}

func (r reflectable) GetServiceInfo() map[string]grpc.ServiceInfo {
	services := r.Server.GetServiceInfo()
	for name, service := range r.bound {
		if service.codeFirst {
			delete(services, name)
		}
	}
	return services
}
