package gulogrpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

// unaryOnly is Echo without its streams.
func unaryOnly(mappings ...gulogrpc.Mapping) gulogrpc.Service {
	return gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc,
		append(mappings, gulogrpc.Omit(string(serverStream)), gulogrpc.Omit(string(clientStream)), gulogrpc.Omit(string(bidiStream)))...)
}

// eachStyle serves do in every style, on a bus of its own.
func eachStyle(t *testing.T, do work, p policies, test func(*testing.T, echo, *testbus.Log)) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			log := &testbus.Log{}
			addr, err := style.serve(t, testbus.New(t, bus.Options{Telemetry: log.Telemetry()}), do, p)
			require.NoError(t, err)
			test(t, echo{conn: dial(t, addr, gulogrpc.Retrier{}), json: style.json}, log)
		})
	}
}

func TestTheFingerprintIsOfTheRequestAsItWasSent(t *testing.T) {
	b, script := testbus.New(t, bus.Options{}), testbus.NewScript()
	var authorized atomic.Int32
	b.Register(handlers.Request(func(ctx context.Context, n *testv1.Note) (*testv1.Receipt, error) {
		text, err := script.Do(ctx, n.GetText())
		return receipt(text), err
	}, handlers.Authorize(func(_ context.Context, n *testv1.Note) error {
		n.Text = fmt.Sprint("stamped ", authorized.Add(1))
		return nil
	})))
	addr, err := serve(t, b, gulogrpc.Options{Caller: callerOf}, policies{string(unary): dedup.Idempotent()}, unaryOnly())
	require.NoError(t, err)
	e := echo{conn: dial(t, addr, gulogrpc.Retrier{})}
	for range 2 {
		reply, err := e.call(as(t.Context(), "ann"), "Unary", "ok", gulogrpc.Key("k"))
		require.NoError(t, err)
		assert.Equal(t, "run 1 for ann", reply)
	}
	assert.EqualValues(t, 2, authorized.Load(), "a repeat is authorized too")
}

func TestACodedErrorsCauseIsLoggedOnceAndNeverSent(t *testing.T) {
	fail := func(_ context.Context, step string) (string, error) {
		return "", &message.Error{Code: message.Unavailable, Text: "try later", Cause: errors.New("secret cause in " + step)}
	}
	eachStyle(t, fail, policies{echoService: dedup.Deduplicated()}, func(t *testing.T, e echo, log *testbus.Log) {
		for _, shape := range shapes {
			_, err := e.call(t.Context(), shape, shape, gulogrpc.Key("k"))
			assert.Equal(t, "try later", status.Convert(err).Message())
			assert.Len(t, log.With("secret cause in "+shape), 1, shape)
		}
	})
}

func TestAPanicInAnyHookIsLoggedOnceAndNeverDoublesTheWork(t *testing.T) {
	// Each hook, and whether the work has been done when it runs.
	for hook, workStands := range map[string]bool{"Caller": false, "toMessage": false, "Authorize": false, "handler": false, "MapError": false, "toResponse": true} {
		t.Run(hook, func(t *testing.T) {
			var log testbus.Log
			var mended atomic.Bool
			var done atomic.Int32
			reach := func(reached string) {
				if reached == hook && !mended.Load() {
					panic("secret panic")
				}
			}
			b := testbus.New(t, bus.Options{Telemetry: log.Telemetry()})
			b.Register(handlers.Request(func(context.Context, note) (string, error) {
				reach("handler")
				if hook == "MapError" && !mended.Load() {
					return "", errors.New("uncoded")
				}
				done.Add(1)
				return "done", nil
			}, handlers.Transactional(), handlers.Authorize(func(context.Context, note) error { reach("Authorize"); return nil })))
			addr, err := serve(t, b, gulogrpc.Options{
				Caller:   func(ctx context.Context) (message.Caller, error) { reach("Caller"); return callerOf(ctx) },
				MapError: func(error) *message.Error { reach("MapError"); return nil },
			}, policies{string(unary): dedup.Idempotent()}, unaryOnly(gulogrpc.Map(string(unary),
				func(context.Context, *testv1.Note) (note, error) { reach("toMessage"); return note{}, nil },
				func(text string) *testv1.Receipt { reach("toResponse"); return receipt(text) })))
			require.NoError(t, err)
			e, ctx := echo{conn: dial(t, addr, gulogrpc.Retrier{})}, as(t.Context(), "ann")

			_, err = e.call(ctx, "Unary", "ok", gulogrpc.Key("k"))
			assert.Equal(t, "rpc error: code = Internal desc = internal error", status.Convert(err).String())
			assert.Len(t, log.With("secret panic"), 1)
			mended.Store(true)
			_, err = e.call(ctx, "Unary", "ok", gulogrpc.Key("k"))
			if workStands {
				assert.ErrorIs(t, err, dedup.ErrReplyUnavailable)
			} else {
				assert.NoError(t, err)
			}
			assert.EqualValues(t, 1, done.Load())
		})
	}
}

