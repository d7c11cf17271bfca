package bus_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

var errDeclined = &message.Error{Code: message.FailedPrecondition, Reason: "DECLINED", Text: "the card was declined"}

func attempts(n int) handlers.Option {
	return handlers.Retry(handlers.RetryRule{Attempts: n, Delay: time.Millisecond})
}

func defaultQueue(options bus.QueueOptions) bus.Options {
	if options.PollInterval == 0 {
		options.PollInterval = 50 * time.Millisecond
	}
	return bus.Options{Queues: map[string]bus.QueueOptions{"default": options}}
}

// plainStore has none of a store's optional interfaces.
type plainStore struct{ durability.Store }

func TestAttemptCountsFromOne(t *testing.T) {
	t.Parallel()
	var seen journal[int]
	b := inMemory(t, handlers.Command(func(ctx context.Context, _ job) error {
		seen.add(handlers.Attempt(ctx))
		return errBoom
	}, attempts(3)))
	require.ErrorIs(t, b.Execute(t.Context(), job{}), errBoom)
	require.NoError(t, b.Send(t.Context(), job{}))
	assert.Equal(t, []int{1, 1, 2, 3}, seen.await(t, 4))
}

func TestRetryAfterIsTheLeastPause(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		store := db.open()
		b := db.instanceWith(bus.Options{Store: store}, handlers.Command(func(context.Context, job) error {
			return fmt.Errorf("call the partner: %w", &message.Error{Code: message.ResourceExhausted, RetryAfter: time.Hour})
		}, attempts(2)))
		require.NoError(t, b.Send(t.Context(), job{}))
		var waiting []durability.Entry
		testbus.Eventually(t, "the retry is scheduled", func() bool {
			waiting, _ = store.ScheduledEntries(t.Context(), 1)
			return len(waiting) == 1
		})
		assert.WithinDuration(t, time.Now().Add(time.Hour), waiting[0].At, time.Minute)
		assert.Equal(t, 1, waiting[0].Failure.Attempts)
	})
}

func TestOnDeadHearsOfEveryEnd(t *testing.T) {
	for name, options := range map[string]bus.QueueOptions{"stored": {}, "in memory": {InMemory: true}} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				errUnwanted := errors.New("unwanted")
				b := db.instanceWith(defaultQueue(options), handlers.Command(func(_ context.Context, j job) error {
					return map[string]error{
						"exhausted": fmt.Errorf("charge: %w", errDeclined), "permanent": handlers.Permanent(errBoom), "discarded": errUnwanted,
					}[j.Name]
				}, handlers.Retry(handlers.RetryRule{When: handlers.Is(errUnwanted), Attempts: 1, Discard: true}), attempts(2),
					handlers.OnDead(func(ctx context.Context, j job, cause error) error {
						envelope, _ := message.EnvelopeFrom(ctx)
						assert.Equal(t, map[string]string{"trace": "7"}, envelope.Headers)
						assert.Equal(t, "acme", message.CallerFrom(ctx).Tenant)
						assert.Equal(t, j.Name == "exhausted", errors.Is(cause, errDeclined))
						return db.write(ctx, fmt.Sprintf("%s [%s] %s", j.Name, message.Public(cause).Reason, cause))
					})))

				ctx := message.WithCaller(t.Context(), message.Caller{Tenant: "acme"})
				for _, name := range []string{"exhausted", "permanent", "discarded", "fine"} {
					require.NoError(t, b.Send(ctx, job{name}, bus.Header("trace", "7")))
				}
				require.NoError(t, b.Send(ctx, job{"late"}, bus.Header("trace", "7"), bus.Group("g"), bus.ExpireAt(time.Now().Add(-time.Second))))
				testbus.Eventually(t, "four hooks ran", func() bool { return len(db.effects()) == 4 })
				db.awaitNo("envelopes")
				assert.Equal(t, []string{
					"discarded [] unwanted", "exhausted [DECLINED] charge: the card was declined", "late [EXPIRED] the message expired", "permanent [] boom",
				}, db.effects())
				assert.Equal(t, 2, db.count("dead_letters"))
			})
		})
	}
}

func TestAFailingHookIsRetriedAndDiesAlone(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var tries journal[int]
		b := db.instanceWith(bus.Options{Retry: []handlers.RetryRule{{Attempts: 3, Delay: time.Millisecond}}},
			handlers.Command(func(context.Context, job) error { return errBoom }, attempts(1),
				handlers.OnDead(func(ctx context.Context, _ job, cause error) error {
					tries.add(handlers.Attempt(ctx))
					return errors.Join(db.write(ctx, "undone"), cause)
				})))
		require.NoError(t, b.Send(t.Context(), job{}))
		testbus.Eventually(t, "the hook is dead", func() bool { return db.count("dead_letters WHERE handler = 'jobs.run#dead'") == 1 })
		assert.Equal(t, []int{1, 2, 3}, tries.all())
		assert.Empty(t, db.effects())
		assert.Zero(t, db.count("envelopes"))
	})
}

func TestAHookGetsNoPublishedMessage(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		db.instanceWith(defaultQueue(bus.QueueOptions{SendOnly: true}),
			handlers.Event("mail", ignore[placed], handlers.OnDead(func(context.Context, placed, error) error { return nil })))
		other := db.instanceWith(defaultQueue(bus.QueueOptions{SendOnly: true}))
		require.NoError(t, other.Publish(t.Context(), placed{}))
		assert.Equal(t, 1, db.count("envelopes"))
		assert.Equal(t, 1, db.count("envelopes WHERE handler = 'orders.placed/mail'"))
	})
}

// startError returns why a bus does not start.
func startError(t *testing.T, options bus.Options, set ...handlers.Handler) error {
	t.Helper()
	b := newBus(t, options)
	b.Register(set...)
	return b.Start(t.Context())
}

func TestOnDeadIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	store := newSQLite(t).open()
	hook := handlers.OnDead(func(context.Context, job, error) error { return nil })
	assert.ErrorContains(t, startError(t, bus.Options{}, handlers.Command(ignore[job], hook)), "handlers.OnDead needs a store")
	assert.ErrorContains(t, startError(t, bus.Options{Store: plainStore{store}}, handlers.Command(ignore[job], hook)), "durability.FollowUpSettler")
	assert.ErrorContains(t, startError(t, bus.Options{Store: store}, handlers.Command(ignore[charge], hook)), "handlers.OnDead takes a bus_test.job")
}
