package bus_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func sendOnly() bus.Options { return withQueue(bus.QueueOptions{SendOnly: true}) }

func deadLetters(t *testing.T, store durability.Store) []durability.DeadLetter {
	t.Helper()
	letters, err := store.DeadLetters(t.Context(), durability.DeadFilter{}, 100)
	require.NoError(t, err)
	return letters
}

func TestRetryRulesDecideWhatBecomesOfAFailure(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		errStale, errFlaky := errors.New("stale"), errors.New("flaky")
		var runs journal[string]
		count := func(name string) int {
			return len(slices.DeleteFunc(runs.all(), func(run string) bool { return run != name }))
		}
		store := db.open()
		b := db.instanceWith(bus.Options{Store: store, Retry: []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}}},
			handlers.Command(func(_ context.Context, j job) error {
				if runs.add(j.Name); j.Name == "later" && count(j.Name) < 5 {
					return handlers.RetryAt(time.Now(), errBoom)
				}
				return map[string]error{
					"own rule": errFlaky, "bus's rule": errors.New("bad \x00\xff" + strings.Repeat("é", 5000)), "discarded": errStale,
					"permanent": handlers.Permanent(errBoom), "kept": dedup.Keep(errBoom),
				}[j.Name]
			}, handlers.Retry(
				handlers.RetryRule{When: handlers.Is(errFlaky), Attempts: 3, Delay: time.Millisecond},
				handlers.RetryRule{When: handlers.Is(errStale), Attempts: 1, Discard: true})))

		want := map[string]int{"own rule": 3, "bus's rule": 2, "discarded": 1, "permanent": 1, "kept": 1, "later": 5}
		for name := range want {
			require.NoError(t, b.Send(t.Context(), job{name}))
		}
		db.awaitNo("envelopes")
		for name, n := range want {
			assert.Equal(t, n, count(name), name)
		}
		var dead []string
		for _, letter := range deadLetters(t, store) {
			var (
				envelope message.Envelope
				j        job
			)
			require.NoError(t, envelope.UnmarshalBinary(letter.Envelope))
			require.NoError(t, envelope.Decode(&j))
			dead = append(dead, fmt.Sprint(j.Name, " ", letter.Failure.Reason, " ", letter.Failure.Attempts))
		}
		assert.ElementsMatch(t, []string{
			"own rule ATTEMPTS_EXHAUSTED 3", "bus's rule ATTEMPTS_EXHAUSTED 2", "permanent PERMANENT_FAILURE 1", "kept FAILED_AFTER_EFFECT 1",
		}, dead)
	})
}

func TestAttemptsSurviveARestart(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs atomic.Int64
		h := handlers.Command(func(context.Context, job) error { runs.Add(1); return errBoom },
			handlers.Retry(handlers.RetryRule{Attempts: 2, Delay: time.Hour}))
		a := db.instance(h)
		require.NoError(t, a.Send(t.Context(), job{}))
		testbus.Eventually(t, "a failed attempt", func() bool { return db.count("envelopes WHERE attempts = 1") == 1 })
		require.NoError(t, stop(a, patience))

		store := db.open()
		db.instanceWith(bus.Options{Store: store}, h)
		due, err := store.RunScheduled(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, due)
		db.awaitNo("envelopes")
		assert.EqualValues(t, 2, runs.Load())
		assert.Equal(t, 1, db.count("dead_letters WHERE attempts = 2"))
	})
}