func TestAPanicInAStreamsMappingFailsOnlyItsCall(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(handlersOf[note](func(_ context.Context, step string) (string, error) { return step, nil }, func(text string) string { return text })...)
	panicAt := func(hook, step string) string {
		if hook == step {
			panic("secret panic")
		}
		return step
	}
	var mappings []gulogrpc.Mapping
	for _, shape := range shapes {
		mappings = append(mappings, gulogrpc.Map("/"+echoService+"/"+shape,
			func(_ context.Context, n *testv1.Note) (note, error) {
				return note{panicAt("toMessage", n.GetText())}, nil
			},
			func(text string) *testv1.Receipt { return receipt(panicAt("toResponse", text)) }))
	}
	addr, err := serve(t, b, gulogrpc.Options{}, nil, gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc, mappings...))
	require.NoError(t, err)
	e := echo{conn: dial(t, addr, gulogrpc.Retrier{})}
	for _, shape := range shapes {
		for step, want := range map[string]codes.Code{"toMessage": codes.Internal, "toResponse": codes.Internal, "ok": codes.OK} {
			_, err := e.call(t.Context(), shape, step)
			assert.Equal(t, want, status.Code(err), "%s in %s", step, shape)
		}
	}
}

func TestAServerOfTheUsersRunsNothingOutsideItsBusesLife(t *testing.T) {
	for name, policy := range map[string]dedup.Policy{"guarded": dedup.Deduplicated(), "unguarded": dedup.Off()} {
		b := testbus.New(t, bus.Options{})
		var runs atomic.Int32
		b.Register(handlers.Request(func(context.Context, Pay) (string, error) { return fmt.Sprint(runs.Add(1)), nil }))
		guards := gulogrpc.NewInterceptors(b.Engine(), gulogrpc.InterceptorOptions{Telemetry: testbus.Quiet})
		guards.Dedup(string(unary), policy)
		server := grpc.NewServer(guards.ServerOptions()...)
		testv1.RegisterEchoServer(server, echoServer{bus: b})
		require.NoError(t, guards.Check(server))
		e := echo{conn: dial(t, listen(t, server), gulogrpc.Retrier{})}
		call := func(key string) codes.Code {
			_, err := e.call(t.Context(), "Unary", "ok", gulogrpc.Key(key))
			return status.Code(err)
		}

		assert.Equal(t, codes.Unavailable, call("first"), name)
		require.NoError(t, b.Start(t.Context()))
		assert.Equal(t, codes.OK, call("first"), name)
		require.NoError(t, b.Stop(t.Context()))
		assert.Equal(t, codes.Unavailable, call("second"), name)
		assert.EqualValues(t, 1, runs.Load(), name)
	}
}

func TestForwardFromAnRPCWithoutAPolicyKeepsTheCodeAndHidesTheCause(t *testing.T) {
	for want, failure := range map[codes.Code]error{
		codes.NotFound: &message.Error{Code: message.NotFound, Text: "no such invoice", Cause: testbus.ErrSecret},
		codes.Internal: testbus.ErrSecret,
	} {
		var log testbus.Log
		b := testbus.New(t, bus.Options{Telemetry: log.Telemetry()})
		b.Register(handlers.Request(func(context.Context, Pay) (string, error) { return "", failure }))
		require.NoError(t, b.Start(t.Context()))
		server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			response, err := handle(ctx, request)
			assert.ErrorIs(t, err, failure, "the user's own interceptor can still tell errors apart")
			return response, err
		}))
		testv1.RegisterEchoServer(server, echoServer{bus: b})

		_, err := echo{conn: dial(t, listen(t, server), gulogrpc.Retrier{})}.call(t.Context(), "Unary", "ok")
		require.Equal(t, want, status.Code(err))
		assert.NotContains(t, err.Error(), "secret")
		assert.Len(t, log.With("secret"), 1)
	}
}

