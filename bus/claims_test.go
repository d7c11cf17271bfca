package bus_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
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

// counter is a handler that replies with the number of its run.
type counter struct{ atomic.Int64 }

func (c *counter) handle(context.Context, order) (string, error) {
	return strconv.FormatInt(c.Add(1), 10), nil
}

func TestFiftyCallsAtOnceOnTwoInstancesRunOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs counter
		set := handlers.Set{
			handlers.Request(runs.handle, idempotent()),
			handlers.Command(func(ctx context.Context, j job) error { return db.write(ctx, j.Name) },
				handlers.Dedup(dedup.Deduplicated()), handlers.Transactional()),
		}
		buses := []*bus.Bus{db.instance(set...), db.instance(set...)}

		require.NoError(t, errors.Join(atOnce(50, func(i int) error {
			reply, err := placeRetried(t.Context(), buses[i%2], "k")
			assert.Equal(t, "1", reply)
			return err
		})...))

		for _, err := range atOnce(50, func(i int) error {
			return retried(func() error { return buses[i%2].Execute(t.Context(), job{"once"}, bus.Key("k")) })
		}) {
			if err != nil {
				require.ErrorIs(t, err, dedup.ErrDuplicate)
			}
		}
		assert.Equal(t, []string{"once"}, db.effects())
	})
}

func TestAFailureFreesItsKeyAndUndoesItsWritesBeforeTheCallerHears(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var ending func(context.Context) error
		h := handlers.Request(func(ctx context.Context, _ order) (string, error) {
			if err := db.write(ctx, "write"); err != nil {
				return "", err
			}
			return "done", ending(ctx)
		}, idempotent(), handlers.Transactional())
		a, b := db.instance(h), db.instance(h)
		leaving, leave := context.WithCancel(t.Context())
		defer leave()

		for _, ending = range []func(context.Context) error{
			func(context.Context) error { return errBoom },
			func(context.Context) error { panic("boom") },
			func(ctx context.Context) error { leave(); return ctx.Err() },
		} {
			_, err := place(leaving, a, "k")
			require.Error(t, err)
			require.False(t, passing(err), err)
			require.Zero(t, db.count("claims"))
		}

		// A caller who leaves does not undo a success.
		leaving, leave = context.WithCancel(t.Context())
		defer leave()
		ending = func(context.Context) error { leave(); return nil }
		_, err := place(leaving, a, "k")
		require.NoError(t, err)
		reply, err := place(t.Context(), b, "k")
		require.NoError(t, err)
		assert.Equal(t, "done", reply)
		assert.Equal(t, []string{"write"}, db.effects())
	})
}

func TestAKeptErrorAnswersRepeatsAtEveryEnclosingClaim(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var charges, orders atomic.Int64
		declined := &message.Error{Code: message.FailedPrecondition, Reason: "NO_STOCK", Text: "charged \x00\xff", Cause: errors.New("secret")}
		instance := func() *bus.Bus {
			b := db.newBus(bus.Options{})
			return start(t, b,
				handlers.Request(func(ctx context.Context, _ order) (string, error) {
					orders.Add(1)
					err := errors.Join(db.write(ctx, "order"), b.Send(ctx, job{}), b.Execute(ctx, charge{}, bus.Key("inner")))
					return "", errors.New(err.Error()) // which loses the mark
				}, idempotent(), handlers.Transactional()),
				handlers.Command(func(context.Context, charge) error {
					charges.Add(1)
					return dedup.Keep(declined)
				}, idempotent()),
				handlers.Command(func(ctx context.Context, _ job) error { return db.write(ctx, "sent") }, handlers.Transactional()))
		}
		a, b := instance(), instance()

		_, err := place(t.Context(), a, "k")
		require.Error(t, err)
		_, outer := place(t.Context(), b, "k")
		for _, err := range []error{outer, b.Execute(t.Context(), charge{}, bus.Key("inner"))} {
			require.ErrorIs(t, err, declined)
			assert.Equal(t, message.FailedPrecondition, message.Public(err).Code)
			assert.NotContains(t, err.Error(), "secret")
		}
		assert.EqualValues(t, 1, charges.Load())
		assert.EqualValues(t, 1, orders.Load())
		assert.Zero(t, db.count("envelopes"))
		assert.Empty(t, db.effects())
	})
}

