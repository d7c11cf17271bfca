package gulohttp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/setting"
	"github.com/gulobus/gulo/transports/http/internal/edge"
	"github.com/gulobus/gulo/transports/internal/listen"
)

const (
	defaultAddr       = ":8080"
	defaultIOTimeout  = time.Minute
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
)

// Server serves endpoints, and GET /openapi.json, /livez and /readyz. Make one
// with [NewServer] and give it endpoints before its bus starts. The bus checks,
// starts and stops it. To guard routes that have no bus, use package httpdedup.
type Server struct {
	bus      *bus.Bus
	port     port.Bus
	options  Options
	settings *edge.Settings

	mu        sync.Mutex
	endpoints []Endpoint
	checked   bool
	addr      net.Addr
	failure   error
	// silent holds the connections that have sent nothing, which a graceful stop would wait for.
	silent sync.Map

	routes atomic.Pointer[http.Handler]
	server *http.Server
	served chan struct{}
}

// NewServer attaches a server to a bus that has not started. Problems are reported by the bus's Start.
func NewServer(b *bus.Bus, options Options) *Server {
	options.IOTimeout = cmp.Or(options.IOTimeout, defaultIOTimeout)
	s := &Server{bus: b, port: port.Of(b), options: options, served: make(chan struct{})}
	s.settings = &edge.Settings{
		Engine: b.Engine(), Log: s.port.Observer().Log, Caller: options.Caller, Anonymous: options.Anonymous,
		Header: options.Header, IdempotentWindow: options.IdempotentWindow, MaxBodyBytes: cmp.Or(options.MaxBodyBytes, setting.MaxBodyBytes),
	}
	s.port.Attach(transport{s})
	return s
}

// Register adds endpoints. It panics once the bus has been started.
func (s *Server) Register(endpoints ...Endpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.checked {
		panic("gulo: an endpoint was added to an HTTP server whose bus has been started")
	}
	s.endpoints = append(s.endpoints, endpoints...)
}

// Addr returns the address that the server listens on, or nil if it does not yet.
func (s *Server) Addr() net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr
}

// ServeHTTP lets the user's own router or server carry the endpoints. It answers 503 until the bus has started.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if routes := s.routes.Load(); routes != nil {
		(*routes).ServeHTTP(w, r)
	} else {
		edge.Answers{}.Fail(w, refusal.NotRunning(), false)
	}
}

// transport keeps the server's life, which is the bus's business, out of its API.
type transport struct{ *Server }

func (transport) Name() string { return "http" }

func (t transport) Start(ctx context.Context) error {
	if t.options.DisableListener {
		return nil
	}
	listener, err := listen.Open(ctx, t.options.Listener, cmp.Or(t.options.Addr, defaultAddr))
	if err != nil {
		return err
	}
	t.server = &http.Server{
		Handler: t.Server, TLSConfig: t.options.TLS.Clone(),
		ReadHeaderTimeout: min(readHeaderTimeout, t.options.IOTimeout), ReadTimeout: t.options.IOTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(t.settings.Log.Handler(), slog.LevelWarn),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				t.silent.Store(conn, nil)
			} else {
				t.silent.Delete(conn)
			}
		},
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addr = listener.Addr()
	go t.serve(listener)
	return nil
}

func (t transport) serve(listener net.Listener) {
	defer close(t.served)
	var err error
	if t.options.TLS != nil {
		err = t.server.ServeTLS(listener, "", "")
	} else {
		err = t.server.Serve(listener)
	}
	_ = listener.Close()
	t.silent.Range(func(conn, _ any) bool {
		_ = conn.(net.Conn).Close()
		return true
	})
	if !errors.Is(err, http.ErrServerClosed) {
		t.settings.Log.Error("the HTTP listener failed", "error", err)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.failure = err
	}
}

func (t transport) Stop(ctx context.Context) error {
	if t.server == nil {
		return nil
	}
	err := t.server.Shutdown(ctx)
	if err != nil {
		t.settings.Log.Warn("HTTP requests were still running at the stop, and are canceled")
		_ = t.server.Close()
	}
	<-t.served
	return nil
}

func (t transport) Health(context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}
