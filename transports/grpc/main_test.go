package gulogrpc_test

import (
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const echoService = "gulo.test.v1.Echo"

type note struct{ Text string }

func (note) MessageName() string { return "test.note" }
func (n note) GetText() string   { return n.Text }

type worded interface{ GetText() string }

const (
	unary        gulogrpc.Unary[note, note]        = "/" + echoService + "/Unary"
	serverStream gulogrpc.ServerStream[note, note] = "/" + echoService + "/ServerStream"
	clientStream gulogrpc.ClientStream[note, note] = "/" + echoService + "/ClientStream"
	bidiStream   gulogrpc.BidiStream[note, note]   = "/" + echoService + "/BidiStream"
)

// work is the body of every RPC.
type work func(ctx context.Context, step string) (string, error)

// handlersOf has a handler of each shape, which does its work on its one message.
func handlersOf[M worded, R any](do work, reply func(string) R) handlers.Set {
	one := func(ctx context.Context, msg M) (R, error) {
		text, err := do(ctx, msg.GetText())
		return reply(text), err
	}
	last := func(ctx context.Context, messages iter.Seq2[M, error]) (r R, err error) {
		var msg M
		for msg, err = range messages {
		}
		if err != nil {
			return r, err
		}
		return one(ctx, msg)
	}
	answer := func(r R, err error) func(func(R) error) error {
		return func(send func(R) error) error {
			if err != nil {
				return err
			}
			return send(r)
		}
	}
	return handlers.Set{
		handlers.Request(one),
		handlers.ClientStream(last),
		handlers.ServerStream(func(ctx context.Context, msg M, send func(R) error) error { return answer(one(ctx, msg))(send) }),
		handlers.BidiStream(func(ctx context.Context, messages iter.Seq2[M, error], send func(R) error) error {
			return answer(last(ctx, messages))(send)
		}),
	}
}

func receipt(text string) *testv1.Receipt { return &testv1.Receipt{Text: text} }

type handWritten struct {
	testv1.UnimplementedEchoServer
	do work
}

func (h handWritten) Unary(ctx context.Context, n *testv1.Note) (*testv1.Receipt, error) {
	text, err := h.do(ctx, n.GetText())
	return receipt(text), err
}

func (h handWritten) ServerStream(n *testv1.Note, stream grpc.ServerStreamingServer[testv1.Receipt]) error {
	reply, err := h.Unary(stream.Context(), n)
	if err != nil {
		return err
	}
	return stream.Send(reply)
}

func (h handWritten) ClientStream(stream grpc.ClientStreamingServer[testv1.Note, testv1.Receipt]) error {
	return h.BidiStream(&grpc.GenericServerStream[testv1.Note, testv1.Receipt]{ServerStream: stream})
}

func (h handWritten) BidiStream(stream grpc.BidiStreamingServer[testv1.Note, testv1.Receipt]) error {
	n, err := stream.Recv()
	if err != nil {
		return err
	}
	return h.ServerStream(n, stream)
}

func callerOf(ctx context.Context) (caller message.Caller, err error) {
	if names := metadata.ValueFromIncomingContext(ctx, "caller"); len(names) > 0 {
		caller.ID = names[0]
	}
	return caller, nil
}

type policies map[string]dedup.Policy

// style serves Echo in one of the ways to write a service, and returns its address.
type style struct {
	json  bool
	serve func(*testing.T, *bus.Bus, work, policies) (string, error)
}

var styles = map[string]style{
	"proto-first": {serve: func(t *testing.T, b *bus.Bus, do work, p policies) (string, error) {
		b.Register(handlersOf[*testv1.Note](do, receipt)...)
		return serve(t, b, gulogrpc.Options{Caller: callerOf}, p, gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc))
	}},
	"code-first": {json: true, serve: func(t *testing.T, b *bus.Bus, do work, p policies) (string, error) {
		b.Register(handlersOf[note](do, func(text string) note { return note{text} })...)
		return serve(t, b, gulogrpc.Options{Caller: callerOf}, p, gulogrpc.CodeFirst(unary, serverStream, clientStream, bidiStream))
	}},
	"hand-written": {serve: func(t *testing.T, b *bus.Bus, do work, p policies) (string, error) {
		return serve(t, b, gulogrpc.Options{Caller: callerOf}, p, gulogrpc.HandWritten(&testv1.Echo_ServiceDesc, handWritten{do: do}))
	}},
	"own server": {serve: func(t *testing.T, b *bus.Bus, do work, p policies) (string, error) {
		require.NoError(t, b.Start(t.Context()))
		guards := gulogrpc.NewInterceptors(b.Engine(), gulogrpc.InterceptorOptions{Caller: callerOf, Telemetry: telemetry.Options{Logger: port.Of(b).Observer().Log}})
		for name, policy := range p {
			guards.Dedup(name, policy)
		}
		server := grpc.NewServer(guards.ServerOptions()...)
		testv1.RegisterEchoServer(server, handWritten{do: do})
		err := guards.Check(server)
		return listen(t, server), err
	}},
}

