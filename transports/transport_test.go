package transports_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
	"github.com/gulobus/gulo/transports"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// wire is a transport whose calls the test makes.
type wire struct {
	name        string
	start, stop func() error
}

func (w wire) Name() string                { return w.name }
func (wire) Health(context.Context) error  { return nil }
func (w wire) Start(context.Context) error { return callIfSet(w.start) }
func (w wire) Stop(context.Context) error  { return callIfSet(w.stop) }

func callIfSet(hook func() error) error {
	if hook == nil {
		return nil
	}
	return hook()
}

type note struct{ Step string }

func (note) MessageName() string { return "test.note" }

func noteHandler(script *testbus.Script, options ...handlers.Option) handlers.Handler {
	return handlers.Request(func(ctx context.Context, n note) (string, error) { return script.Do(ctx, n.Step) }, options...)
}

func callOf[M any](msg M) transports.Call[M] {
	return transports.Call[M]{
		Caller:  func(context.Context) (message.Caller, error) { return message.Caller{ID: "a"}, nil },
		Headers: http.Header{"Idempotency-Key": {"k"}},
		Decode:  func() (M, error) { return msg, nil },
	}
}

func routeTo[M, R any](t *testing.T, b *bus.Bus, options transports.Options, policy dedup.Policy) *transports.Route[M, R] {
	route := transports.Forward[M, R](transports.Attach(b, wire{name: "wire"}, options), "test.note", policy)
	require.NoError(t, b.Start(t.Context()))
	return route
}

func codeOf(t *testing.T, err error) message.Code {
	t.Helper()
	coded, ok := err.(*message.Error) //nolint:errorlint // Serve promises the type itself
	require.True(t, ok, "%v is no *message.Error", err)
	assert.NotContains(t, coded.Text, "secret")
	return coded.Code
}

func TestStartUpNamesEveryProblem(t *testing.T) {
	type unhandled struct{}
	b := testbus.New(t, bus.Options{})
	b.Register(noteHandler(testbus.NewScript()))
	a := transports.Attach(b, wire{name: "wire"}, transports.Options{})
	transports.Forward[unhandled, string](a, "lost", dedup.Off())
	transports.Enqueue[unhandled](a, "unsent", dedup.Off())
	transports.Forward[note, int](a, "reply", dedup.Off())
	transports.Forward[note, string](a, "window", dedup.Deduplicated(dedup.Window(-1)))
	for _, name := range []string{"twice", "twice", ""} {
		transports.Forward[note, string](a, name, dedup.Off())
	}
	transports.Attach(b, wire{}, transports.Options{})
	err := b.Start(t.Context())
	require.Error(t, err)
	for _, want := range []string{"wire lost: ", "wire unsent: ", "wire reply: .*int", "wire window: .*positive", "wire twice: .*twice", "route's name is blank", "wire: its Name is blank"} {
		assert.Regexp(t, want, err.Error())
	}
	assert.Panics(t, func() { transports.Forward[note, string](a, "late", dedup.Off()) })
}

func TestARouteServesFromItsTransportsStartToItsStop(t *testing.T) {
	for name, failure := range map[string]error{"started": nil, "failed to start": errors.New("port taken")} {
		t.Run(name, func(t *testing.T) {
			b, script := testbus.New(t, bus.Options{}), testbus.NewScript()
			b.Register(noteHandler(script))
			var route *transports.Route[note, string]
			serve := func() error {
				_, err := route.Serve(t.Context(), callOf(note{}))
				return err
			}
			w := wire{name: "wire", start: func() error { return errors.Join(serve(), failure) }, stop: serve}
			route = transports.Forward[note, string](transports.Attach(b, w, transports.Options{}), "note", dedup.Idempotent())

			assert.Equal(t, message.Unavailable, codeOf(t, serve()))
			require.ErrorIs(t, b.Start(t.Context()), failure)
			require.NoError(t, b.Stop(t.Context()))
			assert.Equal(t, message.Unavailable, codeOf(t, serve()))
			assert.EqualValues(t, 1, script.Runs.Load())
		})
	}
}

func TestARouteNamedLikeItsHandlerHasClaimsOfItsOwn(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(noteHandler(testbus.NewScript(), handlers.Dedup(dedup.Deduplicated())))
	result, err := routeTo[note, string](t, b, transports.Options{}, dedup.Deduplicated()).Serve(t.Context(), callOf(note{}))
	require.NoError(t, err)
	assert.Equal(t, transports.Result[string]{Reply: "run 1 for a", Ran: true}, result)
}

