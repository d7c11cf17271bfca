package gulogrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestAServerStreamThatBreaksBeforeItsFirstReplyIsRetried(t *testing.T) {
	for _, name := range []string{"proto-first", "code-first"} {
		t.Run(name, func(t *testing.T) {
			script := testbus.NewScript()
			addr, err := styles[name].serve(t, testbus.New(t, bus.Options{}), script.Do, policies{echoService: dedup.Deduplicated()})
			require.NoError(t, err)
			proxy := testenv.Proxy(t, addr)
			e := echo{script, dial(t, proxy.Addr(), gulogrpc.Retrier{Guarded: []string{echoService}}), styles[name].json}
			done := e.inBackground(t.Context(), t, "ServerStream")
			proxy.Cut()
			testbus.Receive(t, script.Entered) // the cut freed the key, so the same request runs again
			script.Proceed <- struct{}{}
			require.NoError(t, testbus.Receive(t, done))
		})
	}
}

// unavailableOnce fails its first stream, after a reply if the request says "reply".
type unavailableOnce struct {
	testv1.UnimplementedEchoServer
	tries atomic.Int32
	keys  chan string
}

func (u *unavailableOnce) ServerStream(n *testv1.Note, stream grpc.ServerStreamingServer[testv1.Receipt]) error {
	for _, key := range metadata.ValueFromIncomingContext(stream.Context(), "idempotency-key") {
		u.keys <- key
	}
	if u.tries.Add(1) > 1 {
		return stream.Send(receipt(n.GetText()))
	}
	if n.GetText() == "reply" {
		_ = stream.Send(receipt("first"))
	}
	return status.Error(codes.Unavailable, "gone")
}

func (u *unavailableOnce) BidiStream(grpc.BidiStreamingServer[testv1.Note, testv1.Receipt]) error {
	u.tries.Add(1)
	return status.Error(codes.Unavailable, "gone")
}

func serveUnavailableOnce(t *testing.T, guarded ...string) (*unavailableOnce, *grpc.ClientConn) {
	service, server := &unavailableOnce{keys: make(chan string, 10)}, grpc.NewServer()
	testv1.RegisterEchoServer(server, service)
	return service, dial(t, listen(t, server), gulogrpc.Retrier{Guarded: guarded})
}

func TestARetriedStreamSendsTheSameKeyAndRequest(t *testing.T) {
	service, conn := serveUnavailableOnce(t, echoService)
	request := &testv1.Note{Text: "as sent"}
	stream, err := testv1.NewEchoClient(conn).ServerStream(t.Context(), request)
	require.NoError(t, err)
	request.Text = "changed"
	reply, err := stream.Recv()
	require.NoError(t, err)
	assert.Equal(t, "as sent", reply.GetText())
	assert.Equal(t, testbus.Receive(t, service.keys), testbus.Receive(t, service.keys))
	_, err = stream.Recv()
	assert.ErrorIs(t, err, io.EOF)
}

func TestAStreamIsNotRetriedWhereThatCouldRepeatSomething(t *testing.T) {
	for name, c := range map[string]struct{ guarded, shape, step, key string }{
		"after a reply":         {echoService, "ServerStream", "reply", "k"},
		"with many requests":    {echoService, "BidiStream", "ok", "k"},
		"with a blank key":      {echoService, "ServerStream", "ok", ""},
		"on an unguarded route": {"other.Service", "ServerStream", "ok", "k"},
	} {
		service, conn := serveUnavailableOnce(t, c.guarded)
		_, err := echo{conn: conn}.call(t.Context(), c.shape, c.step, gulogrpc.Key(c.key))
		assert.Equal(t, codes.Unavailable, status.Code(err), name)
		assert.EqualValues(t, 1, service.tries.Load(), name)
	}
}

func TestAStreamThatCannotBeOpenedIsRetried(t *testing.T) {
	script := testbus.NewScript()
	addr, err := styles["proto-first"].serve(t, testbus.New(t, bus.Options{}), script.Do, policies{echoService: dedup.Deduplicated()})
	require.NoError(t, err)
	var dialed atomic.Bool
	conn, err := grpc.NewClient(addr, gulogrpc.Retrier{Guarded: []string{echoService}}.DialOptions(
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 200 * time.Millisecond, MaxDelay: time.Second}, MinConnectTimeout: testbus.Patience}),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			if !dialed.Swap(true) {
				return nil, errors.New("connection refused")
			}
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}))...)
	require.NoError(t, err)
	defer conn.Close()
	_, err = echo{conn: conn}.call(t.Context(), "BidiStream", "ok")
	require.NoError(t, err)
	assert.EqualValues(t, 1, script.Runs.Load())
}
