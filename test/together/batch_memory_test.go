package together

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// An InMemory queue also has stored messages, such as a broker's or a group's. A batch's commit removes only those.
func TestABatchOfStoredMessagesAndOnesInMemoryFreesTheRoomOfBoth(t *testing.T) {
	t.Parallel()
	s := sqliteSite(t)
	b := s.instance(bus.Options{Queues: map[string]bus.QueueOptions{"default": {InMemory: true, Capacity: 1}}})
	s.start(b, handlers.Batch(s.writeJobs, 2, time.Hour))
	ctx, cancel := context.WithTimeout(t.Context(), testbus.Patience)
	defer cancel()
	for _, round := range []string{"1", "2"} {
		require.NoError(t, b.Send(ctx, job{Name: "in memory " + round}), "the queue is still full")
		require.NoError(t, b.Send(ctx, job{Name: "stored " + round}, bus.Unique(round)))
	}
	testbus.Eventually(t, "both batches have run", func() bool { return len(s.effects()) >= 4 })
	s.settlesOn("in memory 1", "stored 1", "in memory 2", "stored 2")
}
