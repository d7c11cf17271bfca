package saga_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func TestEarlyMessagesRunInTheirOrderOfArrivalOnceTheInstanceExists(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		want := []string{"start 0"}
		report := w.do(func(ctx context.Context) (err error) {
			for i := range 20 {
				err = errors.Join(err, w.bus.Publish(ctx, changed{"a", strconv.Itoa(i)}))
				want = append(want, fmt.Sprint("on ", i))
			}
			return err
		})
		assert.Len(w, report.Parked, 20)
		assert.Len(w, w.detail("a").Parked, 20)
		assert.Equal(w, admin.SagaUnstarted, w.detail("a").Status)

		assert.Len(w, w.publish(begun{"a", "0"}).Handled, 21)
		assert.Equal(w, want, w.load("a").State.Log)
		assert.Empty(w, w.detail("a").Parked)
		assert.Empty(w, w.scheduled())
	})
}

func TestAParkedMessageHoldsUpNoGroupAndIsNotOvertaken(t *testing.T) {
	onEachStore(t, func(w *world) {
		var tries atomic.Int32
		w.on("first", func(context.Context, *instance) error {
			if tries.Add(1) == 1 {
				return handlers.RetryAt(time.Now().Add(time.Minute), nil)
			}
			return nil
		})
		w.start()
		for _, event := range []message.Message{changed{"a", "first"}, begun{"a", "0"}, changed{"a", "second"}} {
			w.do(func(ctx context.Context) error { return w.bus.Publish(ctx, event, bus.Group("g")) })
		}
		assert.Equal(w, []string{"start 0"}, w.load("a").State.Log)
		w.bus.Advance(time.Minute)
		w.publish(changed{"a", "third"})
		assert.Equal(w, []string{"start 0", "on first", "on second", "on third"}, w.load("a").State.Log)
	})
}

func TestAParkedMessageBecomesADeadLetterAfterAnHourAndCanBeReplayed(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		w.publish(changed{"a", "1"})
		w.bus.Advance(30 * time.Minute)
		w.publish(changed{"a", "2"})
		w.bus.RunScheduled()
		w.bus.Advance(29 * time.Minute)
		assert.Empty(w, w.deadLetters())

		w.bus.Advance(2 * time.Minute)
		require.Len(w, w.deadLetters(), 1)
		assert.Equal(w, "SAGA_NOT_STARTED", w.deadLetters()[0].Reason)
		assert.Contains(w, w.deadLetters()[0].Error, "saga trip")
		w.bus.Advance(30 * time.Minute)
		assert.Len(w, w.detail("a").Troubles, 2)
		assert.Empty(w, w.scheduled())

		w.publish(begun{"a", "0"})
		assert.True(w, w.load("a").Stuck)
		w.replayAll()
		assert.ElementsMatch(w, []string{"start 0", "on 1", "on 2"}, w.load("a").State.Log)
		assert.False(w, w.load("a").Stuck)
	})
}

func TestParkingCompletesNoClaim(t *testing.T) {
	onEachStore(t, func(w *world) {
		for _, policy := range []dedup.Policy{dedup.Deduplicated(), dedup.Deduplicated(dedup.AtMostOnce())} {
			w.startWith(bus.Options{}, w.handlers(w.steps()[0], saga.On(tripOf[changed], logged[changed](w, "on"), handlers.Dedup(policy))))
			id := fmt.Sprint(policy.Rules().AtMostOnce)
			for range 2 {
				w.do(func(ctx context.Context) error { return w.bus.Publish(ctx, changed{id, "once"}, bus.Key(id)) })
			}
			assert.Len(w, w.publish(begun{id, "0"}).Refused, 1)
			assert.Equal(w, []string{"start 0", "on once"}, w.load(id).State.Log)
			require.NoError(w, w.bus.Stop(w.Context()))
		}
	})
}

func TestParkingCannotMissARacingStart(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.start()
		const trips = 100
		w.do(func(ctx context.Context) (err error) {
			for i := range trips {
				id := strconv.Itoa(i)
				err = errors.Join(err, w.bus.Publish(ctx, changed{id, "1"}), w.bus.Publish(ctx, begun{id, "0"}), w.bus.Publish(ctx, changed{id, "2"}))
			}
			return err
		})
		for i := range trips {
			assert.ElementsMatch(w, []string{"start 0", "on 1", "on 2"}, w.load(strconv.Itoa(i)).State.Log)
		}
	})
}
