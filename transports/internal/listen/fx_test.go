package listen_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

func busModules(t *testing.T) fx.Option {
	return fx.Options(fx.NopLogger, sqlite.Module(sqlite.Options{Path: filepath.Join(t.TempDir(), "test.db")}), bus.Module(bus.Options{Telemetry: testbus.Quiet}))
}

// ledger is an endpoint's own dependency. A request uses it once it may proceed.
type ledger struct {
	testv1.UnimplementedEchoServer
	entered, proceed chan struct{}
	stopped          atomic.Bool
}

func (l *ledger) Unary(context.Context, *testv1.Note) (*testv1.Receipt, error) {
	close(l.entered)
	<-l.proceed
	if l.stopped.Load() {
		return nil, errors.New("the ledger has stopped")
	}
	return &testv1.Receipt{}, nil
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, err := l.Unary(r.Context(), nil)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

type wire struct {
	modules func(net.Listener) fx.Option
	call    func(ctx context.Context, addr string) error
}

var wires = map[string]wire{
	"http": {
		modules: func(listener net.Listener) fx.Option {
			return fx.Options(gulohttp.Module(gulohttp.Options{Listener: listener}),
				gulohttp.Provide(func(l *ledger) []gulohttp.Endpoint { return []gulohttp.Endpoint{gulohttp.Handle("GET /ledger", l)} }))
		},
		call: func(ctx context.Context, addr string) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/ledger", nil)
			if err != nil {
				return err
			}
			request.Close = true
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK {
				return errors.New(response.Status)
			}
			return nil
		},
	},
	"grpc": {
		modules: func(listener net.Listener) fx.Option {
			return fx.Options(gulogrpc.Module(gulogrpc.Options{Listener: listener}),
				gulogrpc.Provide(func(l *ledger) gulogrpc.Service { return gulogrpc.HandWritten(&testv1.Echo_ServiceDesc, l) }))
		},
		call: func(ctx context.Context, addr string) error {
			conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = testv1.NewEchoClient(conn).Unary(ctx, &testv1.Note{})
			return err
		},
	},
}

func TestRequestsDrainBeforeAnEndpointsDependencyStops(t *testing.T) {
	for name, wire := range wires {
		for order, arrange := range map[string]func(bus, transport fx.Option) fx.Option{
			"bus first": func(bus, transport fx.Option) fx.Option { return fx.Options(bus, transport) },
			"bus last":  func(bus, transport fx.Option) fx.Option { return fx.Options(transport, bus) },
		} {
			t.Run(name+", "+order, func(t *testing.T) {
				listener, l := open(t), &ledger{entered: make(chan struct{}), proceed: make(chan struct{})}
				var b *bus.Bus
				app := fx.New(arrange(busModules(t), wire.modules(listener)), fx.Populate(&b), fx.Provide(func(lifecycle fx.Lifecycle) *ledger {
					lifecycle.Append(fx.StopHook(func() { l.stopped.Store(true) }))
					return l
				}))
				require.NoError(t, app.Start(t.Context()))

				answered, stopped := make(chan error, 1), make(chan error, 1)
				go func() { answered <- wire.call(t.Context(), listener.Addr().String()) }()
				testbus.Receive(t, l.entered)
				go func() { stopped <- app.Stop(t.Context()) }()
				testbus.Eventually(t, "the stop has begun", func() bool { return !b.Health(t.Context()).Ready })
				close(l.proceed)
				assert.NoError(t, testbus.Receive(t, answered))
				assert.NoError(t, testbus.Receive(t, stopped))
				assert.True(t, l.stopped.Load())
			})
		}
	}
}

func TestAnApplicationWhoseStartTimesOutFreesItsPortsAndGoroutines(t *testing.T) {
	before := goleak.IgnoreCurrent()
	ctx, timeOut := context.WithCancel(t.Context())
	defer timeOut()
	forHTTP, forGRPC := open(t), open(t)
	var b *bus.Bus
	app := fx.New(busModules(t), wires["http"].modules(forHTTP), wires["grpc"].modules(forGRPC), fx.Supply(&ledger{}), fx.Populate(&b),
		fx.Invoke(func(lifecycle fx.Lifecycle) {
			lifecycle.Append(fx.StartHook(func(ctx context.Context) error {
				timeOut()
				return ctx.Err()
			}))
		}))
	require.ErrorIs(t, app.Start(ctx), context.Canceled)

	testbus.Eventually(t, "every goroutine has ended", func() bool { return goleak.Find(before) == nil })
	assert.False(t, b.Health(t.Context()).Live)
	assert.ErrorIs(t, forHTTP.Close(), net.ErrClosed)
	assert.ErrorIs(t, forGRPC.Close(), net.ErrClosed)
}