func TestBadMessagesBecomeWholeDeadLettersAndTheGoodOneRuns(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		store := db.open()
		options := bus.Options{Store: store, Retry: []handlers.RetryRule{{Attempts: 1}}, Durability: durability.Options{HandlerGrace: shortGrace}}
		b := db.instanceWith(options, handlers.Command(jobs.handle), handlers.Command(ignore[charge], idempotent()))
		encode := func(body string) []byte {
			encoded, err := message.Envelope{ID: "id", Body: []byte(body)}.MarshalBinary()
			require.NoError(t, err)
			return encoded
		}
		entries := []durability.Entry{
			{Queue: "default", Group: "g", Handler: "jobs.run", Envelope: []byte("\x00garbage\xff")},
			{Queue: "default", Group: "g", Handler: "jobs.run", Envelope: encode("not JSON")},
			{Queue: "default", Group: "g", Handler: "jobs.unknown", Envelope: encode("{}")},
			{Queue: "default", Group: "g", Handler: "cards.charge", Envelope: encode("{}")},
		}
		require.NoError(t, store.Enqueue(t.Context(), entries))
		require.NoError(t, b.Send(t.Context(), job{"good"}, bus.Group("g")))

		assert.Equal(t, []job{{"good"}}, jobs.await(t, 1))
		letters := deadLetters(t, store)
		slices.Reverse(letters)
		require.Len(t, letters, len(entries))
		for i, reason := range []string{"MALFORMED_MESSAGE", "MALFORMED_MESSAGE", "UNKNOWN_HANDLER", "KEY_MISSING"} {
			assert.Equal(t, reason, letters[i].Failure.Reason)
			assert.Equal(t, entries[i].Envelope, letters[i].Envelope)
		}
	})
}

func TestAMessageWhoseWorkersKeepVanishingBecomesADeadLetter(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		store, sender := db.open(), db.instanceWith(sendOnly(), handlers.Command(jobs.handle))
		// A worker that crashes leaves nothing but a lease.
		crash := func(messages int) {
			testbus.Eventually(t, "a fetch", func() bool {
				fetched, err := store.Fetch(t.Context(), "default", 10, time.Microsecond)
				require.NoError(t, err)
				return len(fetched) == messages
			})
		}
		require.NoError(t, sender.Send(t.Context(), job{"guilty"}))
		crash(1)
		require.NoError(t, sender.Send(t.Context(), job{"innocent"}))
		crash(2)
		crash(2)

		options := withQueue(bus.QueueOptions{MaxCrashes: 3})
		options.Durability.Lease = 2 * time.Second
		db.instanceWith(options, handlers.Command(jobs.handle))
		db.awaitNo("envelopes")
		assert.Equal(t, []job{{"innocent"}}, jobs.all())
		assert.Equal(t, 1, db.count("dead_letters WHERE reason = 'CRASHED'"))
	})
}

func TestKeyCallerHeadersAndTraceArriveByEveryPath(t *testing.T) {
	type arrival struct {
		message.Envelope
		caller message.Caller
		trace  trace.TraceID
	}
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			arrivals journal[arrival]
			mended   atomic.Bool
		)
		h := handlers.Command(func(ctx context.Context, j job) error {
			if j.Name == "replayed" && !mended.Load() {
				return handlers.Permanent(errBoom)
			}
			envelope, _ := message.EnvelopeFrom(ctx)
			arrivals.add(arrival{envelope, message.CallerFrom(ctx), trace.SpanContextFromContext(ctx).TraceID()})
			return nil
		}, idempotent())
		caller, traceID := message.Caller{ID: "ann", Tenant: "acme"}, trace.TraceID{1}
		ctx := trace.ContextWithSpanContext(message.WithCaller(t.Context(), caller), trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: trace.SpanID{2}}))
		send := func(ctx context.Context, b *bus.Bus, name string, more ...bus.SendOption) error {
			return b.Send(ctx, job{name}, append(more, bus.Key(name), bus.Header("X-Bytes", "\x00\xff"), bus.Correlation("story"))...)
		}

		a := db.newBus(sendOnly())
		start(t, a, h, handlers.Command(func(ctx context.Context, _ charge) error {
			return errors.Join(db.write(ctx, "charged"), send(ctx, a, "from a handler"))
		}, handlers.Transactional()))
		require.NoError(t, errors.Join(send(ctx, a, "direct"), send(ctx, a, "delayed", bus.Delay(time.Millisecond)), send(ctx, a, "replayed"), a.Execute(ctx, charge{})))
		require.NoError(t, stop(a, patience))

		store := db.open()
		db.instanceWith(bus.Options{Store: store}, h)
		db.awaitNo("envelopes")
		mended.Store(true)
		_, err := store.ReplayDead(t.Context(), durability.DeadFilter{}, 10)
		require.NoError(t, err)

		var keys []string
		for _, got := range arrivals.await(t, 4) {
			keys = append(keys, got.Key)
			assert.Equal(t, caller, got.caller)
			assert.Equal(t, traceID, got.trace)
			assert.Equal(t, map[string]string{"x-bytes": "\x00\xff"}, got.Headers)
			assert.Equal(t, "story", got.CorrelationID)
			assert.Equal(t, got.Key == "from a handler", got.CausationID != "")
		}
		assert.ElementsMatch(t, []string{"direct", "delayed", "from a handler", "replayed"}, keys)
	})
}

