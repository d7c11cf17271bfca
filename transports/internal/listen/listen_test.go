package listen_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/transports"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// slowStart is a transport during whose start the time runs out.
type slowStart struct{ timeOut context.CancelFunc }

func (slowStart) Name() string                 { return "slow" }
func (slowStart) Stop(context.Context) error   { return nil }
func (slowStart) Health(context.Context) error { return nil }

func (s slowStart) Start(context.Context) error {
	s.timeOut()
	return nil
}

func TestAStartThatRunsOutOfTimeFreesItsPorts(t *testing.T) {
	for name, attach := range map[string]func(*bus.Bus, net.Listener){
		"http": func(b *bus.Bus, l net.Listener) { gulohttp.NewServer(b, gulohttp.Options{Listener: l}) },
		"grpc": func(b *bus.Bus, l net.Listener) { gulogrpc.NewServer(b, gulogrpc.Options{Listener: l}) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, timeOut := context.WithCancel(t.Context())
			b := testbus.New(t, bus.Options{})
			before, after := open(t), open(t)
			attach(b, before)
			transports.Attach(b, slowStart{timeOut}, transports.Options{})
			attach(b, after)
			require.ErrorIs(t, b.Start(ctx), context.Canceled)
			assert.ErrorIs(t, before.Close(), net.ErrClosed)
			assert.ErrorIs(t, after.Close(), net.ErrClosed)
		})
	}
}

func open(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}
