package bus_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// shortGrace is for tests that wait for the grace to pass. The default one never does.
const shortGrace = time.Second

// withShortGrace also has a catch-all rule that discards, which must never apply to another build's message.
func withShortGrace() bus.Options {
	return bus.Options{
		Durability: durability.Options{HandlerGrace: shortGrace},
		Retry:      []handlers.RetryRule{{Attempts: 1, Discard: true}},
	}
}

// numbered returns n events that differ.
func numbered(prefix string, n int) (events []placed) {
	for i := range n {
		events = append(events, placed{fmt.Sprint(prefix, i)})
	}
	return events
}

func publishEach(t *testing.T, b *bus.Bus, events []placed, options ...bus.SendOption) {
	t.Helper()
	for _, event := range events {
		require.NoError(t, b.Publish(t.Context(), event, options...))
	}
}

// awaitDeliveriesFor waits until an instance, on publishing, stores a delivery for exactly these handlers.
func (db *database) awaitDeliveriesFor(b *bus.Bus, operations ...string) {
	db.t.Helper()
	testbus.Eventually(db.t, fmt.Sprint("deliveries for ", operations), func() bool {
		require.NoError(db.t, b.Publish(db.t.Context(), placed{}, bus.Delay(time.Hour), bus.Ticket("probe")))
		matches := db.count(`envelopes WHERE ticket = 'probe'`) == len(operations)
		for _, operation := range operations {
			matches = matches && db.count(`envelopes WHERE ticket = 'probe' AND handler = '`+operation+`'`) == 1
		}
		_, err := b.Cancel(db.t.Context(), "probe")
		require.NoError(db.t, err)
		return matches
	})
}

func (db *database) awaitDeadLetters(n int) {
	db.t.Helper()
	testbus.Eventually(db.t, fmt.Sprint(n, " dead letters"), func() bool { return db.count("dead_letters") == n })
}

func (db *database) replayAll(want int) {
	db.t.Helper()
	replayed, err := db.open().ReplayDead(db.t.Context(), durability.DeadFilter{}, 1000)
	require.NoError(db.t, err)
	require.Equal(db.t, want, replayed)
}

// assertSettled waits for the queues to empty, and checks that nothing died.
func (db *database) assertSettled() {
	db.t.Helper()
	db.awaitNo("envelopes")
	assert.Zero(db.t, db.count("dead_letters"))
}

func TestANewHandlerOnASharedQueueGetsEveryMessageOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var audited, mailed journal[placed]
		var jobs journal[job]
		discarding := bus.Options{Retry: withShortGrace().Retry}
		older := db.instanceWith(discarding, handlers.Event("audit", audited.handle))
		newer := db.instanceWith(discarding, handlers.Event("audit", audited.handle), handlers.Event("mail", mailed.handle), handlers.Command(jobs.handle))
		db.awaitDeliveriesFor(older, "orders.placed/audit", "orders.placed/mail")

		events := numbered("sku-", 100)
		var sent []job
		for i, event := range events {
			sent = append(sent, job{event.SKU})
			require.NoError(t, []*bus.Bus{older, newer}[i%2].Publish(t.Context(), event))
			require.NoError(t, newer.Send(t.Context(), sent[i]))
		}
		db.assertSettled()
		assert.ElementsMatch(t, events, audited.all())
		assert.ElementsMatch(t, events, mailed.all())
		assert.ElementsMatch(t, sent, jobs.all())
	})
}

func TestASubscriberInMemoryGetsAnotherBuildsEvents(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var pushed journal[placed]
		db.instanceWith(defaultQueue(bus.QueueOptions{InMemory: true}), handlers.Event("push", pushed.handle))
		events := numbered("sku-", 10)
		publishEach(t, db.instance(handlers.Event("audit", ignore[placed])), events)
		db.assertSettled()
		assert.ElementsMatch(t, events, pushed.all())
	})
}

