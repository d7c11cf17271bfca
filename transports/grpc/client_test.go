package gulogrpc_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestTheRetrierKeepsOneKeyThroughABrokenConnection(t *testing.T) {
	script := testbus.NewScript()
	addr, err := styles["proto-first"].serve(t, testbus.New(t, bus.Options{}), func(ctx context.Context, step string) (string, error) {
		return script.Do(context.WithoutCancel(ctx), step)
	}, policies{string(unary): dedup.Idempotent(dedup.Optional())})
	require.NoError(t, err)
	proxy := testenv.Proxy(t, addr)
	ctx := as(t.Context(), "ann")

	guarded := echo{Script: script, conn: dial(t, proxy.Addr(), gulogrpc.Retrier{Guarded: []string{echoService}})}
	var replayed bool
	done := guarded.inBackground(ctx, t, "Unary", gulogrpc.Replayed(&replayed))
	proxy.Cut()
	script.Proceed <- struct{}{}
	require.NoError(t, testbus.Receive(t, done))
	assert.True(t, replayed)
	reply, err := guarded.call(ctx, "Unary", "ok")
	require.NoError(t, err)
	assert.Equal(t, "run 2 for ann", reply, "each call has a key of its own")

	unguarded := echo{Script: script, conn: dial(t, proxy.Addr(), gulogrpc.Retrier{})}
	done = unguarded.inBackground(ctx, t, "Unary")
	proxy.Cut()
	assert.Equal(t, codes.Unavailable, status.Code(testbus.Receive(t, done)))
	script.Proceed <- struct{}{}
}

func TestTheRetrierWaitsAsAskedAndStopsAtTheDeadline(t *testing.T) {
	script := testbus.NewScript()
	addr, err := styles["code-first"].serve(t, testbus.New(t, bus.Options{}), script.Do, policies{echoService: dedup.Deduplicated()})
	require.NoError(t, err)
	e := echo{script, dial(t, addr, gulogrpc.Retrier{Guarded: []string{string(unary)}, Patience: time.Second}), true}
	_, err = e.call(t.Context(), "Unary", "fail")
	assert.Equal(t, codes.NotFound, status.Code(err), "other failures are not retried")

	first := e.inBackground(t.Context(), t, "Unary", gulogrpc.Key("k"))
	_, err = e.call(t.Context(), "Unary", "ok", gulogrpc.Key("k"))
	require.ErrorIs(t, err, dedup.ErrInFlight, "the pause that was asked for would outlast its patience")

	ctx, cancel := context.WithTimeout(t.Context(), testbus.Patience)
	defer cancel()
	defer time.AfterFunc(100*time.Millisecond, func() { script.Proceed <- struct{}{} }).Stop()
	_, err = e.call(ctx, "Unary", "ok", gulogrpc.Key("k"))
	require.ErrorIs(t, err, dedup.ErrDuplicate)
	require.NoError(t, testbus.Receive(t, first))
}

func TestAKeyTravelsWithoutARetrier(t *testing.T) {
	script := testbus.NewScript()
	addr, err := styles["proto-first"].serve(t, testbus.New(t, bus.Options{}), script.Do, policies{echoService: dedup.Deduplicated(dedup.Optional())})
	require.NoError(t, err)
	conn, err := grpc.NewClient(addr, plainText)
	require.NoError(t, err)
	defer conn.Close()
	for _, shape := range []string{"Unary", "ServerStream"} {
		for _, want := range []codes.Code{codes.OK, codes.AlreadyExists} {
			_, err := echo{Script: script, conn: conn}.call(as(t.Context(), "ann"), shape, "ok", gulogrpc.Key("k"))
			assert.Equal(t, want, status.Code(err), shape)
		}
	}
}