func TestEventsFromAKeyedHandlerDoNotInheritItsKey(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var events journal[placed]
		b := db.newBus(bus.Options{})
		start(t, b, handlers.Event("audit", events.handle, handlers.Dedup(dedup.Deduplicated(dedup.Optional()))),
			handlers.Command(func(ctx context.Context, _ job) error {
				return errors.Join(b.Publish(ctx, placed{}), b.Publish(ctx, placed{}))
			}, idempotent()))
		require.NoError(t, b.Send(t.Context(), job{}, bus.Key("k")))
		db.awaitNo("envelopes")
		assert.Len(t, events.all(), 2)
	})
}

func TestAQueuedRepeatWaitsForARunningOriginalAndTakesOverIfThatFails(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			jobs journal[job]
			log  logbook
		)
		g := newGate(t)
		a := db.instanceWith(sendOnly(), handlers.Command(func(context.Context, job) error { g.pass(); return errBoom }, idempotent()))
		options := bus.Options{Retry: []handlers.RetryRule{{Attempts: 1}}}
		options.Telemetry.Logger = log.logger()
		b := db.instanceWith(options, handlers.Command(jobs.handle, idempotent()))

		first := inBackground(func() error { return a.Execute(t.Context(), job{}, bus.Key("k")) })
		receive(t, g.entered)
		require.NoError(t, b.Send(t.Context(), job{}, bus.Key("k")))
		log.await(t, "reason=IN_FLIGHT")
		g.open()
		require.ErrorIs(t, receive(t, first), errBoom)
		db.awaitNo("envelopes")
		assert.Len(t, jobs.all(), 1)
	})
}

func TestStoredMessagesCanBeDelayedCanceledAndExpired(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		store := db.open()
		b := db.newBus(bus.Options{Store: store})
		start(t, b, handlers.Command(jobs.handle), handlers.Command(func(ctx context.Context, c charge) error {
			found, err := b.Cancel(ctx, c.Card)
			assert.True(t, found)
			if c.Card == "spared" {
				return errBoom
			}
			return err
		}, handlers.Transactional()))

		ctx := t.Context()
		for _, name := range []string{"canceled", "canceled by a handler", "spared"} {
			require.NoError(t, b.Send(ctx, job{name}, bus.Delay(time.Hour), bus.Ticket(name)))
		}
		require.NoError(t, errors.Join(
			b.Send(ctx, job{"far"}, bus.At(time.Now().Add(time.Hour))),
			b.Send(ctx, job{"expired"}, bus.ExpireAt(time.Now().Add(-time.Second))),
			b.Send(ctx, job{"soon"}, bus.Delay(100*time.Millisecond), bus.ExpireAt(time.Now().Add(time.Hour)))))
		for _, want := range []bool{true, false} {
			found, err := b.Cancel(ctx, "canceled")
			require.NoError(t, err)
			assert.Equal(t, want, found)
		}
		require.NoError(t, b.Execute(ctx, charge{"canceled by a handler"}))
		require.ErrorIs(t, b.Execute(ctx, charge{"spared"}), errBoom)
		testbus.Eventually(t, "only two messages wait", func() bool { return db.count("envelopes") == 2 })
		assert.Equal(t, []job{{"soon"}}, jobs.all())

		_, err := store.RunScheduled(ctx)
		require.NoError(t, err)
		db.awaitNo("envelopes")
		assert.ElementsMatch(t, []job{{"soon"}, {"far"}, {"spared"}}, jobs.all())
		assert.Zero(t, db.count("dead_letters"))
	})
}

