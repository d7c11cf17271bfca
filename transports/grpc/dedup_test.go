package gulogrpc_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func refused(t *testing.T, err error, code codes.Code, refusal error) {
	t.Helper()
	assert.Equal(t, code, status.Code(err))
	assert.ErrorIs(t, err, refusal)
}

func (e echo) inBackground(ctx context.Context, t *testing.T, shape string, options ...grpc.CallOption) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := e.call(ctx, shape, "wait", options...)
		done <- err
	}()
	testbus.Receive(t, e.Entered)
	return done
}

func TestDeduplicatedInEveryStyleAndShape(t *testing.T) {
	key := gulogrpc.Key("k")
	failsThenRuns := func(step string, code codes.Code) func(*testing.T, echo, string) {
		return func(t *testing.T, e echo, shape string) {
			_, err := e.call(t.Context(), shape, step, key)
			assert.Equal(t, code, status.Code(err))
			assert.NotContains(t, err.Error(), "secret")
			reply, err := e.call(t.Context(), shape, step, key)
			require.NoError(t, err)
			assert.Equal(t, "run 2 for ", reply)
		}
	}
	cases := map[string]func(t *testing.T, e echo, shape string){
		"first call, then a repeat": func(t *testing.T, e echo, shape string) {
			reply, err := e.call(as(t.Context(), "ann"), shape, "ok", key)
			require.NoError(t, err)
			assert.Equal(t, "run 1 for ann", reply)
			_, err = e.call(as(t.Context(), "ann"), shape, "another payload", key)
			refused(t, err, codes.AlreadyExists, dedup.ErrDuplicate)
			reply, _ = e.call(as(t.Context(), "bob"), shape, "ok", key)
			assert.Equal(t, "run 2 for bob", reply)
		},
		"concurrent repeat": func(t *testing.T, e echo, shape string) {
			first := e.inBackground(t.Context(), t, shape, key)
			_, err := e.call(t.Context(), shape, "ok", key)
			refused(t, err, codes.AlreadyExists, dedup.ErrInFlight)
			assert.Positive(t, message.Public(err).RetryAfter)
			e.Proceed <- struct{}{}
			require.NoError(t, testbus.Receive(t, first))
			assert.EqualValues(t, 1, e.Runs.Load())
		},
		"no key, or a bad one": func(t *testing.T, e echo, shape string) {
			_, err := e.call(t.Context(), shape, "ok")
			refused(t, err, codes.InvalidArgument, dedup.ErrKeyMissing)
			_, err = e.call(t.Context(), shape, "ok", gulogrpc.Key(strings.Repeat("k", 256)))
			refused(t, err, codes.InvalidArgument, dedup.ErrKeyInvalid)
			_, err = e.call(metadata.AppendToOutgoingContext(t.Context(), "idempotency-key", "a", "idempotency-key", "b"), shape, "ok")
			refused(t, err, codes.InvalidArgument, dedup.ErrKeyInvalid)
			assert.Zero(t, e.Runs.Load())
		},
		"failure then retry":       failsThenRuns("fail", codes.NotFound),
		"uncoded error then retry": failsThenRuns("secret", codes.Internal),
		"panic then retry":         failsThenRuns("panic", codes.Internal),
		"kept failure": func(t *testing.T, e echo, shape string) {
			for range 2 {
				_, err := e.call(t.Context(), shape, "keep", key)
				assert.Equal(t, codes.PermissionDenied, status.Code(err))
				assert.ErrorContains(t, err, "charged, then declined")
			}
			assert.EqualValues(t, 1, e.Runs.Load())
		},
		"cancellation then retry": func(t *testing.T, e echo, shape string) {
			ctx, cancel := context.WithCancel(t.Context())
			e.inBackground(ctx, t, shape, key)
			cancel()
			var err error
			testbus.Eventually(t, "the key is free", func() bool {
				_, err = e.call(t.Context(), shape, "ok", key)
				return !errors.Is(err, dedup.ErrInFlight)
			})
			require.NoError(t, err)
		},
	}
	for styleName, style := range styles {
		for _, shape := range shapes {
			t.Run(styleName+"/"+shape, func(t *testing.T) {
				t.Parallel()
				store := testbus.SQLite(t)
				for name, test := range cases {
					t.Run(name, func(t *testing.T) {
						// A lease that outlasts the test shows that it is the release which frees a key.
						e := style.start(t, bus.Options{Store: store, Durability: durability.Options{Lease: time.Hour}}, policies{echoService: dedup.Deduplicated()})
						_, err := store.DB().Exec(`DELETE FROM gulo_claims`)
						require.NoError(t, err)
						test(t, e, shape)
					})
				}
			})
		}
	}
}

