package gulonats_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func TestARemoteInvokeKeepsItsKeyItsReplyAndItsRefusals(t *testing.T) {
	n, script := newBroker(t), testbus.NewScript()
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
