package bus_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

// writeAll has an effect for each job, and then fails as fail says if one of them is "poison".
func (db *database) writeAll(sizes *journal[int], fail func() error) func(context.Context, []job) error {
	return func(ctx context.Context, jobs []job) (err error) {
		sizes.add(len(jobs))
		for _, j := range jobs {
			err = errors.Join(err, db.write(ctx, j.Name))
		}
		if slices.Contains(jobs, job{"poison"}) {
			return fail()
		}
		return err
	}
}

func TestABatchWithPoisonAndRepeatsTakesEffectOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var sizes journal[int]
		handler := handlers.Batch(db.writeAll(&sizes, func() error { return errBoom }), 500, 200*time.Millisecond, attempts(2), handlers.Dedup(dedup.Deduplicated()))
		sender, tx := db.instanceWith(sendOnly(), handler), db.begin()
		through, names := db.through(tx), []string{"poison", "7", "7", "400"}
		for i := range 496 {
			names = slices.Insert(names, len(names)/2, strconv.Itoa(i))
		}
		for _, name := range names {
			require.NoError(t, sender.Send(t.Context(), job{name}, bus.Key(name), through))
		}
		require.NoError(t, tx.Commit())
		for range 3 {
			db.instance(handler)
		}
		db.awaitNo("envelopes")

		effects := db.effects()
		assert.Len(t, effects, 496)
		assert.Len(t, slices.Compact(effects), 496)
		assert.NotContains(t, effects, "poison")
		assert.Equal(t, 496, db.count("claims WHERE state <> 1"))
		assert.Equal(t, 1, db.count("dead_letters"))
		assert.Equal(t, 1, db.count("dead_letters WHERE attempts = 2"))
	})
}

func TestOnlyTheMessageAtFaultSuffersHoweverItsBatchFails(t *testing.T) {
	for name, fail := range map[string]func() error{
		"for good":    func() error { return handlers.Permanent(errBoom) },
		"by a panic":  func() error { panic(errBoom) },
		"by timeout":  func() error { return context.DeadlineExceeded },
		"by its exit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				var sizes journal[int]
				var told journal[job]
				b := db.instanceWith(defaultQueue(bus.QueueOptions{Concurrency: 1}), handlers.Batch(db.writeAll(&sizes, fail), 8, time.Hour, attempts(1),
					handlers.OnDead(func(ctx context.Context, j job, _ error) error { return told.handle(ctx, j) })))
				require.NoError(t, b.Send(t.Context(), job{"poison"}))
				db.sendJobs(b, 7)
				db.awaitNo("envelopes")
				assert.ElementsMatch(t, []int{8, 4, 4, 2, 2, 1, 1}, sizes.all())
				assert.Len(t, db.effects(), 7)
				assert.Equal(t, []job{{"poison"}}, told.all())
			})
		})
	}
}

func TestABatchThatHadAnEffectIsNotRunAgain(t *testing.T) {
	t.Parallel()
	var sizes journal[int]
	db := newSQLite(t)
	b := db.instance(handlers.Batch(db.writeAll(&sizes, func() error { return dedup.Keep(errBoom) }), 4, time.Hour))
	require.NoError(t, b.Send(t.Context(), job{"poison"}))
	db.sendJobs(b, 3)
	db.awaitNo("envelopes")
	assert.Equal(t, []int{4}, sizes.all())
	assert.Equal(t, 4, db.count("dead_letters"))
}

func TestABatchCommitsOnlyIfItStillHasEveryMessage(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		for _, write := range []func(context.Context, string) error{db.write, func(ctx context.Context, name string) error {
			if !db.isPostgres() {
				return db.write(ctx, name)
			}
			return postgres.Defer(ctx, `INSERT INTO `+db.table("effects")+` VALUES ($1)`, name)
		}} {
			b := db.instance(handlers.Batch(func(ctx context.Context, jobs []job) (err error) {
				if len(jobs) == 4 { // as if another instance had taken the last one over, and handled it
					db.exec(`DELETE FROM ` + db.table("envelopes") + ` WHERE sequence = (SELECT max(sequence) FROM ` + db.table("envelopes") + `)`)
				}
				for _, j := range jobs {
					err = errors.Join(err, write(ctx, j.Name))
				}
				return err
			}, 4, time.Hour))
			db.sendJobs(b, 4)
			db.awaitNo("envelopes")
			require.NoError(t, stop(b, patience))
			assert.Equal(t, []string{"0", "1", "2"}, db.effects())
			db.exec(`DELETE FROM ` + db.table("effects"))
		}
	})
}

