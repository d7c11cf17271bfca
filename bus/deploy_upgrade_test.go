package bus_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

type placedV2 struct{ Items []string }

func (placedV2) MessageName() string { return "orders.placed.v2" }

func (p placedV2) Validate() error {
	if len(p.Items) == 0 {
		return errors.New("there are no items")
	}
	return nil
}

type placedV3 struct{ Basket string }

func (placedV3) MessageName() string { return "orders.placed.v3" }

// purchase is order under a new name.
type purchase order

func (purchase) MessageName() string { return "orders.purchase" }

func toV2(p placed) placedV2   { return placedV2{strings.Fields(p.SKU)} }
func toV3(p placedV2) placedV3 { return placedV3{strings.Join(p.Items, "+")} }

func firstItem(p placedV2) string { return strings.Join(p.Items[:min(1, len(p.Items))], "") }

func keyedByItem(options ...dedup.Option) handlers.Option {
	return handlers.Dedup(dedup.Deduplicated(append(options, dedup.KeyFrom(firstItem))...))
}

func TestAnUpgradeTakesStoredMessagesThroughItsChainAndValidatesThem(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var seen journal[placedV3]
		older := db.instanceWith(sendOnly(), handlers.Event("mail", ignore[placed]))
		require.NoError(t, older.Publish(t.Context(), placed{"tea milk"}))

		newer := db.instance(handlers.Event("mail", seen.handle), handlers.Upgrade(toV2), handlers.Upgrade(toV3))
		db.awaitDeliveriesFor(newer, "orders.placed/mail")
		for _, event := range []message.Message{placed{"jam"}, placedV2{[]string{"salt", "oil"}}, placedV3{"rice"}} {
			require.NoError(t, newer.Publish(t.Context(), event))
		}
		db.assertSettled()
		assert.ElementsMatch(t, []placedV3{{"tea+milk"}, {"jam"}, {"salt+oil"}, {"rice"}}, seen.all())
	})
}

func TestAMessageThatUpgradesBadlyIsADeadLetter(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var seen journal[placedV2]
		b := db.instanceWith(bus.Options{Retry: []handlers.RetryRule{{Attempts: 1}}},
			handlers.Event("mail", seen.handle, keyedByItem()), handlers.Upgrade(func(p placed) placedV2 {
				if p.SKU == "panic" {
					panic(errBoom)
				}
				return toV2(p)
			}))
		publishEach(t, b, []placed{{""}, {"panic"}, {"tea"}})
		db.awaitNo("envelopes")
		assert.Equal(t, []placedV2{{[]string{"tea"}}}, seen.all())
		assert.Equal(t, 2, db.count(`dead_letters WHERE name = 'orders.placed'`))
	})
}

func TestAnUpgradedRequestIsClaimedAsTheOldBuildClaimsIt(t *testing.T) {
	for name, policies := range map[string][2]handlers.Option{
		"the sender's key": {idempotent(dedup.RejectChangedPayload()), idempotent(dedup.RejectChangedPayload())},
		"a key from the message": {
			idempotent(dedup.RejectChangedPayload(), dedup.KeyFrom(func(o order) string { return o.SKU })),
			idempotent(dedup.RejectChangedPayload(), dedup.KeyFrom(firstItem)),
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				older := db.instance(handlers.Request(func(context.Context, order) (string, error) { return "older", nil }, policies[0]))
				newer := db.instance(handlers.Request(func(context.Context, placedV2) (string, error) { return "newer", nil }, policies[1]),
					handlers.Upgrade(func(o order) placedV2 { return placedV2{[]string{o.SKU}} }))
				for sku, builds := range map[string][]*bus.Bus{"older": {older, newer}, "newer": {newer, older}} {
					for _, b := range builds {
						reply, err := bus.Invoke[string](t.Context(), b, order{SKU: sku}, bus.Key(sku))
						require.NoError(t, err)
						assert.Equal(t, sku, reply)
					}
					// The upgrade drops the quantity, but the fingerprint is the old message's.
					_, err := bus.Invoke[string](t.Context(), newer, order{SKU: sku, Quantity: 2}, bus.Key(sku))
					require.ErrorIs(t, err, dedup.ErrKeyReused)
				}
			})
		})
	}
}