func TestAReplayNeedsACallerWhereverThePolicySits(t *testing.T) {
	for name, policies := range map[string][2]dedup.Policy{"route": {dedup.Idempotent()}, "handler": {1: dedup.Idempotent()}} {
		for _, anonymous := range []bool{false, true} {
			b := testbus.New(t, bus.Options{})
			b.Register(noteHandler(testbus.NewScript(), handlers.Dedup(policies[1])))
			route := routeTo[note, string](t, b, transports.Options{Anonymous: anonymous, Header: "Request-Id"}, policies[0])
			call := callOf(note{})
			call.Caller, call.Headers = nil, map[string][]string{"REQUEST-ID": {"k"}}
			_, _ = route.Serve(t.Context(), call)
			again, err := route.Serve(t.Context(), call)
			if anonymous {
				require.NoError(t, err)
				assert.Equal(t, transports.Result[string]{Reply: "run 1 for ", Replayed: true}, again, name)
			} else {
				assert.Equal(t, message.Unauthenticated, codeOf(t, err), name)
			}
		}
	}
}

func replays[R any](t *testing.T, reply R) R {
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Request(func(context.Context, note) (R, error) { return reply, nil }))
	route := routeTo[note, R](t, b, transports.Options{}, dedup.Idempotent())
	_, err := route.Serve(t.Context(), callOf(note{}))
	require.NoError(t, err)
	again, err := route.Serve(t.Context(), callOf(note{}))
	require.NoError(t, err)
	assert.True(t, again.Replayed)
	return again.Reply
}

func TestEveryKindOfReplyIsReplayed(t *testing.T) {
	assert.Equal(t, "text", replays(t, &testv1.Receipt{Text: "text"}).GetText())
	assert.NotNil(t, replays(t, &testv1.Receipt{}), "it encodes to no bytes")
	assert.Equal(t, int64(1<<62+1), replays(t, int64(1<<62+1)))
	assert.Equal(t, &note{"\x00é"}, replays(t, &note{"\x00é"}))
	assert.Nil(t, replays[*note](t, nil))
	replays(t, struct{}{})
}

func TestAFailureIsLoggedOnceAndLeavesTheKeyFree(t *testing.T) {
	var log testbus.Log
	b, script := testbus.New(t, bus.Options{Telemetry: log.Telemetry()}), testbus.NewScript()
	b.Register(noteHandler(script))
	route := routeTo[note, string](t, b, transports.Options{}, dedup.Idempotent())
	fails := func(want message.Code, logged string, spoil func(*transports.Call[note])) {
		t.Helper()
		call := callOf(note{"secret"})
		spoil(&call)
		_, err := route.Serve(t.Context(), call)
		assert.Equal(t, want, codeOf(t, err))
		assert.Len(t, log.With(logged), 1)
	}
	fails(message.Internal, "secret in Caller", func(c *transports.Call[note]) {
		c.Caller = func(context.Context) (message.Caller, error) { panic("secret in Caller") }
	})
	fails(message.Internal, "secret in Decode", func(c *transports.Call[note]) { c.Decode = func() (note, error) { panic("secret in Decode") } })
	fails(message.Internal, "without a Decode", func(c *transports.Call[note]) { c.Decode = nil })
	fails(message.InvalidArgument, "cut short", func(c *transports.Call[note]) {
		c.Decode = func() (note, error) { return note{}, errors.New("cut short") }
	})
	fails(message.Internal, testbus.ErrSecret.Error(), func(*transports.Call[note]) {})

	result, err := route.Serve(t.Context(), callOf(note{"secret"}))
	require.NoError(t, err)
	assert.Equal(t, "run 2 for a", result.Reply)
}

func TestANilMessageIsRefused(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Command(func(context.Context, *note) error { return errors.New("it ran") }))
	result, err := routeTo[*note, struct{}](t, b, transports.Options{}, dedup.Idempotent()).Serve(t.Context(), callOf[*note](nil))
	assert.Equal(t, message.InvalidArgument, codeOf(t, err))
	assert.False(t, result.Ran)
}

func TestACallContinuesItsSendersTrace(t *testing.T) {
	spans, traceID := tracetest.NewSpanRecorder(), strings.Repeat("ab", 16)
	b := testbus.New(t, bus.Options{Telemetry: telemetry.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}})
	b.Register(handlers.Command(func(ctx context.Context, _ note) error {
		return message.Errorf(message.Unavailable, "%s", baggage.FromContext(ctx).Member("plan").Value())
	}))
	call := callOf(note{})
	call.Headers = http.Header{"Traceparent": {"00-" + traceID + "-00f067aa0ba902b7-01"}, "Baggage": {"plan=gold"}}
	_, err := routeTo[note, struct{}](t, b, transports.Options{}, dedup.Off()).Serve(t.Context(), call)
	require.EqualError(t, err, "gold")
	outermost := spans.Ended()[len(spans.Ended())-1]
	assert.Equal(t, []any{"wire test.note", traceID, codes.Error}, []any{outermost.Name(), outermost.SpanContext().TraceID().String(), outermost.Status().Code})
}