// One event for each tending of leftovers would outlast the test's patience.
func TestASubscriberThatIsGoneDoesNotSlowAGroup(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var mailed journal[placed]
		require.NoError(t, stop(db.instance(handlers.Event("push", ignore[placed])), patience))
		events := numbered("sku-", 200)
		publishEach(t, db.instanceWith(withShortGrace(), handlers.Event("mail", mailed.handle)), events, bus.Group("g"))
		assert.Equal(t, events, mailed.await(t, len(events)))
		db.awaitDeadLetters(len(events))
	})
}

func TestDeliveriesWaitForASubscriberAtNoCostAndHoldUpNoOthers(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var audited, mailed journal[placed]
		mail := handlers.Event("mail", mailed.handle)
		require.NoError(t, stop(db.instance(mail), patience))
		options := withQueue(bus.QueueOptions{Concurrency: 1})
		options.Retry = withShortGrace().Retry
		publisher := db.instanceWith(options, handlers.Event("audit", audited.handle))

		events := numbered("sku-", 30)
		publishEach(t, publisher, events)
		assert.ElementsMatch(t, events, audited.await(t, len(events)))
		assert.Equal(t, len(events), db.count(`envelopes WHERE handler = 'orders.placed/mail' AND attempts = 0`))

		db.instance(mail)
		db.assertSettled()
		assert.ElementsMatch(t, events, mailed.all())
	})
}

func TestASubscriberThatIsAwayForAnHourLosesNoEvent(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var mailed journal[placed]
		mail := handlers.Event("mail", mailed.handle, handlers.Queue("mail"))
		subscribing := bus.Options{Queues: map[string]bus.QueueOptions{"mail": {PollInterval: 50 * time.Millisecond}}}
		require.NoError(t, stop(db.instanceWith(subscribing, mail), patience))
		hour := map[bool]string{true: `interval '1 hour'`, false: `3600000000`}[db.isPostgres()]
		db.exec(`UPDATE ` + db.table("instances") + ` SET started_at = started_at - ` + hour + `, seen_at = seen_at - ` + hour)

		events := numbered("sku-", 10)
		publishEach(t, db.instanceWith(withShortGrace(), handlers.Event("audit", ignore[placed])), events)
		db.awaitDeadLetters(len(events))

		db.instanceWith(subscribing, mail)
		db.replayAll(len(events))
		db.assertSettled()
		assert.ElementsMatch(t, events, mailed.all())
	})
}

func TestAfterARollbackTheNewBuildsMessagesDieNamingTheCuresAndCanBeReplayed(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		audit := handlers.Event("audit", ignore[placed])
		db.instanceWith(withShortGrace(), audit)
		newer := db.instanceWith(sendOnly(), audit, handlers.Command(jobs.handle))
		sent := []job{{"a"}, {"b"}, {"c"}}
		for _, j := range sent {
			require.NoError(t, newer.Send(t.Context(), j))
		}
		rolledBack := time.Now()
		require.NoError(t, stop(newer, patience))

		db.awaitDeadLetters(len(sent))
		assert.GreaterOrEqual(t, time.Since(rolledBack), shortGrace)
		for _, letter := range deadLetters(t, db.open()) {
			assert.Equal(t, "UNKNOWN_HANDLER", letter.Failure.Reason)
			assert.Zero(t, letter.Failure.Attempts)
			assert.Regexp(t, `jobs\.run.*replay.*handlers\.Retired.*gulo instances`, letter.Failure.Error)
		}

		db.instance(audit, handlers.Command(jobs.handle))
		db.replayAll(len(sent))
		db.assertSettled()
		assert.ElementsMatch(t, sent, jobs.all())
	})
}

func TestAHandlerThatMovesToAnotherQueueStrandsNothing(t *testing.T) {
	for name, stays := range map[string][]handlers.Handler{
		"its old queue is gone":    nil,
		"its old queue has others": {handlers.Command(ignore[job])},
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				var mailed journal[placed]
				older := db.instanceWith(sendOnly(), handlers.Event("mail", mailed.handle))
				events := numbered("sku-", 20)
				publishEach(t, older, events[:15], bus.Group("ann"))
				require.NoError(t, stop(older, patience))

				options := withShortGrace()
				options.Queues = map[string]bus.QueueOptions{"mail": {}}
				newer := db.instanceWith(options, append([]handlers.Handler{handlers.Event("mail", mailed.handle, handlers.Queue("mail"))}, stays...)...)
				assert.Equal(t, events[:15], mailed.await(t, 15), "in their group's order")
				publishEach(t, newer, events[15:])
				db.assertSettled()
				assert.ElementsMatch(t, events, mailed.all())
			})
		})
	}
}