func TestIdempotentReplaysUnaryReplies(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := style.start(t, bus.Options{}, policies{string(unary): dedup.Idempotent(dedup.RejectChangedPayload(), dedup.Header("X-Request-Id"))})
			anonymous := metadata.AppendToOutgoingContext(t.Context(), "x-request-id", "k")
			ctx := as(anonymous, "ann")
			first := e.inBackground(ctx, t, "Unary")

			var trailer metadata.MD
			_, err := e.call(ctx, "Unary", "wait", grpc.Trailer(&trailer))
			refused(t, err, codes.Aborted, dedup.ErrInFlight)
			assert.Equal(t, []string{"1000"}, trailer.Get("grpc-retry-pushback-ms"))
			e.Proceed <- struct{}{}
			require.NoError(t, testbus.Receive(t, first))

			var replayed bool
			reply, err := e.call(ctx, "Unary", "wait", gulogrpc.Replayed(&replayed))
			require.NoError(t, err)
			assert.Equal(t, "run 1 for ann", reply)
			assert.True(t, replayed)
			_, err = e.call(ctx, "Unary", "changed")
			refused(t, err, codes.FailedPrecondition, dedup.ErrKeyReused)
			_, err = e.call(anonymous, "Unary", "wait")
			assert.Equal(t, codes.Unauthenticated, status.Code(err))
		})
	}
}

func TestAnRPCsPolicyWinsAndAnUnguardedRPCNeedsNoStore(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, proxy := testbus.Postgres(t)
			e := style.start(t, bus.Options{Store: store}, policies{echoService: dedup.Deduplicated(), string(unary): dedup.Off()})
			proxy.Refuse()
			proxy.Cut()
			for range 2 {
				_, err := e.call(t.Context(), "Unary", "ok", gulogrpc.Key("k"))
				require.NoError(t, err)
			}
			_, err := e.call(t.Context(), "BidiStream", "ok", gulogrpc.Key("k"))
			refused(t, err, codes.Unavailable, dedup.ErrStoreUnavailable)
			assert.EqualValues(t, 2, e.Runs.Load())
			proxy.Resume()
		})
	}
}

func TestAStreamClaimsBeforeItsFirstMessageAndKeepsItsClaim(t *testing.T) {
	store := testbus.SQLite(t)
	options := bus.Options{Store: store, Durability: durability.Options{Lease: 2 * time.Second}}
	e := styles["proto-first"].start(t, options, policies{echoService: dedup.Deduplicated()})
	stream, err := testv1.NewEchoClient(e.conn).ClientStream(t.Context(), gulogrpc.Key("k"))
	require.NoError(t, err)
	testbus.Eventually(t, "the claim has outlived its first lease", func() bool {
		found, err := store.FindClaims(t.Context(), "k", 1)
		require.NoError(t, err)
		return len(found) == 1 && found[0].State == dedup.StateRunning && time.Since(found[0].ClaimedAt) > options.Durability.Lease
	})
	require.NoError(t, stream.Send(&testv1.Note{}))
	_, err = stream.CloseAndRecv()
	assert.NoError(t, err)
}

func TestForwardSealsAHandWrittenRPC(t *testing.T) {
	store := testbus.SQLite(t)
	b := testbus.New(t, bus.Options{Store: store})
	b.Register(handlers.Request(func(ctx context.Context, n note) (note, error) {
		_, err := sqlite.Tx(ctx)
		return n, err
	}, handlers.Transactional()))
	addr, err := serve(t, b, gulogrpc.Options{Anonymous: true}, policies{string(unary): dedup.Idempotent()},
		gulogrpc.HandWritten(&testv1.Echo_ServiceDesc, handWritten{do: func(ctx context.Context, step string) (string, error) {
			_, _ = gulogrpc.Forward(ctx, b, note{step}, func(n note) *testv1.Receipt { return receipt("sealed " + n.Text) })
			panic("a crash after the commit")
		}}))
	require.NoError(t, err)
	e := echo{conn: dial(t, addr, gulogrpc.Retrier{})}

	_, err = e.call(t.Context(), "Unary", "ok", gulogrpc.Key("k"))
	assert.Equal(t, codes.Internal, status.Code(err))
	reply, err := e.call(t.Context(), "Unary", "ok", gulogrpc.Key("k"))
	require.NoError(t, err)
	assert.Equal(t, "sealed ok", reply)
}