func TestABatchHasOneTenantAndEachMessageItsOwnContext(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			keys    journal[string]
			callers journal[message.Caller]
			b       *bus.Bus
		)
		b = db.instance(
			handlers.EventBatch("ledger", func(ctx context.Context, events []placed) (err error) {
				assert.Empty(t, message.CallerFrom(ctx).ID, "its callers differ")
				for i, event := range events {
					own := handlers.BatchContext(ctx, i)
					envelope, _ := message.EnvelopeFrom(own)
					assert.Equal(t, message.Caller{Tenant: message.CallerFrom(ctx).Tenant, ID: event.SKU}, envelope.Caller)
					assert.Equal(t, 1, handlers.Attempt(own))
					keys.add(dedup.DownstreamKey(own, "post"))
					err = errors.Join(err, db.write(own, event.SKU), b.Send(own, job{}))
				}
				return err
			}, 3, time.Hour),
			handlers.Command(func(ctx context.Context, _ job) error { return callers.handle(ctx, message.CallerFrom(ctx)) }))
		var sent []message.Caller
		for i := range 6 {
			caller := message.Caller{Tenant: strconv.Itoa(i % 2), ID: strconv.Itoa(i)}
			sent = append(sent, caller)
			require.NoError(t, b.Publish(message.WithCaller(t.Context(), caller), placed{caller.ID}))
		}
		assert.ElementsMatch(t, sent, callers.await(t, 6))
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys.all()))), 6)
		assert.Len(t, db.effects(), 6)
	})
}

func TestABatchThatIsNotFullRunsAfterItsWaitOrAtAStop(t *testing.T) {
	t.Parallel()
	for _, wait := range []time.Duration{time.Millisecond, time.Hour} {
		var batches journal[[]job]
		b := inMemory(t, handlers.Batch(batches.handle, 10, wait))
		require.NoError(t, b.Execute(t.Context(), job{"invoked"}))
		require.NoError(t, b.Send(t.Context(), job{"sent"}))
		if wait == time.Hour {
			require.NoError(t, stop(b, patience))
		}
		assert.Equal(t, [][]job{{{"invoked"}}, {{"sent"}}}, batches.await(t, 2))
	}
}

func TestABatchKeepsTheOrderOfGroupsAndAGlobalLimit(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var batches journal[[]job]
		b := db.instanceWith(defaultQueue(bus.QueueOptions{GlobalConcurrency: 2}), handlers.Batch(batches.handle, 100, time.Hour))
		for i := range 9 {
			group := string(rune('a' + i%3))
			require.NoError(t, b.Send(t.Context(), job{group + strconv.Itoa(i/3)}, bus.Group(group)))
		}
		db.awaitNo("envelopes")

		byGroup := map[string]string{}
		for _, batch := range batches.all() {
			assert.LessOrEqual(t, len(batch), 2)
			assert.False(t, len(batch) == 2 && batch[0].Name[0] == batch[1].Name[0], "two of one group ran together")
			for _, j := range batch {
				byGroup[j.Name[:1]] += j.Name[1:]
			}
		}
		assert.Equal(t, map[string]string{"a": "012", "b": "012", "c": "012"}, byGroup)
	})
}