func TestAnOutageLongerThanTheGraceLosesNoEvent(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var mailed journal[placed]
		store, takeAway := db.openFragile()
		options := withShortGrace()
		options.Store, options.Durability.HandlerGrace = store, 2*shortGrace
		publisher := db.instanceWith(options, handlers.Event("audit", ignore[placed]))
		db.instanceWith(options, handlers.Event("mail", mailed.handle))
		db.awaitDeliveriesFor(publisher, "orders.placed/audit", "orders.placed/mail")
		events := numbered("sku-", 20)
		publishEach(t, publisher, events[:10], bus.Delay(shortGrace))

		restore := takeAway()
		time.Sleep(3 * shortGrace) // the outage itself
		restore()
		for _, event := range events[10:] {
			require.NoError(t, retried(func() error { return publisher.Publish(t.Context(), event) }))
		}
		db.assertSettled()
		assert.ElementsMatch(t, events, mailed.all())
	})
}

func TestTheGraceStartsAgainAfterAnOutage(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		require.NoError(t, stop(db.instance(handlers.Event("mail", ignore[placed])), patience))
		store, takeAway := db.openFragile()
		options := withShortGrace()
		options.Store, options.Durability.HandlerGrace = store, 2*shortGrace
		publisher, operator := db.instanceWith(options, handlers.Event("audit", ignore[placed])), db.open()
		require.NoError(t, publisher.Publish(t.Context(), placed{}, bus.Delay(time.Hour)))

		restore := takeAway()
		time.Sleep(3 * shortGrace) // the outage itself
		restored := time.Now()
		restore()
		_, err := operator.RunScheduled(t.Context())
		require.NoError(t, err)
		db.awaitDeadLetters(1)
		assert.GreaterOrEqual(t, time.Since(restored), options.Durability.HandlerGrace)
	})
}

// unreadableRegistry is a real store that counts its trips, and whose registry can stop answering.
type unreadableRegistry struct {
	durability.Store
	durability.Registry
	broken          atomic.Bool
	reads, enqueues atomic.Int64
}

func (u *unreadableRegistry) Enqueue(ctx context.Context, entries []durability.Entry) error {
	u.enqueues.Add(1)
	return u.Store.Enqueue(ctx, entries)
}

func (u *unreadableRegistry) RegistryRevision(ctx context.Context) (int64, error) {
	u.reads.Add(1)
	if u.broken.Load() {
		return 0, errBoom
	}
	return u.Registry.RegistryRevision(ctx)
}

func (u *unreadableRegistry) Roster(ctx context.Context) (durability.Roster, error) {
	u.reads.Add(1)
	if u.broken.Load() {
		return durability.Roster{}, errBoom
	}
	return u.Registry.Roster(ctx)
}

func TestAPublishIsOneTripAndNeedsNoReadOfTheRegistry(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		db.instanceWith(sendOnly(), handlers.Event("mail", ignore[placed]))
		inner := db.open()
		store := &unreadableRegistry{Store: inner, Registry: inner.(durability.Registry)}
		var log logbook
		options := sendOnly()
		options.Store, options.Telemetry.Logger = store, log.logger()
		publisher := db.instanceWith(options, handlers.Event("audit", ignore[placed]))

		const count = 50
		began, readsBefore := time.Now(), store.reads.Load()
		publishEach(t, publisher, numbered("sku-", count))
		reads := store.reads.Load() - readsBefore
		assert.LessOrEqual(t, reads, 2*int64(time.Since(began)/time.Second+1), "only the timers read")
		assert.EqualValues(t, count, store.enqueues.Load())

		store.broken.Store(true)
		log.await(t, "goes on with what it read last")
		require.NoError(t, publisher.Publish(t.Context(), placed{}))
		assert.Equal(t, count+1, db.count(`envelopes WHERE handler = 'orders.placed/mail'`))
	})
}
