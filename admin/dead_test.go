package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

// plainStore has none of the abilities of the store that it hides.
type plainStore struct{ durability.Store }

// onEachKindOfStore also runs test as if on a store from outside Gulo.
func onEachKindOfStore(t *testing.T, test func(site)) {
	onEachStore(t, func(s site) {
		require.NoError(s, s.admin.Migrate(s.Context()))
		test(s)
		must(s.admin.DiscardDead(s.Context(), durability.DeadFilter{}, nil))(s)
		s.admin = must(admin.New(admin.Options{Store: plainStore{s.store}}))(s)
		test(s)
	})
}

func (s site) entry(envelope message.Envelope, failure string) durability.Entry {
	entry := durability.Entry{Queue: "mail", MessageID: envelope.ID, Envelope: must(envelope.MarshalBinary())(s)}
	if failure != "waiting" {
		entry.Failure = &durability.Failure{Reason: "BROKEN", Error: failure}
	}
	return entry
}

func (s site) put(entries ...durability.Entry) {
	s.Helper()
	require.NoError(s, s.store.Enqueue(s.Context(), entries))
}

func TestErrorsThatDifferByAnIDAreOneCauseAndOnlyThatIsDiscarded(t *testing.T) {
	onEachKindOfStore(t, func(s site) {
		var entries []durability.Entry
		for i := range 500 {
			entries = append(entries, s.entry(message.Envelope{}, fmt.Sprintf("order %d: dial tcp 10.0.0.7:%d: refused", i, 40_000+i)))
		}
		s.put(append(entries, s.entry(message.Envelope{}, ""), s.entry(message.Envelope{}, ""), s.entry(message.Envelope{}, "declined"))...)
		causes := must(s.admin.DeadCauses(s.Context(), durability.DeadFilter{}, 10))(s)
		require.Len(s, causes, 3)
		assert.Equal(s, []any{500, "order #: dial tcp #: refused", 2, ""}, []any{causes[0].Count, causes[0].Pattern, causes[1].Count, causes[1].Error})

		empty := durability.DeadFilter{Cause: causes[1].ID}
		assert.Len(s, must(s.admin.DeadLetters(s.Context(), empty, 10))(s).Letters, 2)
		assert.Equal(s, 2, must(s.admin.SelectDead(s.Context(), empty))(s).Count)
		assert.Zero(s, must(s.store.DiscardDead(s.Context(), empty, 1000))(s), "a store must not take a cause for no filter")
		assert.Equal(s, 2, must(s.admin.DiscardDead(s.Context(), empty, nil))(s))
		assert.Empty(s, must(s.admin.DeadLetters(s.Context(), empty, 10))(s).Letters)
		assert.Zero(s, must(s.admin.DiscardDead(s.Context(), empty, nil))(s))
		assert.Equal(s, 501, s.dead())
	})
}

func TestARareCauseIsFoundBehindPagesOfAnother(t *testing.T) {
	onEachStore(t, func(s site) {
		s.bury(1, "rare")
		s.bury(5001, "common")
		causes := must(s.admin.DeadCauses(s.Context(), durability.DeadFilter{}, 10))(s)
		require.Len(s, causes, 2)
		assert.Equal(s, []int{5001, 1}, []int{causes[0].Count, causes[1].Count})
		assert.Equal(s, 1, must(s.admin.ReplayDead(s.Context(), durability.DeadFilter{Cause: causes[1].ID}, nil))(s))
	})
}

func TestAReplayLeavesALetterThatHasExpired(t *testing.T) {
	onEachKindOfStore(t, func(s site) {
		past, large := time.Now().Add(-time.Second), []byte(strings.Repeat("x", 100<<10))
		s.put(s.entry(message.Envelope{ID: "small", ExpiresAt: past}, "no"), s.entry(message.Envelope{ID: "large", ExpiresAt: past, Body: large}, "no"),
			s.entry(message.Envelope{ID: "fresh", ExpiresAt: past.Add(time.Hour), Body: large}, "no"), s.entry(message.Envelope{ID: "lasting"}, "no"))
		assert.Equal(s, 2, must(s.admin.ReplayDead(s.Context(), durability.DeadFilter{}, nil))(s))
		left := must(s.admin.DeadLetters(s.Context(), durability.DeadFilter{}, 10))(s).Letters
		require.Len(s, left, 2)
		assert.Equal(s, []string{"large", "small"}, []string{left[0].Envelope.ID, left[1].Envelope.ID})
		assert.Contains(s, must(s.admin.ExplainDead(s.Context(), left[0]))(s).Obstacle, "It expired at")
	})
}

func TestALetterThatDiesAgainShowsItsKeyItsClaimAndItsFirstError(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx := s.Context()
		var runs atomic.Int32
		b := s.start(bus.Options{}, handlers.Command(func(context.Context, chargeCard) error {
			if runs.Add(1) == 1 {
				return handlers.Permanent(errors.New("the bank hung up"))
			}
			return nil
		}, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce(), dedup.KeyFrom(func(c chargeCard) string { return "card-" + c.Card })))))
		require.NoError(s, b.Send(ctx, chargeCard{"7"}))
		testbus.DeadLetters(s, s.store, 1)
		require.Equal(s, 1, must(s.admin.ReplayDead(ctx, durability.DeadFilter{}, nil))(s))
		testbus.DeadLetters(s, s.store, 1)

		letter := must(s.admin.Search(ctx, "card-7", 10))(s).Letters[0]
		assert.Equal(s, "OUTCOME_UNKNOWN", letter.Reason)
		story := must(s.admin.ExplainDead(ctx, letter))(s)
		assert.Equal(s, "card-7", story.Key)
		assert.Contains(s, story.Obstacle, "release the claim first")
		require.Len(s, story.Replays, 1)
		assert.Equal(s, "the bank hung up", story.Replays[0].Error)

		assert.Equal(s, 1, must(s.admin.ReleaseClaims(ctx, story.Claims...))(s))
		must(s.admin.ReplayDead(ctx, durability.DeadFilter{}, nil))(s)
		testbus.Idle(s, s.store)
		assert.EqualValues(s, 2, runs.Load())
		_, err := s.admin.ReleaseClaims(ctx, story.Claims...)
		assert.ErrorIs(s, err, admin.ErrClaimChanged)
	})
}

func TestARetentionDeletesOnlyOldDeadLetters(t *testing.T) {
	onEachStore(t, func(s site) {
		s.bury(1, "old")
		assert.Zero(s, must(inspect.StoreOf(s.store).SweepDead(s.Context(), time.Hour, 10))(s))
		s.start(bus.Options{Durability: durability.Options{DeadLetterRetention: time.Millisecond, SweepInterval: 10 * time.Millisecond}})
		testbus.Eventually(s, "it is swept", func() bool { return s.dead() == 0 })

		hidden := testbus.New(s, bus.Options{Store: plainStore{s.store}, Durability: durability.Options{DeadLetterRetention: time.Hour}})
		assert.ErrorContains(s, hidden.Start(s.Context()), "DeadLetterRetention")
	})
}
