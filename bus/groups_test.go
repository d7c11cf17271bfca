package bus_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
)

func TestAGroupRunsInOrderOnAQueueInMemory(t *testing.T) {
	run := func(t *testing.T, begin func(handlers.Handler) *bus.Bus) {
		var (
			jobs    journal[job]
			running atomic.Int64
			want    []job
		)
		var failed atomic.Bool
		b := begin(handlers.Command(func(ctx context.Context, j job) error {
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			time.Sleep(time.Millisecond)
			if j.Name == "3" && !failed.Swap(true) {
				return errBoom
			}
			return jobs.handle(ctx, j)
		}, threeQuickAttempts))
		for i := range 30 {
			want = append(want, job{strconv.Itoa(i)})
			require.NoError(t, b.Send(t.Context(), want[i], bus.Group("g")))
		}
		assert.Equal(t, want, jobs.await(t, len(want)))
	}
	t.Run("without a store", func(t *testing.T) {
		run(t, func(h handlers.Handler) *bus.Bus { return inMemory(t, h) })
	})
	onEachStore(t, func(t *testing.T, db *database) {
		run(t, func(h handlers.Handler) *bus.Bus {
			return db.instanceWith(withQueue(bus.QueueOptions{InMemory: true}), h)
		})
	})
}

// The first sender's message has the lower id, and commits while the second one's runs.
func TestAGroupNeverRunsTwiceAtOnceThoughAnEarlierSenderCommitsLate(t *testing.T) {
	t.Parallel()
	db := newPostgres(t)
	store := db.openPostgres(db.url)
	var jobs journal[job]
	second := newGate(t)
	options := withQueue(bus.QueueOptions{PollInterval: 5 * time.Millisecond})
	options.Store = store
	b := db.instanceWith(options, handlers.Command(func(ctx context.Context, j job) error {
		if j.Name == "second" {
			second.pass()
		}
		return jobs.handle(ctx, j)
	}))
	send := func(name string) (commit func() error) {
		tx := db.begin()
		require.NoError(t, b.Send(t.Context(), job{name}, bus.Group("g"), bus.Through(store.SQLOutbox(tx))))
		return tx.Commit
	}

	commitFirst := send("first")
	require.NoError(t, send("second")())
	receive(t, second.entered)
	require.NoError(t, commitFirst())
	for i := range 3 { // each proves a fetch that could have taken the first
		require.NoError(t, b.Send(t.Context(), job{"other"}))
		jobs.await(t, i+1)
	}
	second.open()
	assert.Equal(t, []job{{"other"}, {"other"}, {"other"}, {"second"}, {"first"}}, jobs.await(t, 5))
}
