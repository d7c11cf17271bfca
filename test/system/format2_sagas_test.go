package system

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/saga"
)

// Each instance in the fixtures has this state, and an id that says how it was left.
var storedOrder = order{Cents: 1<<53 + 1, Note: "é"}

func orderRef(id string) admin.SagaRef {
	return admin.SagaRef{Saga: "checkout", Tenant: ann.Tenant, ID: id}
}

func (s *shop) order(id string) admin.SagaDetail {
	s.t.Helper()
	return must(s.admin.Saga(s.t.Context(), orderRef(id)))(s.t)
}

// awaitOrder waits until an instance has a status and is not stuck, and returns the kinds of its history.
func (s *shop) awaitOrder(id string, status admin.SagaStatus) (history []string) {
	s.t.Helper()
	testbus.Eventually(s.t, id+" is "+string(status), func() bool {
		detail := s.order(id)
		return detail.Status == status && !detail.Stuck
	})
	for _, event := range s.order(id).History {
		history = append(history, event.Kind)
	}
	return history
}

func (s *shop) replayTrouble(id string) {
	s.t.Helper()
	detail := s.order(id)
	require.True(s.t, detail.Stuck)
	require.Len(s.t, detail.Troubles, 1)
	assert.Equal(s.t, "refused é", detail.Troubles[0].Error)
	assert.Equal(s.t, 1, must(s.admin.ReplayDead(s.t.Context(), durability.DeadFilter{IDs: []int64{detail.Troubles[0].LetterID}}, nil))(s.t))
}

func TestFormat2SagasGoOn(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		ctx := s.as("bob")
		s.start()
		running := s.order("running")
		require.Len(t, running.Commands, 1)
		require.Len(t, running.Timers, 1)
		assert.Equal(t, 2126, running.Timers[0].DueAt.UTC().Year())
		assert.Equal(t, []string{"stock.reserve"}, running.History[0].Sent)
		require.NoError(t, s.admin.RunMessage(ctx, s.retrying("default", "stock.reserve").ID))
		s.expect("stock.reserve running, attempt 2")
		testbus.Eventually(t, "the command has ended", func() bool { return len(s.order("running").Commands) == 0 })
		timers := must(s.admin.Search(ctx, running.Timers[0].MessageID, 10))(t).Messages
		require.NotEmpty(t, timers)
		require.NoError(t, s.admin.RunMessage(ctx, timers[0].ID))
		undone := []string{"overdue running {9007199254740993 é}", `released running/2 for ann with key ""`, `released running/1 for ann with key "undo-1"`}
		assert.Equal(t, undone, s.expect(undone...))
		assert.Equal(t, []string{"started", "timer", "aborted", "undo", "undo", "undone"}, s.awaitOrder("running", admin.SagaAborted))

		assert.Len(t, s.order("early").Parked, 1)
		require.NoError(t, s.bus.Publish(ctx, orderPlaced{"early"}))
		s.expect("started early", "paid early")
		assert.Equal(t, []string{"parked", "started", "handled", "finished"}, s.awaitOrder("early", admin.SagaFinished))
		s.expectNoMore()
	})
}

func TestFormat2SagasStayEnded(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		ctx := s.as("bob")
		s.start()
		assert.Equal(t, saga.Snapshot[order]{ID: "aborted", State: storedOrder, Status: saga.Aborted, Reason: "sold out"},
			must(s.checkout.Load(ctx, s.bus, "aborted"))(t))
		require.NoError(t, s.bus.Publish(ctx, orderPaid{"finished"}))
		s.expect("late finished {9007199254740993 é}")

		for _, ref := range []admin.SagaRef{orderRef("finished"), {Saga: "checkout", Tenant: "gone", ID: "erased"}} {
			require.NoError(t, s.bus.Publish(message.WithCaller(ctx, message.Caller{ID: "bob", Tenant: ref.Tenant}), orderPlaced{ref.ID}))
			var detail admin.SagaDetail
			testbus.Eventually(t, "the second start is ignored", func() bool {
				detail = must(s.admin.Saga(ctx, ref))(t)
				return len(detail.History) > 0 && detail.History[len(detail.History)-1].Kind == "ignored"
			})
			assert.Equal(t, admin.SagaFinished, detail.Status)
			assert.Equal(t, ref.ID == "erased", detail.Erased)
		}
		s.expectNoMore()
	})
}

func TestFormat2StuckSagasCanBeMended(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		ctx := t.Context()
		s.start()
		assert.Equal(t, map[string]int{"checkout": 4}, must(s.admin.StuckSagas(ctx))(t))

		s.replayTrouble("stuck")
		s.expect("stock.reserve stuck, attempt 1")
		assert.Equal(t, []string{"started", "dead"}, s.awaitOrder("stuck", admin.SagaRunning))

		s.replayTrouble("undoing")
		undone := []string{`released undoing/2 for ann with key ""`, `released undoing/1 for ann with key "undo-1"`}
		assert.Equal(t, undone, s.expect(undone...))
		assert.Equal(t, []string{"started", "aborted", "undo", "dead", "undo", "undone"}, s.awaitOrder("undoing", admin.SagaAborted))

		troubles := s.order("discarded").Troubles
		require.Len(t, troubles, 1)
		assert.True(t, troubles[0].Discarded)
		require.NoError(t, s.admin.SkipSagaLetters(ctx, orderRef("discarded"), troubles[0].LetterID))
		assert.Equal(t, []string{"started", "dead", "skipped"}, s.awaitOrder("discarded", admin.SagaRunning))

		require.NoError(t, s.admin.RunMessage(ctx, s.retrying("default", "orders.ship").ID))
		s.expect("took over takeover")
		assert.Equal(t, []string{"started", "dead", "takeover"}, s.awaitOrder("takeover", admin.SagaRunning))
		s.expectNoMore()
	})
}
