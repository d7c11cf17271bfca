package bus_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/manifest"
)

func discardedDeliveries(t *testing.T, reader sdkmetric.Reader) (discarded int) {
	t.Helper()
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			if metric.Name != "gulo.deliveries" {
				continue
			}
			for _, point := range metric.Data.(metricdata.Sum[int64]).DataPoints {
				outcome, _ := point.Attributes.Value("gulo.outcome")
				if outcome.AsString() == "DISCARDED" {
					discarded += int(point.Value)
				}
			}
		}
	}
	return discarded
}

func TestARetiredSubscriberIsServedWhileItRunsAndThenDroppedAndCounted(t *testing.T) {
	for _, queue := range []string{"default", "its own"} {
		t.Run(queue, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, db *database) {
				var audited journal[placed]
				sending := bus.Options{Queues: map[string]bus.QueueOptions{queue: {SendOnly: true}}}
				older := db.instanceWith(sending, handlers.Event("mail", ignore[placed], handlers.Queue(queue)))
				reader, options := sdkmetric.NewManualReader(), withShortGrace()
				options.Telemetry.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
				newer := db.instanceWith(options, handlers.Event("audit", audited.handle), handlers.Retired[placed]("mail"))

				events := numbered("sku-", 10)
				publishEach(t, newer, events)
				audited.await(t, len(events))
				assert.Equal(t, len(events), db.count(`envelopes WHERE handler = 'orders.placed/mail'`))

				require.NoError(t, stop(older, patience))
				db.assertSettled()
				testbus.Eventually(t, "each is counted", func() bool { return discardedDeliveries(t, reader) == len(events) })
				db.awaitDeliveriesFor(newer, "orders.placed/audit")
			})
		})
	}
}

// unreachable is a transport whose start takes a while, and then fails.
type unreachable struct {
	port.Transport
	starting func()
}

func (unreachable) Name() string                           { return "unreachable" }
func (unreachable) Check() ([]manifest.Operation, []error) { return nil, nil }
func (u unreachable) Start(context.Context) error {
	u.starting()
	return errBoom
}

func TestABuildThatFailsToStartRetiresNothingAndHandlesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var mailed, audited journal[placed]
		mail, audit := handlers.Event("mail", mailed.handle), handlers.Event("audit", audited.handle)
		require.NoError(t, stop(db.instance(mail, audit), patience))
		publisher := db.instanceWith(sendOnly(), audit)
		publishEach(t, publisher, numbered("before-", 5))

		failing := db.newBus(bus.Options{})
		failing.Register(audit, handlers.Event("push", ignore[placed]), handlers.Retired[placed]("mail"))
		all := []string{"orders.placed/audit", "orders.placed/mail", "orders.placed/push"}
		port.Of(failing).Attach(unreachable{starting: func() { db.awaitDeliveriesFor(publisher, all...) }})
		require.ErrorIs(t, failing.Start(t.Context()), errBoom)
		assert.Empty(t, audited.all())

		publishEach(t, publisher, numbered("after-", 5))
		db.instance(mail, audit)
		assert.Len(t, mailed.await(t, 10), 10)
	})
}

func TestRollingBackARetirementBringsTheSubscriberBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var mailed journal[placed]
		audit, mail := handlers.Event("audit", ignore[placed]), handlers.Event("mail", mailed.handle)
		require.NoError(t, stop(db.instance(mail), patience))
		newer := db.instance(audit, handlers.Retired[placed]("mail"))
		db.awaitDeliveriesFor(newer, "orders.placed/audit")

		older := db.instance(audit, mail)
		events := numbered("sku-", 20)
		publishEach(t, older, events[:10]) // before the newer build has heard of it
		db.awaitDeliveriesFor(newer, "orders.placed/audit", "orders.placed/mail")
		publishEach(t, newer, events[10:])
		db.assertSettled()
		assert.ElementsMatch(t, events, mailed.all())
	})
}

// unmigratedRegistry is a real store that answers as one on the first release's tables does.
type unmigratedRegistry struct {
	durability.Store
	durability.Registry
}

func (unmigratedRegistry) RegisterInstance(context.Context, durability.Instance, []byte) error {
	return durability.ErrNeedsMigration
}

func TestWithoutARegistryOnlyRetiredFailsTheStart(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var jobs journal[job]
		var log logbook
		options := bus.Options{Store: unmigratedRegistry{Store: db.open()}}
		options.Telemetry.Logger = log.logger()
		require.NoError(t, db.instanceWith(options, handlers.Command(jobs.handle)).Send(t.Context(), job{}))
		jobs.await(t, 1)
		assert.Contains(t, log.String(), "runs without the registry")

		retiring := db.newBus(options)
		retiring.Register(handlers.Command(jobs.handle), handlers.Retired[placed]("mail"))
		err := retiring.Start(t.Context())
		require.ErrorIs(t, err, durability.ErrNeedsMigration)
		assert.ErrorContains(t, err, "handlers.Retired, for orders.placed/mail")
	})
}

func TestARenamedSubscriberKeepsItsDeliveriesAndItsKeys(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var seen journal[placed]
		bySKU := handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(p placed) string { return p.SKU })))
		mail := handlers.Event("mail", seen.handle, bySKU)
		events := numbered("sku-", 10)
		first := db.instance(mail)
		publishEach(t, first, events[:5])
		db.assertSettled()
		require.NoError(t, stop(first, patience))
		older := db.instanceWith(sendOnly(), mail)
		publishEach(t, older, events[5:])

		newer := db.instance(handlers.Event("receipt", seen.handle, bySKU, handlers.StoredAs("mail")))
		db.awaitDeliveriesFor(newer, "orders.placed/mail")
		publishEach(t, newer, events)
		db.assertSettled()
		assert.ElementsMatch(t, events, seen.all())
	})
}
