package admin_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func TestASearchForAnyIDLeadsToAllThatIsRelated(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx := s.Context()
		b := s.start(bus.Options{}, handlers.Command(func(context.Context, chargeCard) error { return nil }, handlers.Dedup(dedup.Deduplicated(dedup.Optional()))))
		require.NoError(s, b.Execute(ctx, chargeCard{}, bus.Key("key-1")))
		require.NoError(s, b.Send(ctx, chargeCard{}, bus.Delay(time.Hour), bus.Correlation("req-1"), bus.Ticket("ticket-1")))
		require.NoError(s, b.Send(ctx, chargeCard{"\x05req-1"}, bus.Delay(time.Hour)))
		s.put(s.entry(message.Envelope{ID: "0a-1b", Key: "key-1", CorrelationID: "req-1", Body: []byte(strings.Repeat("x", 5000))}, "no"),
			s.entry(message.Envelope{ID: "stranger", CorrelationID: "req-10", Body: []byte("\x05req-1")}, "no"))

		for _, pasted := range []string{"key-1", "req-1", "ticket-1", "0a-1b", "0A-1B", ` "key-1"` + "\n", "“KEY-1”", "\u00a0'req-1'\u200b"} {
			found := must(s.admin.Search(ctx, pasted, 10))(s)
			require.Equal(s, []int{1, 1, 1}, []int{len(found.Claims), len(found.Messages), len(found.Letters)}, pasted)
			assert.Equal(s, []string{"key-1", "ticket-1", "0a-1b"}, []string{found.Claims[0].Key, found.Messages[0].Ticket, found.Letters[0].Envelope.ID})
		}
		assert.True(s, must(s.admin.Search(ctx, "%", 10))(s).Empty())
		_, err := s.admin.Search(ctx, ` "" `+"\x00", 10)
		assert.Equal(s, message.InvalidArgument, message.Public(err).Code)
	})
}

func TestAKeyFromTheBodyFindsAMessageThatIsBeingRetried(t *testing.T) {
	onEachStore(t, func(s site) {
		b := s.start(bus.Options{Retry: []handlers.RetryRule{{Attempts: 5, Delay: time.Hour, MaxDelay: time.Hour}}}, handlers.Command(
			func(context.Context, chargeCard) error { return errors.New("busy") },
			handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(c chargeCard) string { return "card-" + c.Card })))))
		require.NoError(s, b.Send(s.Context(), chargeCard{"7"}))
		testbus.Eventually(s, "it is found", func() bool { return len(must(s.admin.Search(s.Context(), "card-7", 1))(s).Messages) == 1 })
	})
}
