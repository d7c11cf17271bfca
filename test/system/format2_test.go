package system

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func TestFormat2Claims(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		s.start()
		assert.Equal(t, answer{status: http.StatusCreated, body: "sent é"}, s.post("/transfers", "sealed", "text/plain", "10"))
		for _, key := range []string{"sealed-failed", "sealed-died"} {
			assert.Contains(t, s.post("/transfers", key, "text/plain", "10").body, "REPLY_UNAVAILABLE", key)
		}
		assert.Equal(t, http.StatusOK, s.post("/webhook", "", "application/json", `{"id":"evt_1"}`).status)

		assert.Equal(t, "paid 42", must(bus.Invoke[string](s.as("bob"), s.bus, pay{Amount: 42}, bus.Key("invoice-42")))(t), "the key was ann's")
		require.ErrorIs(t, s.bus.Execute(s.as("bob"), pay{Amount: 43}, bus.Key("invoice-42")), dedup.ErrKeyReused)

		erased := message.WithCaller(t.Context(), message.Caller{ID: "ann", Tenant: "gone"})
		for key, reason := range map[string]string{"erased": "REPLY_UNAVAILABLE", "erased-error": "ERASED"} {
			_, err := bus.Invoke[string](erased, s.bus, pay{Amount: 1}, bus.Key(key))
			require.Error(t, err)
			assert.Equal(t, reason, message.Public(err).Reason)
		}
		s.expectNoMore()
	})
}

// retrying returns the one message of that name which waits for its next attempt.
func (s *shop) retrying(queue, name string) admin.QueuedMessage {
	s.t.Helper()
	var found []admin.QueuedMessage
	for _, list := range must(s.admin.Queue(s.t.Context(), queue, 20))(s.t).Lists {
		found = append(found, list.Messages...)
	}
	found = slices.DeleteFunc(found, func(m admin.QueuedMessage) bool { return m.State != admin.MessageRetrying || m.Name != name })
	require.Len(s.t, found, 1)
	return found[0]
}

func TestFormat2Queues(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		ctx := s.as("ann")
		limited, ok := s.store.(durability.LimitedFetcher)
		require.True(t, ok)
		metered := durability.Selection{Queue: "metered", Limit: 1, Lease: time.Hour}
		assert.Empty(t, must(limited.FetchLimited(ctx, metered, durability.Limits{Rate: 1 / century.Seconds(), Burst: 1}))(t).Deliveries, "the rate is used up")
		testbus.Eventually(t, "a higher rate lets the message start", func() bool {
			return len(must(limited.FetchLimited(ctx, metered, durability.Limits{Rate: 1000, Burst: 1}))(t).Deliveries) == 1
		})

		s.start()
		retried := s.retrying("mail", "shop.mail")
		assert.Equal(t, []any{1, "BUSY", "busy é"}, []any{retried.Attempts, retried.Reason, retried.Error})
		require.NoError(t, s.admin.RunMessage(ctx, retried.ID))
		s.expect("shop.mail retried, attempt 2")
		require.NoError(t, s.admin.RunMessage(ctx, s.retrying("default", "shop.notify").ID))
		s.expect("gave up on ann: REFUSED: refused é")

		// These merge with what is stored only if the pause has held that back.
		require.NoError(t, s.bus.Send(ctx, reindex{"unique today"}, bus.Unique("b")))
		require.NoError(t, s.bus.Send(ctx, reindex{"debounced today"}, bus.Debounce("c", time.Millisecond)))
		assert.True(t, must(s.admin.Queue(ctx, "paused", 1))(t).Paused)
		require.NoError(t, s.admin.ResumeQueue(ctx, "paused"))
		for _, id := range []string{"plain", "debounced last", "unique first", "debounced today"} {
			s.expect("shop.reindex " + id + ", attempt 1")
		}
		testbus.Eventually(t, "the queue is empty", func() bool {
			return !slices.ContainsFunc(must(s.admin.Queue(ctx, "paused", 1))(t).Lists, func(l admin.MessageList) bool { return l.Count > 0 })
		})

		assert.Equal(t, 1, must(s.admin.ReplayDead(ctx, durability.DeadFilter{Name: "shop.charge"}, nil))(t))
		s.expect("shop.charge card-7, attempt 1")
		s.expectNoMore()
	})
}

// No bus runs here, since its sweeps would delete these records once they are old.
func TestFormat2RecordsForOperators(t *testing.T) {
	onFormat2(t, func(t *testing.T, s *shop) {
		ctx := t.Context()
		found := must(s.admin.Search(ctx, "card-7", 10))(t)
		require.Len(t, found.Letters, 1, "its key was in its body")
		story := must(s.admin.ExplainDead(ctx, found.Letters[0]))(t)
		assert.Equal(t, "card-7", story.Key)
		require.Len(t, story.Replays, 1)
		assert.Equal(t, found.Letters[0].Failure, story.Replays[0].Failure)
		assert.Equal(t, "refused é", story.Replays[0].Error)
		assert.WithinRange(t, story.Replays[0].ReplayedAt, story.Replays[0].DiedAt, found.Letters[0].DiedAt)

		var audit []string
		for _, record := range must(s.admin.Audit(ctx, 0, 10))(t) {
			assert.True(t, record.Finished)
			assert.WithinDuration(t, found.Letters[0].DiedAt, record.At, time.Hour)
			audit = append(audit, fmt.Sprint(record.Operator, " ", record.Action, " ", record.Count))
		}
		assert.Equal(t, []string{"ops discard 1", "ops replay 1", "ops erase 3", "ops pause 1", "ops forget 1"}, audit)
		assert.True(t, slices.ContainsFunc(must(s.admin.Levels(ctx, century))(t), func(l admin.QueueLevel) bool {
			return l.Queue == "paused" && l.Ready == 6 && l.OldestAge > 0
		}))

		deployment := must(s.admin.Deployment(ctx))(t)
		require.Len(t, deployment.Instances, 2)
		first, second := deployment.Instances[0], deployment.Instances[1]
		assert.Equal(t, []any{"shop-1", "v1", admin.InstanceStopped}, []any{first.Host, first.Build, first.State})
		assert.Equal(t, []string{"jobs.run"}, first.Handlers, "its subscriber was forgotten")
		assert.Equal(t, []any{"shop-1", "v2", admin.InstanceSilent}, []any{second.Host, second.Build, second.State})
		assert.Subset(t, second.Handlers, []string{"payments.pay", "shop.notify#dead", "orders.overdue/checkout#timer"})

		guarantees := map[string]string{}
		for _, operation := range must(s.admin.Manifest(ctx))(t).Operations {
			guarantees[operation.Name] = string(operation.Guarantee)
		}
		assert.Equal(t, "exactly-once-when-sealed", guarantees["POST /transfers"])
		schedules := must(s.admin.Schedules(ctx))(t)
		require.Len(t, schedules, 1)
		assert.Equal(t, jubilee.Name, schedules[0].Name)
		assert.Equal(t, time.Date(2077, 3, 31, 8, 0, 0, 0, time.UTC), schedules[0].Next.UTC())
	})
}
