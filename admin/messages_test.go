package admin_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func listsOf(detail admin.QueueDetail) map[admin.MessageState]admin.MessageList {
	lists := map[admin.MessageState]admin.MessageList{}
	for _, list := range detail.Lists {
		lists[list.State] = list
	}
	return lists
}

func TestAQueueShowsWhatEachMessageIsDoingAndOneCanBeRunOrCanceled(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx, handled, held := s.Context(), make(chan string, 10), make(chan struct{})
		b := s.start(bus.Options{Build: "v7"}, handlers.Command(func(_ context.Context, c chargeCard) error {
			switch c.Card {
			case "slow":
				<-held
			case "bad":
				return errors.New("declined")
			}
			handled <- c.Card
			return nil
		}, handlers.Queue("billing"), handlers.Retry(handlers.RetryRule{Attempts: 5, Delay: time.Hour, MaxDelay: time.Hour})))
		letGo := sync.OnceFunc(func() { close(held) })
		defer letGo()
		for _, card := range []string{"bad", "behind 1", "behind 2"} {
			require.NoError(s, b.Send(ctx, chargeCard{card}, bus.Group("ann")))
		}
		require.NoError(s, b.Send(ctx, chargeCard{"slow"}))
		require.NoError(s, b.Send(ctx, chargeCard{"later"}, bus.Delay(time.Hour), bus.Ticket("t-1")))
		var detail admin.QueueDetail
		testbus.Eventually(s, "one runs and one has failed", func() bool {
			detail = must(s.admin.Queue(ctx, "billing", 1))(s)
			return len(listsOf(detail)[admin.MessageRetrying].Messages) == 1 && len(listsOf(detail)[admin.MessageRunning].Messages) == 1 &&
				listsOf(detail)[admin.MessageRunning].Messages[0].Group == "" && listsOf(detail)[admin.MessageReady].Count == 0
		})

		lists := listsOf(detail)
		running, retrying, delayed := lists[admin.MessageRunning].Messages[0], lists[admin.MessageRetrying].Messages[0], lists[admin.MessageDelayed].Messages[0]
		require.NotNil(s, running.Holder)
		assert.Equal(s, "v7", running.Holder.Build)
		assert.Equal(s, []any{1, "declined"}, []any{retrying.Attempts, retrying.Error})
		assert.Equal(s, "t-1", delayed.Ticket)
		assert.Equal(s, []int{2, 1}, []int{lists[admin.MessageBlocked].Count, len(lists[admin.MessageBlocked].Messages)})
		assert.Equal(s, []admin.BlockedGroup{{Group: "ann", Blocked: 2, First: &retrying}}, detail.Groups)
		_, envelope, err := s.admin.Message(ctx, delayed.ID)
		require.NoError(s, err)
		assert.JSONEq(s, `{"Card":"later"}`, string(envelope.Body))

		assert.Equal(s, message.FailedPrecondition, message.Public(s.admin.CancelMessage(ctx, running.ID)).Code)
		require.NoError(s, s.admin.RunMessage(ctx, running.ID))
		require.NoError(s, s.admin.RunMessage(ctx, delayed.ID))
		assert.Equal(s, "later", testbus.Receive(s, handled))
		require.NoError(s, s.admin.CancelMessage(ctx, retrying.ID))
		assert.ErrorIs(s, s.admin.CancelMessage(ctx, retrying.ID), admin.ErrNotFound)
		assert.Equal(s, []string{"behind 1", "behind 2"}, []string{testbus.Receive(s, handled), testbus.Receive(s, handled)})
		letGo()
		assert.Equal(s, "slow", testbus.Receive(s, handled))
		testbus.Idle(s, s.store)
		assert.Empty(s, handled, "running a message that runs does not run it twice")
		assert.Zero(s, s.dead())

		_, err = s.admin.Queue(ctx, "other", 1)
		assert.ErrorIs(s, err, admin.ErrNotFound)
	})
}
