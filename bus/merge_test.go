package bus_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

var mergeOptions = map[string]bus.SendOption{"Unique": bus.Unique("total"), "Debounce": bus.Debounce("total", 20*time.Millisecond)}

func TestUniqueKeepsTheFirstAndDebounceTheLast(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		const sends = 1200 // more than one merge takes
		var handled journal[job]
		sender := db.instanceWith(sendOnly(), handlers.Command(ignore[job]))
		for _, option := range mergeOptions {
			db.sendJobs(sender, sends, option)
		}
		for range 3 {
			db.instance(handlers.Command(func(ctx context.Context, j job) error {
				envelope, _ := message.EnvelopeFrom(ctx)
				assert.Empty(t, envelope.Headers)
				return handled.handle(ctx, j)
			}))
		}
		db.awaitNo("envelopes")
		assert.ElementsMatch(t, []job{{"0"}, {strconv.Itoa(sends - 1)}}, handled.all())
		assert.Zero(t, db.count("merges"))
	})
}

func TestOnlySendsOfOneNameTenantAndHandlerMerge(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var seen journal[placed]
		set := []handlers.Handler{handlers.Event("mail", seen.handle), handlers.Event("audit", seen.handle)}
		sender := db.instanceWith(sendOnly(), set...)
		for range 2 {
			for _, tenant := range []string{"a", "b"} {
				for _, name := range []string{"x", "it's é"} {
					ctx := message.WithCaller(t.Context(), message.Caller{Tenant: tenant})
					require.NoError(t, sender.Publish(ctx, placed{}, bus.Unique(name)))
				}
			}
		}
		db.instance(set...)
		db.awaitNo("envelopes")
		assert.Len(t, seen.all(), 2*2*2)
	})
}

func TestAMessageThatIsRunningMergesWithNoOther(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		for name, option := range mergeOptions {
			g := newGate(t)
			b := db.instance(handlers.Command(func(context.Context, job) error {
				g.pass()
				return nil
			}))
			for range 2 {
				require.NoError(t, b.Send(t.Context(), job{name}, option))
				receive(t, g.entered)
			}
			g.open()
			require.NoError(t, stop(b, patience))
		}
	})
}

func TestARunStartsAfterTheLastOfManyRacingCommits(t *testing.T) {
	for name, option := range mergeOptions {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				const senders, each = 8, 25
				var (
					seen journal[int]
					b    *bus.Bus
				)
				for range 3 {
					b = db.instance(
						handlers.Command(func(context.Context, job) error {
							seen.add(db.count("effects"))
							return nil
						}),
						handlers.Command(func(ctx context.Context, o order) error {
							err := errors.Join(db.write(ctx, "change"), b.Send(ctx, job{}, option), b.Send(ctx, job{}, bus.Unique("another")))
							if o.Quantity%5 == 0 {
								return errors.Join(err, errBoom)
							}
							return err
						}, handlers.Transactional()))
				}
				for _, err := range atOnce(senders, func(int) (failures error) {
					for i := range each {
						err := b.Execute(t.Context(), order{Quantity: i})
						if !errors.Is(err, errBoom) {
							failures = errors.Join(failures, err)
						}
					}
					return failures
				}) {
					require.NoError(t, err)
				}
				db.awaitNo("envelopes")
				assert.Contains(t, seen.all(), senders*each*4/5)
			})
		})
	}
}

func TestASendFromAnOpenTransactionIsNotLostToARunThatStartsMeanwhile(t *testing.T) {
	t.Parallel()
	for name, option := range mergeOptions {
		var handled journal[job]
		db := newPostgres(t)
		sender := db.instanceWith(sendOnly(), handlers.Command(ignore[job]))
		open, undone := db.begin(), db.begin()
		require.NoError(t, sender.Send(t.Context(), job{"waiting"}, option))
		require.NoError(t, sender.Send(t.Context(), job{"late"}, option, db.through(open)))
		require.NoError(t, sender.Send(t.Context(), job{"undone"}, option, db.through(undone)))
		db.instance(handlers.Command(handled.handle))
		handled.await(t, 1)
		require.NoError(t, errors.Join(undone.Rollback(), open.Commit()))
		assert.Equal(t, []job{{"waiting"}, {"late"}}, handled.await(t, 2), name)
	}
}