func TestAtMostOnceFreesItsKeyOnlyForAReleasedErrorOrAnOperator(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		endings := []error{dedup.Release(errBoom), errBoom, nil}
		var runs atomic.Int64
		store := db.open()
		b := db.instanceWith(bus.Options{Store: store}, handlers.Request(func(context.Context, order) (string, error) {
			return "done", endings[runs.Add(1)-1]
		}, idempotent(dedup.AtMostOnce())))

		for _, want := range []error{errBoom, errBoom, dedup.ErrOutcomeUnknown, dedup.ErrOutcomeUnknown} {
			_, err := place(t.Context(), b, "k")
			require.ErrorIs(t, err, want)
		}
		claims, err := store.FindClaims(t.Context(), "k", 10)
		require.NoError(t, err)
		require.Len(t, claims, 1)
		_, err = store.ForceClaim(t.Context(), claims[0].ID, dedup.ActionRelease)
		require.NoError(t, err)
		requireReply(t, "done", b, "k")
	})
}

type refund struct{ Order int }

func (refund) MessageName() string        { return "orders.refund" }
func (r refund) DeduplicationKey() string { return fmt.Sprint("refund-", r.Order) }

func TestMissingAndMalformedKeysAreRefusedAndNeverShared(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			runs counter
			jobs journal[job]
		)
		b := db.instance(handlers.Request(runs.handle, idempotent()),
			handlers.Command(ignore[refund], idempotent()),
			handlers.Command(jobs.handle, idempotent(dedup.Optional())))

		for key, want := range map[string]error{
			"": dedup.ErrKeyMissing, " \t ": dedup.ErrKeyMissing,
			"a\x00b": dedup.ErrKeyInvalid, "a\xffb": dedup.ErrKeyInvalid, strings.Repeat("k", 10_000): dedup.ErrKeyInvalid,
		} {
			_, err := place(t.Context(), b, key)
			require.ErrorIs(t, err, want)
		}
		require.ErrorIs(t, b.Execute(t.Context(), refund{}), dedup.ErrKeyMissing)
		assert.Zero(t, runs.Load())

		for range 2 {
			require.NoError(t, b.Execute(t.Context(), job{}, bus.Key(" ")))
		}
		assert.Len(t, jobs.all(), 2)
		assert.Zero(t, db.count("claims"))
	})
}

func TestCallersDoNotShareKeysAndAuthorizationRunsOnRepeats(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			runs    counter
			revoked bool
		)
		b := db.instance(handlers.Request(runs.handle, idempotent(), handlers.Authorize(func(context.Context, order) error {
			if revoked {
				return errBoom
			}
			return nil
		})))
		callers := []message.Caller{{}, {ID: "ann"}, {ID: "ann", Tenant: "x"}, {ID: "nn", Tenant: "xa"}, {ID: "a\x00\xff"}, {ID: "a\x00\xfe"}}
		for range 2 {
			for i, caller := range callers {
				reply, err := place(message.WithCaller(t.Context(), caller), b, "k")
				require.NoError(t, err)
				assert.Equal(t, strconv.Itoa(i+1), reply)
			}
		}
		revoked = true
		reply, err := place(t.Context(), b, "k")
		assert.Equal(t, message.PermissionDenied, message.Public(err).Code)
		assert.Empty(t, reply)
	})
}

type (
	basket        struct{ Items map[string]int }
	renamedBasket struct {
		Note  string
		Items map[string]int
	}
)

func (basket) MessageName() string        { return "baskets.buy" }
func (renamedBasket) MessageName() string { return "baskets.buy" }

func TestARetryReplaysThoughItsHandlerChangedTheInputAndItsTypeWasRenamed(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		items := func() map[string]int {
			all := map[string]int{}
			for i := range 20 {
				all[strconv.Itoa(i)] = i
			}
			return all
		}
		a := db.instance(handlers.Request(func(_ context.Context, b *basket) (string, error) {
			clear(b.Items)
			return "old build", nil
		}, idempotent()))
		b := db.instance(handlers.Request(func(context.Context, renamedBasket) (string, error) { return "new build", nil }, idempotent()))

		_, err := bus.Invoke[string](t.Context(), a, &basket{items()}, bus.Key("k"))
		require.NoError(t, err)
		for range 100 {
			reply, err := bus.Invoke[string](t.Context(), b, renamedBasket{Items: items()}, bus.Key("k"))
			require.NoError(t, err)
			require.Equal(t, "old build", reply)
		}
	})
}

