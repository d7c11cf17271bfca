package dedup_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

func TestAStoppingBusCancelsADetachedHandlerInTimeToFreeItsKey(t *testing.T) {
	store, began := newSQLite(t), make(chan struct{})
	b := bus.New(bus.Options{Store: store, Durability: deduplicating})
	b.Register(handlers.Command(func(ctx context.Context, _ Charge) error {
		close(began)
		_, err := untilCanceled(ctx)
		return err
	}, handlers.Dedup(dedup.Deduplicated(dedup.Detach()))))
	require.NoError(t, b.Start(t.Context()))
	ctx, hangUp := context.WithCancel(t.Context())
	ended := inBackground(func() error { return b.Execute(ctx, Charge{}, bus.Key("k")) })
	receive(t, began)
	hangUp()

	limit, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_ = b.Stop(limit) // on a busy machine its time may run out first
	require.ErrorContains(t, receive(t, ended), "stopping")
	eventually(t, func() bool {
		claims, err := store.FindClaims(t.Context(), "k", 1)
		return err == nil && len(claims) == 0
	}, "the key is free")
}

func TestOnABusOnlyCallersWaitAndNeitherWorkersNorTransactions(t *testing.T) {
	var b *bus.Bus
	slow, handled := newGate(t), make(chan string, 3)
	b = bus.New(bus.Options{
		Store: newSQLite(t), Durability: deduplicating,
		Queues: map[string]bus.QueueOptions{"single": {Concurrency: 1}},
	})
	b.Register(
		handlers.Command(func(_ context.Context, c Charge) error {
			if c.Invoice == "slow" {
				slow.pass()
			}
			handled <- c.Invoice
			return nil
		}, handlers.Queue("single"), handlers.Dedup(dedup.Idempotent(dedup.Wait(time.Hour)))),
		handlers.Command(func(ctx context.Context, _ Checkout) error {
			return b.Execute(ctx, Charge{Invoice: "slow"}, bus.Key("k"))
		}, handlers.Transactional()),
	)
	startAndStop(t, b)
	execute := func() error { return b.Execute(t.Context(), Charge{Invoice: "slow"}, bus.Key("k")) }
	original := inBackground(execute)
	receive(t, slow.reached)
	repeat := inBackground(execute)
	eventually(t, func() bool { return b.Engine().Waiters() == 1 }, "a caller waits")

	require.ErrorIs(t, receive(t, inBackground(func() error { return b.Execute(t.Context(), Checkout{}) })), dedup.ErrInFlight)
	require.NoError(t, b.Send(t.Context(), Charge{Invoice: "slow"}, bus.Key("k")))
	require.NoError(t, b.Send(t.Context(), Charge{Invoice: "behind"}, bus.Key("other")))
	assert.Equal(t, "behind", receive(t, handled))

	slow.open()
	require.NoError(t, receive(t, original))
	require.NoError(t, receive(t, repeat))
	assert.Len(t, handled, 1)
}

func TestALimitersRetryAtLeavesAnAtMostOnceKeyFree(t *testing.T) {
	var asked atomic.Int32
	limiter := func(next handlers.Func) handlers.Func {
		return func(ctx context.Context, msg message.Message) (any, error) {
			if asked.Add(1)%2 == 1 {
				return nil, handlers.RetryAt(time.Now(), errors.New("over the limit"))
			}
			return next(ctx, msg)
		}
	}
	handled := make(chan string, 3)
	b := bus.New(bus.Options{Store: newSQLite(t), Durability: deduplicating, Telemetry: quiet})
	b.Register(handlers.Command(func(_ context.Context, c Charge) error {
		handled <- c.Invoice
		if c.Invoice == "begun" {
			return handlers.RetryAt(time.Now(), nil)
		}
		return nil
	}, handlers.Use(limiter), handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))))
	startAndStop(t, b)
	execute := func(invoice string) error { return b.Execute(t.Context(), Charge{Invoice: invoice}, bus.Key(invoice)) }

	require.ErrorContains(t, execute("direct"), "over the limit")
	require.NoError(t, execute("direct"))
	require.NoError(t, b.Send(t.Context(), Charge{Invoice: "queued"}, bus.Key("queued")))
	assert.Equal(t, []string{"direct", "queued"}, []string{receive(t, handled), receive(t, handled)})

	// The same error from the handler itself proves nothing about its effects.
	require.ErrorContains(t, execute("begun"), "over the limit")
	require.Error(t, execute("begun"))
	require.ErrorIs(t, execute("begun"), dedup.ErrOutcomeUnknown)
}

func TestTheManifestPromisesASealOnlyWhereARouteCanMakeOne(t *testing.T) {
	b := bus.New(bus.Options{Store: newSQLite(t), Durability: deduplicating, Telemetry: quiet})
	b.Register(
		handlers.Request(takePayment),
		handlers.Request(func(context.Context, Checkout) (string, error) { return "", nil }, handlers.Transactional()),
	)
	sealing, own := gulohttp.Dedup(dedup.Deduplicated(dedup.SealedByRoute())), http.HandlerFunc(created)
	gulohttp.NewServer(b, gulohttp.Options{DisableListener: true}).Register(
		gulohttp.Handle("POST /sealing", own, sealing),
		gulohttp.Handle("POST /undeclared", own, gulohttp.Dedup(dedup.Deduplicated())),
		gulohttp.Handle("POST /careful", own, gulohttp.Dedup(dedup.Deduplicated(dedup.SealedByRoute(), dedup.AtMostOnce()))),
		gulohttp.Post[Charge, string]("/forwarding", sealing),
		gulohttp.Post[Checkout, string]("/transactional", sealing),
	)
	startAndStop(t, b)
	guarantees := map[string]manifest.Guarantee{}
	for _, operation := range b.Manifest().Operations {
		if operation.Policy != nil {
			guarantees[operation.Name] = operation.Guarantee
		}
	}
	assert.Equal(t, map[string]manifest.Guarantee{
		"POST /sealing":       manifest.ExactlyOnceWhenSealed,
		"POST /undeclared":    manifest.AtLeastOnce,
		"POST /careful":       manifest.AtMostOnce,
		"POST /forwarding":    manifest.AtLeastOnce,
		"POST /transactional": manifest.ExactlyOnce,
	}, guarantees)
}
