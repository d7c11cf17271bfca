package bus_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func TestABreakerRidesOutAnOutageOnEveryInstance(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		const instances, concurrency, failures, pause, waiting = 3, 5, 3, 50 * time.Millisecond, 200
		var (
			down    atomic.Bool
			calls   atomic.Int64
			handled journal[job]
			buses   []*bus.Bus
			read    func(string) map[string]float64
		)
		down.Store(true)
		for range instances {
			options := defaultQueue(bus.QueueOptions{Concurrency: concurrency, Breaker: bus.Breaker{Failures: failures, Pause: pause}})
			read = gauges(t, &options)
			buses = append(buses, db.instanceWith(options, handlers.Command(func(ctx context.Context, j job) error {
				if down.Load() {
					calls.Add(1)
					return errBoom
				}
				return handled.handle(ctx, j)
			}, attempts(2))))
		}
		began := time.Now()
		db.sendJobs(buses[0], waiting)
		testbus.Eventually(t, "many trials fail, and the metrics say so", func() bool {
			return calls.Load() > instances*(failures+concurrency+10) && read("gulo.queue.breaker_open")[""] == 1
		})
		assert.True(t, buses[instances-1].Manifest().Queues[0].Breaker.Open)
		assert.LessOrEqual(t, calls.Load(), int64(instances*(failures+2*concurrency+time.Since(began)/pause)))
		assert.LessOrEqual(t, db.count("envelopes WHERE attempts > 0"), instances*failures)

		down.Store(false)
		db.awaitNo("envelopes")
		assert.Len(t, handled.all(), waiting)
		assert.Zero(t, db.count("dead_letters"))
	})
}

func TestOneBadMessageCannotHoldABreakerOpen(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var bad, good journal[job]
		options := defaultQueue(bus.QueueOptions{Breaker: bus.Breaker{Failures: 2, Pause: 20 * time.Millisecond}})
		b := db.instanceWith(options, handlers.Command(func(ctx context.Context, j job) error {
			if j.Name == "bad" {
				bad.add(j)
				return errBoom
			}
			return good.handle(ctx, j)
		}, attempts(3)))
		require.NoError(t, b.Send(t.Context(), job{"bad"}, bus.Group("g")))
		require.NoError(t, b.Send(t.Context(), job{"good"}, bus.Group("g")))
		db.awaitNo("envelopes")
		assert.Len(t, bad.all(), 3+1, "its trial cost no attempt")
		assert.Len(t, good.all(), 1)
		assert.Equal(t, 1, db.count("dead_letters WHERE attempts = 3"))
		assert.False(t, b.Manifest().Queues[0].Breaker.Open)
	})
}

func TestFinalFailuresOpenNoBreaker(t *testing.T) {
	t.Parallel()
	db := newSQLite(t)
	b := db.instanceWith(defaultQueue(bus.QueueOptions{Concurrency: 1, Breaker: bus.Breaker{Failures: 1, Pause: time.Hour}}),
		handlers.Command(func(context.Context, job) error { return handlers.Permanent(errBoom) }))
	db.sendJobs(b, 5)
	db.awaitNo("envelopes")
	assert.Equal(t, 5, db.count("dead_letters"))
}

func TestAStopDoesNotWaitForTheBreakerOfAQueueInMemory(t *testing.T) {
	t.Parallel()
	options := defaultQueue(bus.QueueOptions{Breaker: bus.Breaker{Failures: 1, Pause: time.Hour}})
	b := start(t, newBus(t, options), handlers.Command(func(context.Context, job) error { return errBoom }, attempts(2)))
	require.NoError(t, b.Send(t.Context(), job{}))
	testbus.Eventually(t, "the breaker opens", func() bool { return b.Manifest().Queues[0].Breaker.Open })
	assert.NoError(t, receive(t, inBackground(func() error { return b.Stop(context.Background()) })))
}
