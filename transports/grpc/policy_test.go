package gulogrpc_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestFiftyRepeatsOnTwoInstancesWaitForOneRun(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			script := testbus.NewScript()
			var instances []echo
			for _, store := range testbus.SharedPostgres(t, 2) {
				addr, err := style.serve(t, testbus.New(t, bus.Options{Store: store}), script.Do, policies{string(unary): dedup.Idempotent(dedup.Wait(testbus.Patience))})
				require.NoError(t, err)
				instances = append(instances, echo{script, dial(t, addr, gulogrpc.Retrier{}), style.json})
			}
			ctx := as(t.Context(), "ann")
			first := instances[0].inBackground(ctx, t, "Unary", gulogrpc.Key("k"))
			var repeats sync.WaitGroup
			var answered atomic.Int32
			for i := range 50 {
				repeats.Go(func() {
					var replayed bool
					reply, err := instances[i%2].call(ctx, "Unary", "wait", gulogrpc.Key("k"), gulogrpc.Replayed(&replayed))
					assert.Equal(t, []any{"run 1 for ann", true, nil}, []any{reply, replayed, err})
					answered.Add(1)
				})
			}
			assert.Never(t, func() bool { return answered.Load() > 0 }, 300*time.Millisecond, 10*time.Millisecond, "a repeat did not wait")
			script.Proceed <- struct{}{}
			repeats.Wait()
			require.NoError(t, testbus.Receive(t, first))
			assert.EqualValues(t, 1, script.Runs.Load())
		})
	}
}

func TestDetachedWorkOutlivesItsClient(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			e := style.start(t, bus.Options{}, policies{string(unary): dedup.Idempotent(dedup.Detach(), dedup.Wait(testbus.Patience))})
			ctx, hangUp := context.WithCancel(as(t.Context(), "ann"))
			first := e.inBackground(ctx, t, "Unary", gulogrpc.Key("k"))
			hangUp()
			require.Equal(t, codes.Canceled, status.Code(testbus.Receive(t, first)))

			retried := make(chan []any, 1)
			go func() {
				reply, err := e.call(as(t.Context(), "ann"), "Unary", "wait", gulogrpc.Key("k"))
				retried <- []any{reply, err}
			}()
			assert.Never(t, func() bool { return e.Runs.Load() > 1 }, 200*time.Millisecond, 10*time.Millisecond, "the first run was canceled")
			e.Proceed <- struct{}{}
			assert.Equal(t, []any{"run 1 for ann", nil}, testbus.Receive(t, retried))
		})
	}
}

func TestAScopeAndAcrossCallersJoinKeysThatWouldBeApart(t *testing.T) {
	for name, style := range styles {
		e := style.start(t, bus.Options{}, policies{echoService: dedup.Deduplicated(dedup.Scope("/old.Name/Pay"), dedup.AcrossCallers())})
		_, err := e.call(as(t.Context(), "ann"), "Unary", "ok", gulogrpc.Key("k"))
		require.NoError(t, err)
		for _, shape := range shapes {
			_, err = e.call(as(t.Context(), "other"), shape, "ok", gulogrpc.Key("k"))
			assert.ErrorIs(t, err, dedup.ErrDuplicate, "%s, %s", name, shape)
		}
		assert.EqualValues(t, 1, e.Runs.Load(), name)
	}
}

func TestAnRPCThatSealsItsClaimRunsOnceWhateverItAnswers(t *testing.T) {
	for _, name := range []string{"hand-written", "own server"} {
		t.Run(name, func(t *testing.T) {
			store, pool := testbus.PostgresWithPool(t)
			var commits atomic.Int32
			var rollBack atomic.Bool
			sealing := func(ctx context.Context, step string) (string, error) {
				err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
					err := store.Seal(ctx, tx)
					if err == nil && rollBack.Swap(false) {
						return testbus.ErrSecret
					}
					return err
				})
				if err != nil {
					return "", err
				}
				commits.Add(1)
				if step == "fail" {
					return "", testbus.ErrSecret
				}
				return "done", nil
			}
			addr, err := styles[name].serve(t, testbus.New(t, bus.Options{Store: store}), sealing,
				policies{echoService: dedup.Deduplicated(dedup.SealedByRoute()), string(unary): dedup.Idempotent(dedup.SealedByRoute())})
			require.NoError(t, err)
			e, ctx := echo{conn: dial(t, addr, gulogrpc.Retrier{})}, as(t.Context(), "ann")
			for _, shape := range shapes {
				for _, step := range []string{"ok", "fail"} {
					commits.Store(0)
					rollBack.Store(true)
					_, err = e.call(ctx, shape, step, gulogrpc.Key(step))
					assert.Equal(t, codes.Internal, status.Code(err))
					_, err = e.call(ctx, shape, step, gulogrpc.Key(step))
					assert.Equal(t, step == "ok", err == nil, err)

					reply, err := e.call(ctx, shape, step, gulogrpc.Key(step))
					switch {
					case shape != "Unary":
						assert.ErrorIs(t, err, dedup.ErrDuplicate)
					case step == "fail":
						assert.ErrorIs(t, err, dedup.ErrReplyUnavailable)
					default:
						assert.Equal(t, []any{"done", nil}, []any{reply, err})
					}
					assert.EqualValues(t, 1, commits.Load(), "%s, %s", shape, step)
				}
			}
		})
	}
}
