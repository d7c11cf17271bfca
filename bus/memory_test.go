package bus_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

func withQueue(queue bus.QueueOptions) bus.Options {
	return bus.Options{Queues: map[string]bus.QueueOptions{"default": queue}}
}

// onFakeClock runs a test in which time passes only while every goroutine waits.
func onFakeClock(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, test)
}

func TestStopDrainsMessagesInMemoryAndThoseThatTheySend(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var events journal[placed]
		b := newBus(t, withQueue(bus.QueueOptions{Concurrency: 2}))
		start(t, b, handlers.Event("audit", events.handle), handlers.Command(func(ctx context.Context, j job) error {
			time.Sleep(100 * time.Millisecond)
			return b.Publish(ctx, placed{j.Name})
		}))
		for range 50 {
			require.NoError(t, b.Send(t.Context(), job{}))
		}

		require.NoError(t, stop(b, time.Minute))

		assert.Len(t, events.all(), 50)
		assert.Equal(t, message.Unavailable, message.Public(b.Send(t.Context(), job{})).Code)
	})
}

func TestStopEndsUnderConstantLoadAndLosesNothingThatItAccepted(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var accepted, handled atomic.Int64
		b := start(t, newBus(t, withQueue(bus.QueueOptions{Concurrency: 1, Capacity: 5})), handlers.Command(func(context.Context, job) error {
			time.Sleep(10 * time.Millisecond)
			handled.Add(1)
			return nil
		}))
		producer := inBackground(func() error {
			for ; ; accepted.Add(1) {
				if err := b.Send(t.Context(), job{}); err != nil {
					return err
				}
			}
		})
		time.Sleep(time.Second)
		began := time.Now()

		require.NoError(t, stop(b, time.Minute))

		assert.Less(t, time.Since(began), time.Second)
		assert.Equal(t, message.Unavailable, message.Public(<-producer).Code)
		assert.Equal(t, accepted.Load(), handled.Load())
	})
}

func TestStopStartsNothingOnceItHasCanceledTheHandlers(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var runs atomic.Int64
		var log logbook
		options := withQueue(bus.QueueOptions{Concurrency: 1, Capacity: 3})
		options.Telemetry.Logger = log.logger()
		b := start(t, newBus(t, options), handlers.Command(func(ctx context.Context, _ job) error {
			runs.Add(1)
			<-ctx.Done()
			time.Sleep(time.Millisecond)
			return ctx.Err()
		}))
		for range 3 {
			require.NoError(t, b.Send(t.Context(), job{}))
		}
		blocked := inBackground(func() error { return b.Send(t.Context(), job{}) })
		synctest.Wait()

		require.NoError(t, stop(b, 10*time.Second))

		assert.EqualValues(t, 1, runs.Load())
		assert.Equal(t, message.Unavailable, message.Public(<-blocked).Code)
		assert.Contains(t, log.String(), "dropped at the stop\" queue=default messages=3")
	})
}

func TestAFullQueueInMemoryHoldsSendersBack(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		g := newGate(t)
		b := newBus(t, withQueue(bus.QueueOptions{Concurrency: 1, Capacity: 3}))
		start(t, b,
			handlers.Command(func(context.Context, job) error { g.pass(); return nil }),
			handlers.Command(func(ctx context.Context, _ order) error { return b.Send(ctx, job{}) }))
		for range 3 {
			require.NoError(t, b.Send(t.Context(), job{}))
		}

		limited, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		require.ErrorIs(t, b.Send(limited, job{}), context.DeadlineExceeded)
		require.ErrorIs(t, b.Execute(t.Context(), order{}), dedup.ErrStoreUnavailable, "a handler waits only for a while")
		g.open()
		require.NoError(t, b.Send(t.Context(), job{}))
	})
}

func TestRetriesBackOffWithJitterUpToTheCap(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var runs journal[time.Time]
		var log logbook
		b := start(t, newBus(t, bus.Options{Telemetry: telemetry.Options{Logger: log.logger()}}), handlers.Command(func(context.Context, job) error {
			runs.add(time.Now())
			return errBoom
		}, handlers.Retry(handlers.RetryRule{Attempts: 6, Delay: time.Second, MaxDelay: 4 * time.Second})))

		require.NoError(t, b.Send(t.Context(), job{}))
		time.Sleep(time.Minute)

		times := runs.all()
		require.Len(t, times, 6)
		for i, seconds := range []float64{1, 2, 4, 4, 4} {
			assert.InDelta(t, 0.75*seconds, times[i+1].Sub(times[i]).Seconds(), 0.25*seconds+0.01)
		}
		assert.Contains(t, log.String(), "dropped, since there is no store for dead letters")
	})
}

func TestAQueuedHandlerThatPanicsExitsOrOverrunsIsRetried(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var runs atomic.Int64
		b := start(t, newBus(t, withQueue(bus.QueueOptions{HandlerTimeout: time.Second})), handlers.Command(func(ctx context.Context, _ job) error {
			switch runs.Add(1) {
			case 1:
				panic("boom")
			case 2:
				runtime.Goexit()
			case 3:
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		}))

		require.NoError(t, b.Send(t.Context(), job{}))
		time.Sleep(time.Minute)

		assert.EqualValues(t, 4, runs.Load())
	})
}

func TestDelayedMessagesArriveOnTime(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var waits journal[time.Duration]
		began := time.Now()
		b := inMemory(t, handlers.Command(func(context.Context, job) error {
			waits.add(time.Since(began).Truncate(time.Second))
			return nil
		}))

		require.NoError(t, b.Send(t.Context(), job{}, bus.At(began.Add(time.Minute))))
		require.NoError(t, b.Send(t.Context(), job{}, bus.Delay(3*time.Second)))
		require.NoError(t, b.Send(t.Context(), job{}, bus.At(began.Add(-time.Hour))))
		time.Sleep(2 * time.Minute)

		assert.Equal(t, []time.Duration{0, 3 * time.Second, time.Minute}, waits.all())
	})
}