func TestAChangedPayloadRunsUnlessThePolicyRefusesIt(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs counter
		g := newGate(t)
		set := handlers.Set{
			handlers.Request(runs.handle, idempotent()),
			handlers.Command(ignore[job], handlers.Dedup(dedup.Deduplicated())),
			handlers.Command(func(context.Context, charge) error { g.pass(); return nil }, idempotent(dedup.RejectChangedPayload())),
		}
		a, b := db.instance(set...), db.instance(set...)
		key := bus.Key("k")

		require.NoError(t, errors.Join(a.Execute(t.Context(), order{SKU: "a"}, key), b.Execute(t.Context(), order{SKU: "b"}, key)))
		assert.EqualValues(t, 2, runs.Load())
		require.NoError(t, a.Execute(t.Context(), job{"a"}, key))
		require.ErrorIs(t, b.Execute(t.Context(), job{"b"}, key), dedup.ErrDuplicate)

		first := inBackground(func() error { return a.Execute(t.Context(), charge{"a"}, key) })
		receive(t, g.entered)
		for _, instance := range []*bus.Bus{a, b} {
			require.ErrorIs(t, instance.Execute(t.Context(), charge{"a"}, key), dedup.ErrInFlight)
			require.ErrorIs(t, instance.Execute(t.Context(), charge{"b"}, key), dedup.ErrKeyReused)
		}
		g.open()
		require.NoError(t, receive(t, first))
		require.NoError(t, b.Execute(t.Context(), charge{"a"}, key))
		require.ErrorIs(t, b.Execute(t.Context(), charge{"b"}, key), dedup.ErrKeyReused)
	})
}

func TestAReplyThatCannotBeStoredNeverCausesASecondRun(t *testing.T) {
	type receipt struct {
		Total float64
		Text  json.RawMessage
	}
	onEachStore(t, func(t *testing.T, db *database) {
		replies := map[string]receipt{"unencodable": {Total: math.NaN()}, "large": {Text: json.RawMessage(strings.Repeat("1", 200))}}
		b := db.instanceWith(bus.Options{Durability: durability.Options{MaxReplyBytes: 100}},
			handlers.Request(func(ctx context.Context, j job) (receipt, error) { return replies[j.Name], db.write(ctx, j.Name) },
				idempotent(), handlers.Transactional()))
		for name, want := range replies {
			reply, err := bus.Invoke[receipt](t.Context(), b, job{name}, bus.Key("k"))
			require.NoError(t, err)
			assert.Equal(t, want.Text, reply.Text)
			require.ErrorIs(t, b.Execute(t.Context(), job{name}, bus.Key("k")), dedup.ErrReplyUnavailable)
		}
		assert.Equal(t, []string{"large", "unencodable"}, db.effects())
	})
}

func TestAKeyRunsAgainAfterItsWindowWithoutASweep(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var runs counter
		b := db.instance(handlers.Request(runs.handle, idempotent(dedup.Window(50*time.Millisecond))))
		testbus.Eventually(t, "a second run", func() bool {
			reply, err := place(t.Context(), b, "k")
			require.NoError(t, err)
			return reply == "2"
		})
	})
}

func TestEachSubscriberOfAnEventPublishedTwiceHasOneEffect(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var failed atomic.Bool
		subscriber := func(name string) handlers.Handler {
			return handlers.Event(name, func(ctx context.Context, _ placed) error {
				if err := db.write(ctx, name); err != nil || name == "first" || failed.Swap(true) {
					return err
				}
				return errBoom
			}, handlers.Dedup(dedup.Deduplicated()), handlers.Transactional(), handlers.Retry(handlers.RetryRule{Delay: time.Millisecond}))
		}
		for range 2 {
			require.NoError(t, db.instance(subscriber("first"), subscriber("second")).Publish(t.Context(), placed{}, bus.Key("k")))
		}
		db.awaitNo("envelopes")
		assert.Equal(t, []string{"first", "second"}, db.effects())
		assert.Zero(t, db.count("dead_letters"))
	})
}