func serve(t *testing.T, b *bus.Bus, options gulogrpc.Options, p policies, services ...gulogrpc.Service) (string, error) {
	options.Addr = "127.0.0.1:0"
	server := gulogrpc.NewServer(b, options)
	server.Register(services...)
	for name, policy := range p {
		server.Dedup(name, policy)
	}
	if err := b.Start(t.Context()); err != nil {
		return "", err
	}
	return server.Addr().String(), nil
}

func listen(t *testing.T, server *grpc.Server) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func dial(t *testing.T, addr string, retrier gulogrpc.Retrier) *grpc.ClientConn {
	conn, err := grpc.NewClient(addr, retrier.DialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// echo is a served style and a client of it.
type echo struct {
	*testbus.Script
	conn *grpc.ClientConn
	json bool
}

func (s style) start(t *testing.T, options bus.Options, p policies) echo {
	script := testbus.NewScript()
	addr, err := s.serve(t, testbus.New(t, options), script.Do, p)
	require.NoError(t, err)
	return echo{script, dial(t, addr, gulogrpc.Retrier{}), s.json}
}

var shapes = []string{"Unary", "ServerStream", "ClientStream", "BidiStream"}

func as(ctx context.Context, caller string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "caller", caller)
}

// call sends one message in any shape, through the typed clients, and returns the one reply.
func (e echo) call(ctx context.Context, shape, step string, options ...grpc.CallOption) (string, error) {
	client, request := testv1.NewEchoClient(e.conn), &testv1.Note{Text: step}
	var (
		stream grpc.ClientStream
		err    error
	)
	switch {
	case shape == "Unary" && e.json:
		reply, err := unary.Call(ctx, e.conn, note{step}, options...)
		return reply.Text, err
	case shape == "Unary":
		reply, err := client.Unary(ctx, request, options...)
		return reply.GetText(), err
	case shape == "ServerStream" && e.json:
		stream, err = serverStream.Call(ctx, e.conn, note{step}, options...)
	case shape == "ServerStream":
		stream, err = client.ServerStream(ctx, request, options...)
	case shape == "ClientStream" && e.json:
		stream, err = clientStream.Call(ctx, e.conn, options...)
	case shape == "ClientStream":
		stream, err = client.ClientStream(ctx, options...)
	case e.json:
		stream, err = bidiStream.Call(ctx, e.conn, options...)
	default:
		stream, err = client.BidiStream(ctx, options...)
	}
	if err != nil {
		return "", err
	}
	var sent, reply worded = request, &testv1.Receipt{}
	if e.json {
		sent, reply = &note{step}, &note{}
	}
	if shape != "ServerStream" {
		_, _ = stream.SendMsg(sent), stream.CloseSend() // RecvMsg says why they failed
	}
	for err == nil {
		err = stream.RecvMsg(reply)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return reply.GetText(), err
}