func TestAnOccurrenceFiresOnceHoweverManyInstancesRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		options := bus.Options{Schedules: []bus.Schedule{
			{Name: "tick", Cron: "* * * * * *", Message: func(at time.Time) message.Message { return job{at.String()} }},
			{Name: "missed", Cron: "@every 1000000h", CatchUp: 1_000_000 * time.Hour, Message: func(time.Time) message.Message { return job{"missed"} }},
		}}
		options.Durability.InboxRetention = 1_000_001 * time.Hour
		var instances []*bus.Bus
		for range 3 {
			instances = append(instances, db.instanceWith(options, handlers.Command(jobs.handle)))
		}
		jobs.await(t, 4)
		for _, b := range instances {
			require.NoError(t, stop(b, patience))
		}
		seen := map[job]bool{}
		for _, j := range jobs.all() {
			require.False(t, seen[j], "%s fired twice", j.Name)
			seen[j] = true
		}
		assert.True(t, seen[job{"missed"}])
	})
}

func TestGroupsRunInOrderAcrossInstancesAndRetriesWhileOthersGoOn(t *testing.T) {
	const groups, length = 4, 12
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			done   [groups]journal[int]
			busy   [groups]atomic.Bool
			failed [groups][length]atomic.Bool
		)
		stuck := newGate(t)
		set := handlers.Set{
			handlers.Command(func(context.Context, job) error { stuck.pass(); return nil }),
			handlers.Command(func(_ context.Context, o order) error {
				group, _ := strconv.Atoi(o.SKU)
				assert.False(t, busy[group].Swap(true), "two of a group ran at once")
				defer busy[group].Store(false)
				if o.Quantity%5 == 0 && !failed[group][o.Quantity].Swap(true) {
					return errBoom
				}
				done[group].add(o.Quantity)
				return nil
			}, handlers.Retry(handlers.RetryRule{Delay: 20 * time.Millisecond})),
		}
		buses := []*bus.Bus{db.instance(set...), db.instance(set...)}
		require.NoError(t, buses[0].Send(t.Context(), job{}, bus.Group("stuck")))
		receive(t, stuck.entered)

		require.NoError(t, errors.Join(atOnce(groups, func(group int) (err error) {
			for i := 0; i < length && err == nil; i++ {
				err = buses[i%2].Send(t.Context(), order{strconv.Itoa(group), i}, bus.Group(strconv.Itoa(group)))
			}
			return err
		})...))
		for group := range done {
			assert.IsIncreasing(t, done[group].await(t, length))
		}
	})
}

func TestInstancesShareABacklogAndEachMessageHasOneEffect(t *testing.T) {
	const messages = 40
	onEachStore(t, func(t *testing.T, db *database) {
		g := newGate(t)
		h := handlers.Command(func(ctx context.Context, j job) error { g.pass(); return db.write(ctx, j.Name) }, handlers.Transactional())
		options := withQueue(bus.QueueOptions{Concurrency: 1, PollInterval: 50 * time.Millisecond})
		a := db.instanceWith(options, h)
		db.instanceWith(options, h)
		require.NoError(t, errors.Join(atOnce(messages, func(i int) error { return a.Send(t.Context(), job{strconv.Itoa(i)}) })...))

		receive(t, g.entered)
		receive(t, g.entered) // each has one worker, so both are at work
		assert.Equal(t, 2, db.count("envelopes WHERE token IS NOT NULL"))
		g.open()
		db.awaitNo("envelopes")
		assert.Len(t, g.entered, messages-2)
		assert.Len(t, slices.Compact(db.effects()), messages)
	})
}
