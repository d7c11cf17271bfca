package gulonats_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func TestARemoteInvokeKeepsItsKeyItsReplyAndItsRefusals(t *testing.T) {
	n, script := newServer(t), testbus.NewScript()
	caller := n.join(bus.Options{}, nil, gulonats.Remote[job]("rpc.run"))
	ctx := message.WithCaller(t.Context(), message.Caller{ID: "ann"})
	call := func(step string, options ...bus.InvokeOption) (string, error) {
		return bus.Invoke[string](ctx, caller, job{step}, options...)
	}
	_, err := call("ok")
	assert.Equal(t, "NO_RESPONDER", message.Public(err).Reason)

	n.join(bus.Options{}, handlers.Set{handlers.Request(func(ctx context.Context, j job) (string, error) { return script.Do(ctx, j.Name) },
		handlers.Dedup(dedup.Idempotent(dedup.RejectChangedPayload())))}, gulonats.Serve[job]("rpc.run", gulonats.Trusted()))
	_, err = call("ok")
	require.ErrorIs(t, err, dedup.ErrKeyMissing)
	_, err = call("panic", bus.Key("k"))
	require.EqualError(t, err, "internal error")

	first := make(chan string, 1)
	go func() {
		reply, _ := call("wait", bus.Key("k"))
		first <- reply
	}()
	testbus.Receive(t, script.Entered)
	_, err = call("wait", bus.Key("k"))
	require.ErrorIs(t, err, dedup.ErrInFlight)
	assert.Positive(t, message.Public(err).RetryAfter)
	script.Proceed <- struct{}{}
	assert.Equal(t, "run 2 for ann", testbus.Receive(t, first))

	var replayed bool
	again, err := call("wait", bus.Key("k"), bus.Replayed(&replayed))
	require.NoError(t, err)
	assert.Equal(t, "run 2 for ann", again)
	assert.True(t, replayed)
	_, err = call("changed", bus.Key("k"))
	require.ErrorIs(t, err, dedup.ErrKeyReused)
	assert.Equal(t, message.Unauthenticated, message.Public(caller.Execute(t.Context(), job{"wait"}, bus.Key("k"))).Code)
}

func TestACallerWithOnlyATenantIsACallerAsOnHTTP(t *testing.T) {
	n := newServer(t)
	var runs atomic.Int32
	n.join(bus.Options{}, handlers.Set{handlers.Request(func(context.Context, job) (int32, error) { return runs.Add(1), nil },
		handlers.Dedup(dedup.Idempotent()))}, gulonats.Serve[job]("rpc.run", gulonats.Trusted()))
	caller := n.join(bus.Options{}, nil, gulonats.Remote[job]("rpc.run"))
	var replies []int32
	for _, tenant := range []string{"acme", "other", "acme"} {
		reply, err := bus.Invoke[int32](message.WithCaller(t.Context(), message.Caller{Tenant: tenant}), caller, job{}, bus.Key("k"))
		require.NoError(t, err)
		replies = append(replies, reply)
	}
	assert.Equal(t, []int32{1, 2, 1}, replies)
}

// The bus makes the identity, so a key that was stored by any way in is found by NATS.
func TestARequestHasTheIdentityOfALocalCallByTheSameCaller(t *testing.T) {
	n := newServer(t)
	var runs atomic.Int32
	serving := n.join(bus.Options{}, handlers.Set{handlers.Request(func(context.Context, job) (int32, error) { return runs.Add(1), nil },
		handlers.Dedup(dedup.Idempotent()))}, gulonats.Serve[job]("rpc.run", gulonats.Trusted(), gulonats.Anonymous()))
	calling := n.join(bus.Options{}, nil, gulonats.Remote[job]("rpc.run"))
	for i, caller := range []message.Caller{{}, {ID: "a"}, {Tenant: "a"}, {ID: "a", Tenant: "a"}} {
		for _, b := range []*bus.Bus{serving, calling} {
			reply, err := bus.Invoke[int32](message.WithCaller(t.Context(), caller), b, job{}, bus.Key("k"))
			require.NoError(t, err)
			assert.EqualValues(t, i+1, reply, caller)
		}
	}
}

func TestARepeatIsAuthorizedBeforeItIsReplayed(t *testing.T) {
	n := newServer(t)
	var revoked atomic.Bool
	n.join(bus.Options{}, handlers.Set{handlers.Request(func(context.Context, job) (string, error) { return "private", nil },
		handlers.Dedup(dedup.Idempotent()),
		handlers.Authorize(func(context.Context, job) error {
			if revoked.Load() {
				return errors.New("revoked")
			}
			return nil
		}))}, gulonats.Serve[job]("rpc.run", gulonats.Anonymous()))
	caller := n.join(bus.Options{}, nil, gulonats.Remote[job]("rpc.run"))
	require.NoError(t, caller.Execute(t.Context(), job{}, bus.Key("k")))
	revoked.Store(true)
	assert.Equal(t, message.PermissionDenied, message.Public(caller.Execute(t.Context(), job{}, bus.Key("k"))).Code)
}

