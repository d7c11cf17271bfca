// Package natsserver embeds a real NATS server with JetStream, for samples and
// tests. Only programs that import it link the server.
package natsserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Options configures a server. The zero value opens no port, and forgets its streams when it stops.
type Options struct {
	// Dir keeps the streams, and each message is synced to it before it is
	// acknowledged. The default is a temporary directory that Stop removes.
	Dir string
	// DisableSync leaves Dir to be synced every 2 minutes, which is much faster.
	// A crash of the machine can then lose acknowledged messages.
	DisableSync bool
	// Listen opens a port on 127.0.0.1, without authentication. By default only this process can connect.
	Listen bool
	// Port is the port that Listen opens. The default is a free one; see [Server.URL].
	Port int
	// MaxPayload is the largest message in bytes, headers included. The default is 1 MiB.
	MaxPayload int32
}

// Server is an embedded server, made by [New]. It is a nats.InProcessConnProvider, and safe for concurrent use.
type Server struct {
	options Options

	mu      sync.Mutex
	running *server.Server
	// port outlasts a stop, so that clients find a restarted server.
	port    int
	tempDir string
}

// New returns a server that has not started.
func New(options Options) *Server {
	return &Server{options: options, port: options.Port}
}

// Start returns once the server takes connections. A stopped server can start again, on the same port.
// It fails if the port is taken or Dir cannot be used, and then leaves nothing running.
func (s *Server) Start(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.running != nil:
		return errors.New("the NATS server is running already")
	case s.options.Port < 0 || s.options.MaxPayload < 0:
		return errors.New("the NATS server's Port and MaxPayload cannot be negative")
	case s.options.Port != 0 && !s.options.Listen:
		return errors.New("the NATS server has a Port, but does not listen: set Listen")
	}
	if s.options.Dir == "" {
		s.tempDir, err = os.MkdirTemp("", "gulo-nats-")
		if err != nil {
			return err
		}
	}
	err = s.launch(ctx)
	if err != nil {
		return errors.Join(fmt.Errorf("start the NATS server: %w", err), s.shutDown())
	}
	return nil
}

func (s *Server) launch(ctx context.Context) (err error) {
	s.running, err = server.NewServer(&server.Options{
		DontListen: !s.options.Listen, Host: "127.0.0.1", Port: cmp.Or(s.port, server.RANDOM_PORT),
		JetStream: true, StoreDir: cmp.Or(s.options.Dir, s.tempDir), SyncAlways: s.options.Dir != "" && !s.options.DisableSync,
		MaxPayload: s.options.MaxPayload, NoSigs: true,
	})
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.running.SetLogger(fatalOnly(fail), false, false)
	s.running.Start()
	for !s.running.ReadyForConnections(time.Millisecond) && ctx.Err() == nil {
	}
	err = context.Cause(ctx)
	if err != nil {
		return err
	}
	if addr, ok := s.running.Addr().(*net.TCPAddr); ok {
		s.port = addr.Port
	}
	return nil
}

// Stop closes every connection, and returns once the streams are written. It does nothing to a stopped server.
func (s *Server) Stop(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shutDown()
}

func (s *Server) shutDown() error {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
	}
	tempDir := s.tempDir
	s.running, s.tempDir = nil, ""
	return os.RemoveAll(tempDir)
}

// URL returns the nats:// address of a server that listens, once it has started. Otherwise it is empty.
func (s *Server) URL() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.options.Listen || s.port == 0 {
		return ""
	}
	return fmt.Sprintf("nats://127.0.0.1:%d", s.port)
}

// InProcessConn connects without a socket. Give the server to gulonats.Options.InProcess or nats.InProcessServer.
func (s *Server) InProcessConn() (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return nil, errors.New("the embedded NATS server is not running")
	}
	return s.running.InProcessConn()
}

// fatalOnly is a server's logger, which is the only place where it says why it could not start.
type fatalOnly func(error)

func (f fatalOnly) Fatalf(format string, args ...any) { f(fmt.Errorf(format, args...)) }
func (fatalOnly) Errorf(string, ...any)               {}
func (fatalOnly) Warnf(string, ...any)                {}
func (fatalOnly) Noticef(string, ...any)              {}
func (fatalOnly) Debugf(string, ...any)               {}
func (fatalOnly) Tracef(string, ...any)               {}
