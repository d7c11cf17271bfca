package together

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func TestABatchHandlerThatMovesTakesItsOldQueuesBacklogWithoutWaiting(t *testing.T) {
	t.Parallel()
	s := sqliteSite(t)
	brief := durability.Options{HandlerGrace: 500 * time.Millisecond}
	old := s.instance(bus.Options{Durability: brief, Queues: map[string]bus.QueueOptions{"labels": {Concurrency: 1}}})
	s.start(old, handlers.Batch(s.writeJobs, 4, time.Hour, handlers.Queue("labels")))
	sender := s.instance(bus.Options{Durability: brief, Queues: map[string]bus.QueueOptions{"labels": {Concurrency: 1, SendOnly: true}}})
	s.start(sender, handlers.Batch(s.writeJobs, 4, time.Hour, handlers.Queue("labels")))
	require.NoError(t, patiently(old.Stop))
	names := testbus.Numbered("job", 8)
	for _, name := range names {
		require.NoError(t, sender.Send(t.Context(), job{Name: name}))
	}

	s.start(s.instance(bus.Options{Durability: brief}), handlers.Batch(s.writeJobs, 4, time.Hour, handlers.Queue("printer")))
	require.NoError(t, patiently(sender.Stop))
	s.settlesOn(names...)
}