// touchy is a message whose own decoder can panic.
type touchy struct{ Name string }

func (touchy) MessageName() string { return "jobs.touchy" }

func (m *touchy) UnmarshalJSON(body []byte) error {
	if strings.Contains(string(body), "decoder") {
		panic("secret of the decoder")
	}
	return json.Unmarshal(body, (*struct{ Name string })(m))
}

func TestAFailuresCauseIsLoggedOnceAndNeverSent(t *testing.T) {
	n, log := newServer(t), &logs{}
	n.join(bus.Options{Telemetry: log.telemetry()}, handlers.Set{handlers.Command(func(_ context.Context, m touchy) error {
		switch m.Name {
		case "coded":
			return &message.Error{Code: message.Unavailable, Text: "try later", Cause: errors.New("secret of the coded")}
		case "plain":
			return errors.New("secret of the plain")
		case "handler":
			panic("secret of the handler")
		case "goexit":
			runtime.Goexit()
		}
		return nil
	})}, gulonats.Serve[touchy]("rpc.run"))
	caller := n.join(bus.Options{}, nil, gulonats.Remote[touchy]("rpc.run"))

	for _, name := range []string{"coded", "plain", "handler", "decoder"} {
		err := caller.Execute(t.Context(), touchy{name})
		require.Error(t, err, name)
		assert.NotContains(t, err.Error(), "secret", name)
		assert.Equal(t, 1, strings.Count(log.String(), "secret of the "+name), name)
	}
	assert.Equal(t, message.Internal, message.Public(caller.Execute(t.Context(), touchy{"goexit"})).Code)
	assert.NoError(t, caller.Execute(t.Context(), touchy{}))
}

func TestBaggageReachesServedAndQueuedHandlers(t *testing.T) {
	n, plans := newServer(t), make(chan string, 2)
	n.join(bus.Options{}, handlers.Set{handlers.Command(func(ctx context.Context, _ job) error {
		plans <- baggage.FromContext(ctx).Member("plan").Value()
		return nil
	})}, gulonats.Serve[job]("rpc.run"), listenForJobs)
	caller := n.join(bus.Options{}, nil, gulonats.Remote[job]("rpc.run"), gulonats.Route[job]("jobs.run"))
	members, err := baggage.Parse("plan=gold%20plus")
	require.NoError(t, err)
	ctx := baggage.ContextWithBaggage(t.Context(), members)

	require.NoError(t, caller.Execute(ctx, job{}))
	assert.Equal(t, "gold plus", testbus.Receive(t, plans))
	require.NoError(t, caller.Send(ctx, job{}))
	assert.Equal(t, "gold plus", testbus.Receive(t, plans))
}

func TestARequestsIDBecomesItsCorrelationID(t *testing.T) {
	n, seen := newServer(t), make(chan string, 1)
	n.join(bus.Options{}, handlers.Set{handlers.Command(func(ctx context.Context, _ job) error {
		envelope, _ := message.EnvelopeFrom(ctx)
		seen <- envelope.CorrelationID
		return nil
	})}, gulonats.Serve[job]("rpc.run"))
	correlationOf := func(id string) string {
		_, err := n.conn.RequestMsg(&nats.Msg{Subject: "rpc.run", Data: []byte(`{}`), Header: nats.Header{"X-Request-Id": {id}}}, testbus.Patience)
		require.NoError(t, err)
		return testbus.Receive(t, seen)
	}

	assert.Equal(t, "req-1", correlationOf("req-1"))
	assert.Len(t, correlationOf(strings.Repeat("x", 300)), 36, "a UUID takes the place of an id that is too long")
}

func TestStartUpNamesEveryProblem(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Command(record[job](nil), handlers.Dedup(dedup.Idempotent())))
	gulonats.New(b, gulonats.Options{Streams: []jetstream.StreamConfig{{Name: "JOBS", Subjects: []string{"jobs.>"}}}},
		gulonats.Route[finished]("jobs.*"), gulonats.Listen("JOBS", "a.b", gulonats.As[stray]()), gulonats.Serve[job]("jobs.run"))
	err := b.Start(t.Context())
	for _, want := range []string{"exactly one of URL", "wildcard", `"a.b" cannot hold`, "stray", "stream JOBS covers the subject", "gulonats.Trusted()"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestEndpointsWithoutTheModuleFailTheStart(t *testing.T) {
	app := fx.New(bus.Module(bus.Options{}), gulonats.Endpoints(gulonats.Route[finished]("jobs.finished")), fx.NopLogger)
	assert.ErrorContains(t, app.Err(), "gulonats.Transport")
}