func TestSendsThatNeverStopCannotPutOffADebouncedRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs atomic.Int64
		b := db.instance(handlers.Command(func(context.Context, job) error {
			runs.Add(1)
			return nil
		}))
		testbus.Eventually(t, "three runs", func() bool {
			require.NoError(t, b.Send(t.Context(), job{}, bus.Debounce("n", time.Hour), bus.DebounceLimit(100*time.Millisecond)))
			return runs.Load() >= 3
		})
	})
}

func TestAMessageThatWillNotRunTakesNoOtherWithIt(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var handled journal[job]
		ctx, store := t.Context(), db.open()
		sender := db.instanceWith(sendOnly(), handlers.Command(ignore[job]))
		require.NoError(t, errors.Join(
			sender.Send(ctx, job{"expired"}, bus.Unique("a"), bus.ExpireAt(time.Now().Add(-time.Second))),
			sender.Send(ctx, job{"due after it expires"}, bus.Unique("a"), bus.Delay(time.Hour), bus.ExpireAt(time.Now().Add(time.Minute))),
			sender.Send(ctx, job{"canceled"}, bus.Unique("a"), bus.Ticket("t")),
			sender.Send(ctx, job{"canceled, and never merged"}, bus.Unique("b"), bus.Ticket("t")),
			sender.Send(ctx, job{"wanted"}, bus.Unique("a")),
		))
		_, err := sender.Cancel(ctx, "t")
		require.NoError(t, err)
		db.instanceWith(bus.Options{Store: store}, handlers.Command(handled.handle))
		db.awaitNo("envelopes")
		assert.Equal(t, []job{{"wanted"}}, handled.all())

		_, err = store.SweepEnvelopes(ctx, 100)
		require.NoError(t, err)
		assert.Zero(t, db.count("merges"))
	})
}

func TestARepeatTakesTheFreshMessagesPlaceInNoMerge(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var mailed journal[placed]
		guarded := db.instance(handlers.Event("mail", mailed.handle, handlers.Dedup(dedup.Deduplicated())))
		assert.ErrorContains(t, guarded.Publish(t.Context(), placed{}, bus.Key("k"), bus.Unique("n")), "orders.placed/mail, which has a deduplication policy")
		require.NoError(t, guarded.Publish(t.Context(), placed{"old"}, bus.Key("old")))
		db.assertSettled()

		otherBuild, tx := db.instance(handlers.Event("audit", ignore[placed])), db.begin()
		for _, sku := range []string{"fresh", "old"} {
			require.NoError(t, otherBuild.Publish(t.Context(), placed{sku}, bus.Key(sku), bus.Debounce("n", time.Millisecond), db.through(tx)))
		}
		require.NoError(t, tx.Commit())
		db.assertSettled()
		assert.Equal(t, []placed{{"old"}, {"fresh"}}, mailed.all())
	})
}

func TestBadMergesAreRefusedByName(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		old := db.instanceWith(bus.Options{Store: db.openAtFormat1()}, handlers.Command(ignore[job]))
		for want, options := range map[string][]bus.SendOption{
			"the name in bus.Unique":     {bus.Unique(" ")},
			"the name in bus.Debounce":   {bus.Debounce("a\x00", time.Second)},
			"cannot have a bus.Group":    {bus.Group("g"), bus.Unique("n")},
			"both bus.Unique and":        {bus.Unique("n"), bus.Debounce("n", time.Second)},
			"remove bus.Delay":           {bus.Debounce("n", time.Second), bus.Delay(time.Second)},
			"quiet time in bus.Debounce": {bus.Debounce("n", 0)},
			"DebounceLimit is -1s":       {bus.Debounce("n", time.Second), bus.DebounceLimit(-time.Second)},
			"DebounceLimit needs":        {bus.DebounceLimit(time.Second)},
		} {
			err := old.Send(t.Context(), job{}, options...)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, message.InvalidArgument, message.Public(err).Code)
		}
		assert.ErrorIs(t, old.Send(t.Context(), job{}, bus.Unique("n")), durability.ErrNeedsMigration)
		assert.ErrorContains(t, inMemory(t, handlers.Command(ignore[job])).Send(t.Context(), job{}, bus.Unique("n")), "bus.Unique needs a store")
		assert.Zero(t, db.count("envelopes"))
	})
}
