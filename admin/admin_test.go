package admin_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

func TestAnAdminNeedsAStore(t *testing.T) {
	_, err := admin.New(admin.Options{})
	assert.ErrorContains(t, err, "Options.Store")
}

func TestTheModuleFindsTheContainersStore(t *testing.T) {
	onEachStore(t, func(s site) {
		s.bury(1, "refused")
		app := fx.New(fx.NopLogger, fx.Provide(func() durability.Store { return s.store }), admin.Module(admin.Options{}), fx.Populate(&s.admin))
		require.NoError(s, app.Err())
		assert.Equal(s, 1, s.dead())
	})
}

func TestMissingTablesAreNamedAndNotMade(t *testing.T) {
	onEachStore(t, func(s site) {
		_, err := s.admin.Queues(s.Context())
		assert.ErrorIs(s, err, admin.ErrNoEnvelopes)
		require.NoError(s, s.admin.Migrate(s.Context(), durability.Envelopes))
		assert.Zero(s, must(s.admin.Sweep(s.Context(), nil))(s))
		_, err = s.admin.FindKey(s.Context(), "k", 1)
		assert.ErrorIs(s, err, admin.ErrNoClaims)
	})
}

func TestResolvingAndReleasingChangeWhatARetryGets(t *testing.T) {
	onEachStore(t, func(s site) {
		runs := 0
		b := s.start(bus.Options{}, handlers.Request(func(context.Context, chargeCard) (int, error) {
			if runs++; runs == 1 {
				return 0, errors.New("the bank hung up")
			}
			return runs, nil
		}, handlers.Dedup(dedup.Deduplicated(dedup.AtMostOnce()))))
		charge := func() error {
			_, err := bus.Invoke[int](message.WithCaller(s.Context(), message.Caller{ID: "ann"}), b, chargeCard{}, bus.Key("k-1"))
			return err
		}
		require.Error(s, charge())
		require.ErrorIs(s, charge(), dedup.ErrOutcomeUnknown)

		claims := must(s.admin.FindKey(s.Context(), ` "k-1"`+"\n", 10))(s)
		require.Len(s, claims, 1)
		assert.Equal(s, dedup.Label{Caller: "ann", Operation: "cards.charge", Key: "k-1"}, claims[0].Label)
		assert.Contains(s, claims[0].Explain(), "OUTCOME_UNKNOWN")

		require.NoError(s, s.admin.ResolveClaim(s.Context(), claims[0].ID))
		assert.ErrorIs(s, charge(), dedup.ErrDuplicate)
		assert.ErrorIs(s, s.admin.ResolveClaim(s.Context(), claims[0].ID), admin.ErrNotFound)

		require.NoError(s, s.admin.ReleaseClaim(s.Context(), claims[0].ID))
		assert.ErrorIs(s, s.admin.ReleaseClaim(s.Context(), claims[0].ID), admin.ErrNotFound)
		assert.NoError(s, charge())
		assert.Equal(s, 2, runs)
	})
}

func TestAKeptFailureIsShownWithItsClaim(t *testing.T) {
	onEachStore(t, func(s site) {
		b := s.start(bus.Options{}, handlers.Request(func(context.Context, chargeCard) (int, error) {
			return 0, dedup.Keep(message.Errorf(message.FailedPrecondition, "declined"))
		}, handlers.Dedup(dedup.Deduplicated())))
		_, err := bus.Invoke[int](s.Context(), b, chargeCard{}, bus.Key("k-1"))
		require.Error(s, err)

		claims := must(s.admin.FindKey(s.Context(), "k-1", 10))(s)
		require.Len(s, claims, 1)
		assert.EqualError(s, claims[0].Failure, "declined")
		assert.False(s, claims[0].Resolvable())
	})
}

func TestIdleQueuesSchedulesAndDelayedMessagesAreListed(t *testing.T) {
	onEachStore(t, func(s site) {
		b := s.start(bus.Options{Schedules: []bus.Schedule{
			{Name: "renewals", Cron: "@yearly", Message: func(time.Time) message.Message { return chargeCard{} }},
		}}, handlers.Command(func(context.Context, chargeCard) error { return nil }, handlers.Queue("billing")))
		assert.Contains(s, must(s.admin.Queues(s.Context()))(s), durability.QueueStats{Queue: "billing"})

		schedules := must(s.admin.Schedules(s.Context()))(s)
		require.Len(s, schedules, 1)
		assert.Equal(s, 1, schedules[0].Next.YearDay())

		require.NoError(s, b.Send(s.Context(), chargeCard{}, bus.Delay(time.Hour), bus.Ticket("t-1")))
		waiting := must(s.admin.ScheduledMessages(s.Context(), 10))(s)
		require.Len(s, waiting, 1)
		assert.Equal(s, "t-1", waiting[0].Ticket)
		assert.WithinDuration(s, time.Now().Add(time.Hour), waiting[0].DueAt, patience)
	})
}

func TestPagesOfDeadLettersMeetAndEnd(t *testing.T) {
	onEachStore(t, func(s site) {
		s.bury(4, "refused")
		first := must(s.admin.DeadLetters(s.Context(), durability.DeadFilter{}, 2))(s)
		last := must(s.admin.DeadLetters(s.Context(), durability.DeadFilter{BeforeID: first.NextBeforeID}, 2))(s)
		var ids []int64
		for _, letter := range append(first.Letters, last.Letters...) {
			ids = append(ids, letter.ID)
			assert.Error(s, letter.Undecodable)
			assert.Equal(s, "junk", string(letter.Envelope.Body))
		}
		assert.Equal(s, []int64{4, 3, 2, 1}, ids)
		assert.Zero(s, last.NextBeforeID)
	})
}

func TestAFilterThatNamesNothingDiscardsNothing(t *testing.T) {
	onEachStore(t, func(s site) {
		s.bury(0, "")
		beforeAny := must(s.admin.SelectDead(s.Context(), durability.DeadFilter{}))(s).Filter
		s.bury(2, "refused")
		for _, filter := range []durability.DeadFilter{{IDs: []int64{}}, {BeforeID: -1}, {ErrorContains: "\x00\xff"}, beforeAny} {
			assert.Zero(s, must(s.admin.DiscardDead(s.Context(), filter, nil))(s), "%+v", filter)
		}
		assert.Equal(s, 2, s.dead())
	})
}

func TestAReplayEndsWhileLettersKeepDying(t *testing.T) {
	onEachStore(t, func(s site) {
		s.bury(501, "refused")
		var progress []int
		replayed, err := s.admin.ReplayDead(s.Context(), durability.DeadFilter{}, func(done int) {
			progress = append(progress, done)
			require.Less(s, len(progress), 10)
			s.bury(1, "refused")
		})
		require.NoError(s, err)
		assert.Equal(s, 501, replayed)
		assert.Equal(s, []int{500, 501}, progress)
		assert.Equal(s, 2, s.dead())
	})
}
