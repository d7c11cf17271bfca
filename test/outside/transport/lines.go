// Package lines is a transport written with Gulo's exported API alone. It serves
// a bus over TCP, with one line of JSON for each request and one for each answer.
package lines

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports"
)

const maxLineBytes = 1 << 20

// Request is a line from a client.
type Request struct {
	Route   string              `json:"route"`
	Token   string              `json:"token,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	Body    json.RawMessage     `json:"body"`
}

// Answer is a line to a client. A *message.Error leaves its cause out of its JSON.
type Answer struct {
	Reply    any            `json:"reply,omitempty"`
	Replayed bool           `json:"replayed,omitempty"`
	Error    *message.Error `json:"error,omitempty"`
}

// Server is a [transports.Transport]. Make one with [New].
type Server struct {
	addr         string
	authenticate func(token string) (message.Caller, error)
	attachment   *transports.Attachment
	routes       map[string]func(context.Context, Request) Answer

	listener    net.Listener
	failure     atomic.Pointer[error]
	running     sync.WaitGroup
	stopReading context.CancelFunc
	cancelCalls context.CancelFunc
}

// snippet:start attach

// New attaches a server to a bus that has not started.
func New(b *bus.Bus, addr string, authenticate func(token string) (message.Caller, error)) *Server {
	s := &Server{addr: addr, authenticate: authenticate, routes: map[string]func(context.Context, Request) Answer{}}
	s.attachment = transports.Attach(b, s, transports.Options{})
	return s
}

// Forward adds a route that answers with the reply of M's handler.
func Forward[M, R any](s *Server, name string, policy dedup.Policy) {
	s.routes[name] = answering(s, transports.Forward[M, R](s.attachment, name, policy))
}

// snippet:end

// Enqueue adds a route that stores M, and answers with its ID.
func Enqueue[M any](s *Server, name string, policy dedup.Policy) {
	s.routes[name] = answering(s, transports.Enqueue[M](s.attachment, name, policy))
}

func answering[M, R any](s *Server, route *transports.Route[M, R]) func(context.Context, Request) Answer {
	return func(ctx context.Context, request Request) Answer {
		// snippet:start serve
		result, err := route.Serve(ctx, transports.Call[M]{
			Caller:  func(context.Context) (message.Caller, error) { return s.authenticate(request.Token) },
			Headers: request.Headers,
			Decode: func() (msg M, err error) {
				err = json.Unmarshal(request.Body, &msg)
				return msg, err
			},
		})
		if err != nil {
			return Answer{Error: message.Public(err)}
		}
		return Answer{Reply: result.Reply, Replayed: result.Replayed}
		// snippet:end
	}
}

// Addr is where the server listens, once its bus has started.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Name implements [transports.Transport].
func (*Server) Name() string { return "lines" }

// Start implements [transports.Transport].
func (s *Server) Start(ctx context.Context) (err error) {
	s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", s.addr)
	if err != nil {
		return err
	}
	var reading, calls context.Context
	reading, s.stopReading = context.WithCancel(context.Background())
	calls, s.cancelCalls = context.WithCancel(context.Background())
	s.running.Go(func() { s.accept(reading, calls) })
	return nil
}

// Stop implements [transports.Transport].
func (s *Server) Stop(ctx context.Context) error {
	// snippet:start stop
	defer s.cancelCalls()
	s.stopReading()
	err := s.listener.Close()
	drained := make(chan struct{})
	go func() {
		s.running.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	return err
	// snippet:end
}

// Health implements [transports.Transport].
func (s *Server) Health(context.Context) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (s *Server) accept(reading, calls context.Context) {
	for {
		conn, err := s.listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				s.failure.Store(&err)
			}
			return
		}
		s.running.Go(func() { s.converse(reading, calls, conn.(*net.TCPConn)) })
	}
}

func (s *Server) converse(reading, calls context.Context, conn *net.TCPConn) {
	defer conn.Close()
	defer context.AfterFunc(reading, func() { _ = conn.CloseRead() })()
	defer context.AfterFunc(calls, func() { _ = conn.Close() })()

	requests, answers := bufio.NewScanner(conn), json.NewEncoder(conn)
	requests.Buffer(nil, maxLineBytes)
	for reading.Err() == nil && requests.Scan() {
		err := answers.Encode(s.answer(calls, requests.Bytes()))
		if err != nil {
			return
		}
	}
	if errors.Is(requests.Err(), bufio.ErrTooLong) {
		_ = answers.Encode(Answer{Error: message.Errorf(message.ResourceExhausted, "the line is longer than %d bytes", maxLineBytes)})
	}
}

func (s *Server) answer(ctx context.Context, line []byte) Answer {
	var request Request
	err := json.Unmarshal(line, &request)
	if err != nil {
		return Answer{Error: message.Errorf(message.InvalidArgument, "the line is not a request: %w", err)}
	}
	route := s.routes[request.Route]
	if route == nil {
		return Answer{Error: message.Errorf(message.NotFound, "no route is named %q", request.Route)}
	}
	return route(ctx, request)
}