func TestABatchDoesNotWaitWhereThatWouldHarm(t *testing.T) {
	for name, c := range map[string]struct {
		queue bus.QueueOptions
		send  func() bus.SendOption
	}{
		"with every slot taken": {queue: bus.QueueOptions{GlobalConcurrency: 3}},
		"under a rate":          {queue: bus.QueueOptions{Rate: bus.Rate{Count: 100, Per: time.Second}}},
		"in a group":            {send: func() bus.SendOption { return bus.Group("g") }},
		"before an expiry":      {send: func() bus.SendOption { return bus.ExpireAt(time.Now().Add(10 * time.Second)) }},
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				var sizes journal[int]
				b := db.instanceWith(defaultQueue(c.queue), handlers.Batch(db.writeAll(&sizes, nil), 10, time.Hour))
				for n := range 6 {
					var options []bus.SendOption
					if c.send != nil {
						options = append(options, c.send())
					}
					require.NoError(t, b.Send(message.WithCaller(t.Context(), message.Caller{Tenant: strconv.Itoa(n % 3)}), job{strconv.Itoa(n)}, options...))
				}
				// The last two may wait, since they leave a slot free.
				testbus.Eventually(t, "batches run", func() bool { return len(db.effects()) >= 4 })
			})
		})
	}
}

func TestABatchThatIsFillingObeysAPause(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var sizes journal[int]
		options := defaultQueue(bus.QueueOptions{})
		read := gauges(t, &options)
		b := db.instanceWith(options, handlers.Batch(db.writeAll(&sizes, nil), 10, time.Hour))
		require.NoError(t, b.Send(t.Context(), job{}))
		db.awaitNo("envelopes WHERE token IS NULL")
		require.NoError(t, db.open().(durability.QueuePauser).SetQueuePaused(t.Context(), "default", true))
		testbus.Eventually(t, "the pause is known", func() bool { return read("gulo.queue.paused")[""] == 1 })

		require.NoError(t, stop(b, patience)) // which ends the batch's wait
		assert.Empty(t, sizes.all())
		assert.Equal(t, 1, db.count("envelopes WHERE token IS NULL AND attempts = 0"))
	})
}

func TestTheRoomForBatchesHoldsNoOtherMessageBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		batch := handlers.Batch(ignoreAll, 10, time.Hour)
		sender := db.instanceWith(defaultQueue(bus.QueueOptions{SendOnly: true}), batch, handlers.Command(ignore[charge]))
		for card := range 5 {
			require.NoError(t, sender.Send(t.Context(), charge{strconv.Itoa(card)}))
		}
		held := newGate(t)
		db.instanceWith(defaultQueue(bus.QueueOptions{Concurrency: 1}), batch, handlers.Command(func(context.Context, charge) error {
			held.pass()
			return nil
		}))
		receive(t, held.entered)

		var others journal[charge]
		db.instance(batch, handlers.Command(others.handle))

		assert.Len(t, others.await(t, 4), 4)
		held.open()
	})
}

func TestABatchFillsOnAQueueThatItSharesWithOneSlot(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var batches journal[[]job]
		b := db.instanceWith(defaultQueue(bus.QueueOptions{Concurrency: 1}), handlers.Batch(batches.handle, 5, time.Hour), handlers.Command(ignore[charge]))
		for n := range 5 {
			require.NoError(t, errors.Join(b.Send(t.Context(), job{strconv.Itoa(n)}), b.Send(t.Context(), charge{})))
		}

		assert.Len(t, batches.await(t, 1)[0], 5)
	})
}

func TestBadBatchesAreRefusedByName(t *testing.T) {
	t.Parallel()
	store := newSQLite(t).open()
	for want, handler := range map[string]handlers.Handler{
		"size of its batch is 0": handlers.Batch(ignoreAll, 0, time.Second),
		"wait of its batch":      handlers.Batch(ignoreAll, 1, -time.Second),
		"which dedup.AtMostOnce": handlers.Batch(ignoreAll, 1, 0, idempotent(dedup.AtMostOnce())),
		"durability.BatchSealer": handlers.Batch(ignoreAll, 1, 0),
	} {
		assert.ErrorContains(t, startError(t, bus.Options{Store: plainStore{store}}, handler), want)
	}
}

func ignoreAll(context.Context, []job) error { return nil }