// The test names the compressor without importing it, which would register it for the server too.
func TestACompressedCallIsServedWithItsBaggage(t *testing.T) {
	plan := func(ctx context.Context, _ string) (string, error) {
		return baggage.FromContext(ctx).Member("plan").Value(), nil
	}
	eachStyle(t, plan, policies{echoService: dedup.Deduplicated()}, func(t *testing.T, e echo, _ *testbus.Log) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "baggage", "other=1", "baggage", "plan=gold")
		for _, shape := range shapes {
			reply, err := e.call(ctx, shape, "ok", gulogrpc.Key("k"), grpc.UseCompressor("gzip"))
			require.NoError(t, err)
			assert.Equal(t, "gold", reply, shape)
		}
		_, err := e.call(ctx, "Unary", strings.Repeat("x", 5<<20), gulogrpc.Key("large"), grpc.UseCompressor("gzip"))
		assert.Equal(t, codes.ResourceExhausted, status.Code(err), "the limit is on the message, not on its compressed form")
	})
}

func TestARequestsIDBecomesItsCorrelationID(t *testing.T) {
	other, jobs := testbus.New(t, bus.Options{}), &testbus.Jobs{}
	other.Register(handlers.Command(jobs.Handle))
	require.NoError(t, other.Start(t.Context()))
	correlation := func(ctx context.Context, _ string) (string, error) {
		err := other.Execute(ctx, testbus.Job{Name: "next"})
		return jobs.Await(t, "next").CorrelationID, err
	}
	eachStyle(t, correlation, policies{echoService: dedup.Deduplicated(dedup.Optional())}, func(t *testing.T, e echo, _ *testbus.Log) {
		for _, shape := range shapes {
			reply, err := e.call(metadata.AppendToOutgoingContext(t.Context(), "x-request-id", "req-1"), shape, "ok")
			require.NoError(t, err)
			assert.Equal(t, "req-1", reply, shape)
		}
	})
}

func TestAStatusCarriesOnlyTheFirstViolations(t *testing.T) {
	fail := func(_ context.Context, step string) (string, error) {
		err := message.Errorf(message.InvalidArgument, "%s", strings.Repeat(step, 1000))
		for i := range 100_000 {
			err.Violations = append(err.Violations, message.Violation{Field: fmt.Sprintf("items[%d]", i), Text: step})
		}
		return "", err
	}
	b := testbus.New(t, bus.Options{})
	addr, err := styles["proto-first"].serve(t, b, fail, nil)
	require.NoError(t, err)
	e := echo{conn: dial(t, addr, gulogrpc.Retrier{})}
	for step, want := range map[string]int{"wrong": 20, strings.Repeat("é", 2000): 1} {
		_, err := e.call(t.Context(), "Unary", step)
		answer := status.Convert(err)
		require.Equal(t, codes.InvalidArgument, answer.Code())
		violations := answer.Details()[1].(*errdetails.BadRequest).GetFieldViolations()
		require.Len(t, violations, want)
		assert.Equal(t, "items[0]", violations[0].GetField())
		// On the wire the text is percent-encoded, and the details are in base64.
		assert.Less(t, 3*len(answer.Message())+4*proto.Size(answer.Proto())/3, 8<<10)
	}
}

func TestAReplyPastItsBudgetIsSentOnceAndKeepsItsKey(t *testing.T) {
	for name, style := range styles {
		e := style.start(t, bus.Options{Durability: durability.Options{MaxReplyBytes: 100}}, policies{string(unary): dedup.Idempotent()})
		ctx := as(t.Context(), strings.Repeat("n", 100))
		reply, err := e.call(ctx, "Unary", "ok", gulogrpc.Key("k"))
		require.NoError(t, err)
		assert.Greater(t, len(reply), 100)
		_, err = e.call(ctx, "Unary", "ok", gulogrpc.Key("k"))
		assert.ErrorIs(t, err, dedup.ErrReplyUnavailable, name)
		assert.EqualValues(t, 1, e.Runs.Load(), name)
	}
}
