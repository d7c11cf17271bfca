package bus_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func TestAPauseOutlastsRestartsAndHoldsOnlyItsQueue(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		var (
			jobs    journal[job]
			charges journal[charge]
		)
		startAll := func() (buses []*bus.Bus) {
			for range 3 {
				options := defaultQueue(bus.QueueOptions{})
				read := gauges(t, &options)
				buses = append(buses, db.instanceWith(options, handlers.Command(jobs.handle), handlers.Command(charges.handle, handlers.Queue("cards"))))
				defer testbus.Eventually(t, "the metrics show the pause", func() bool { return read("gulo.queue.paused")[""] == 1 })
			}
			operator, err := admin.New(admin.Options{Store: db.open()})
			require.NoError(t, err)
			require.NoError(t, operator.PauseQueue(t.Context(), "default"))
			return buses
		}
		for _, b := range startAll() {
			require.NoError(t, b.Send(t.Context(), job{}))
			require.NoError(t, stop(b, patience))
		}
		for _, b := range startAll() {
			require.NoError(t, b.Send(t.Context(), job{}))
			require.NoError(t, b.Send(t.Context(), charge{}))
			assert.True(t, b.Health(t.Context()).Ready)
		}
		charges.await(t, 3)
		assert.Empty(t, jobs.all())

		operator, err := admin.New(admin.Options{Store: db.open()})
		require.NoError(t, err)
		queues, err := operator.Queues(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []bool{false, true}, []bool{queues[0].Paused, queues[1].Paused})
		assert.ErrorIs(t, operator.PauseQueue(t.Context(), "no such queue"), admin.ErrNotFound)
		require.NoError(t, operator.ResumeQueue(t.Context(), "default"))
		assert.Len(t, jobs.await(t, 6), 6)
	})
}

func TestAnOldSchemaCannotKeepAPause(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		operator, err := admin.New(admin.Options{Store: db.openAtFormat1()})
		require.NoError(t, err)
		assert.ErrorIs(t, operator.PauseQueue(t.Context(), "default"), durability.ErrNeedsMigration)
	})
}
