package saga_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

func waitAnHour(_ context.Context, s *instance) error {
	s.After(time.Hour, rang{})
	return nil
}

func TestAnErasureEmptiesEndedInstancesAndSparesWhatARunningOneNeeds(t *testing.T) {
	onEachStore(t, func(w *world) {
		w.on("finish", finish)
		w.on("wait", waitAnHour)
		w.start(saga.Late(tripOf[changed], logged[changed](w, "late")))
		as := func(caller string, event message.Message) {
			w.do(func(ctx context.Context) error {
				return w.bus.Publish(message.WithCaller(ctx, message.Caller{ID: caller}), event)
			})
		}
		erase := func(caller string, dryRun bool) admin.Erased {
			return must(w.admin.Erase(w.Context(), admin.Erasure{Caller: caller, DryRun: dryRun}))(w)
		}
		as("ann", begun{"ended", "finish"})
		as("ann", begun{"running", "wait"})
		as("anna", begun{"another's", "finish"})
		as("bob", changed{"unstarted", "secret"})
		as("cy", begun{"cy's", "1"})
		as("bob", changed{"cy's", "wait"})
		w.do(func(ctx context.Context) error {
			return w.bus.Publish(message.WithCaller(ctx, message.Caller{ID: "bob"}), changed{"cy's", "later"}, bus.Delay(time.Minute))
		})
		assert.Equal(w, "unstarted", must(w.admin.Search(w.Context(), w.detail("unstarted").Parked[0].MessageID, 10))(w).Sagas[0].ID)

		assert.Equal(w, admin.Erased{Sagas: 1, UnderWay: 2}, erase("ann", true))
		assert.NotEmpty(w, w.load("ended").State.Log)
		assert.Equal(w, admin.Erased{Sagas: 1, UnderWay: 2}, erase("ann", false))
		assert.Equal(w, admin.Erased{Messages: 1, UnderWay: 2}, erase("bob", false))
		assert.Equal(w, []any{true, 0, 0}, []any{w.detail("ended").Erased, len(w.detail("ended").State), len(w.history("ended"))})
		assert.Empty(w, w.detail("unstarted").Parked)
		assert.NotEmpty(w, w.load("another's").State.Log)
		w.bus.Advance(time.Hour)
		assert.Equal(w, []string{"start wait", "timer"}, w.load("running").State.Log)
		assert.Equal(w, []string{"start 1", "on wait", "on later", "timer"}, w.load("cy's").State.Log)

		as("ann", begun{"ended", "again"})
		as("ann", changed{"ended", "too late"})
		assert.Equal(w, saga.Snapshot[trip]{ID: "ended", Status: saga.Finished, Stuck: true}, w.load("ended"))
		assert.Contains(w, w.deadLetters()[0].Error, "erased")
		as("ann", changed{"running", "finish"})
		assert.Equal(w, admin.Erased{Sagas: 1, DeadLetters: 1}, erase("ann", false))
		assert.False(w, w.load("ended").Stuck)
	})
}

func TestACanceledTimerLeavesItsInstanceStuckAndNoRetentionTakesItsLetter(t *testing.T) {
	onEachStore(t, func(w *world) {
		ctx := w.Context()
		w.on("wait", waitAnHour)
		w.fail("x", handlers.Permanent(errNo))
		w.start()
		w.publish(begun{"a", "wait"})
		found := must(w.admin.Search(ctx, "a", 10))(w)
		require.Equal(w, []int{1, 1}, []int{len(found.Sagas), len(found.Messages)})
		assert.Equal(w, found.Sagas, must(w.admin.Search(ctx, found.Messages[0].MessageID, 10))(w).Sagas)

		w.do(func(ctx context.Context) error { return w.admin.CancelMessage(ctx, found.Messages[0].ID) })
		assert.True(w, w.load("a").Stuck)
		w.do(func(ctx context.Context) error { return w.bus.Send(ctx, book{"none", "x"}) })
		assert.Equal(w, 1, must(inspect.StoreOf(w.store).SweepDead(ctx, 0, 1))(w))
		assert.Equal(w, "CANCELED", must(w.admin.DeadGroups(ctx, durability.DeadFilter{}, 10))(w)[0].Reason)
		w.replayAll()
		assert.Equal(w, []string{"start wait", "timer"}, w.load("a").State.Log)
	})
}