func TestAScopeMakesAnUpgradedEventAndItsSuccessorShareKeys(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		older := db.instance(handlers.Event("mail", ignore[placed], handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(p placed) string { return p.SKU })))))
		require.NoError(t, older.Publish(t.Context(), placed{"tea"}))
		db.assertSettled()
		require.NoError(t, stop(older, patience))

		var seen journal[placedV2]
		newer := db.instance(handlers.Event("mail", seen.handle, keyedByItem(dedup.Scope("orders.placed/mail"))), handlers.Upgrade(toV2))
		for _, sku := range []string{"tea", "jam"} {
			require.NoError(t, newer.Publish(t.Context(), placed{sku}))
			require.NoError(t, newer.Publish(t.Context(), placedV2{[]string{sku}}))
		}
		db.assertSettled()
		assert.Equal(t, []placedV2{{[]string{"jam"}}}, seen.all())
	})
}

func TestAScopeKeepsARenamedMessagesReplies(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		older := db.instance(handlers.Request(new(counter).handle, idempotent()))
		newer := db.instance(handlers.Request(func(context.Context, purchase) (string, error) { return "newer", nil }, idempotent(dedup.Scope("orders.place"))))
		requireReply(t, "1", older, "before")
		for key, want := range map[string]string{"before": "1", "after": "newer"} {
			reply, err := bus.Invoke[string](t.Context(), newer, purchase{SKU: "tea"}, bus.Key(key))
			require.NoError(t, err)
			assert.Equal(t, want, reply)
		}
		requireReply(t, "newer", older, "after")
		assert.Equal(t, "orders.place", newer.Manifest().Operations[0].Policy.Scope)
	})
}

func TestStartRefusesADeployDeclarationThatWouldLoseMessages(t *testing.T) {
	t.Parallel()
	shared := handlers.Dedup(dedup.Deduplicated(dedup.Scope("shared")))
	mail, mailV2 := handlers.Event("mail", ignore[placed]), handlers.Event("mail", ignore[placedV2])
	db := newSQLite(t)
	for _, test := range []struct {
		problem string
		set     handlers.Set
	}{
		{"both registered and retired", handlers.Set{mail, handlers.Retired[placed]("mail")}},
		{"registered twice", handlers.Set{mail, handlers.Event("receipt", ignore[placed], handlers.StoredAs("mail"))}},
		{"StoredAs is for subscribers", handlers.Set{handlers.Command(ignore[job], handlers.StoredAs("task"))}},
		{"orders.placed.v2 has no handler", handlers.Set{handlers.Upgrade(toV2)}},
		{"registered twice", handlers.Set{mail, mailV2, handlers.Upgrade(toV2)}},
		{"two handlers.Upgrade", handlers.Set{mailV2, handlers.Upgrade(toV2), handlers.Upgrade(toV2)}},
		{"both types are named", handlers.Set{handlers.Command(ignore[renamedBasket]), handlers.Upgrade(func(basket) (b renamedBasket) { return b })}},
		{"in a circle", handlers.Set{handlers.Upgrade(func(job) job { return job{} })}},
		{`under "shared"`, handlers.Set{handlers.Event("audit", ignore[placed], shared), handlers.Event("mail", ignore[placed], shared)}},
		{`under "shared"`, handlers.Set{
			handlers.Event("audit", ignore[placed], shared), handlers.Event("mail", ignore[placedV2], shared), handlers.Upgrade(toV2),
		}},
		{`under "shared"`, handlers.Set{
			handlers.Event("audit", ignore[placed], shared), handlers.Event("mail", ignore[placedV2], keyedByItem(dedup.Scope("shared"))), handlers.Upgrade(toV2),
		}},
	} {
		b := db.newBus(bus.Options{Queues: map[string]bus.QueueOptions{}})
		b.Register(test.set...)
		err := b.Start(t.Context())
		require.ErrorContains(t, err, test.problem)
		assert.Equal(t, 1, strings.Count(err.Error(), "\n  - "), "it is said once: %s", err)
	}
}
