package bustest_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/bus/bustest"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
)

// slowNearDue has a message fall due after a fetch that found nothing, and just before Track looks again.
type slowNearDue struct {
	durability.Store
	due atomic.Pointer[time.Time]
}

func (s *slowNearDue) ScheduledEntries(ctx context.Context, limit int) ([]durability.Entry, error) {
	if due := s.due.Load(); due != nil {
		time.Sleep(time.Until(*due) + time.Millisecond)
	}
	scheduled, err := s.Store.ScheduledEntries(ctx, limit)
	if len(scheduled) > 0 {
		s.due.Store(&scheduled[0].At)
	}
	return scheduled, err
}

func (s *slowNearDue) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	if due := s.due.Load(); due != nil && time.Until(*due) < 100*time.Millisecond {
		time.Sleep(time.Until(*due) + 300*time.Millisecond)
	}
	return s.Store.Fetch(ctx, queue, limit, lease)
}

func TestTrackWaitsForAMessageThatFallsDueBetweenTwoLooks(t *testing.T) {
	options := bus.Options{
		Store:  &slowNearDue{Store: openPostgres(t)},
		Queues: map[string]bus.QueueOptions{"orders": {PollInterval: 10 * time.Millisecond}},
	}
	b := bustest.New(t, options, func(*bustest.Bus) handlers.Set {
		return handlers.Set{handlers.Command(func(context.Context, PlaceOrder) error { return nil }, handlers.Queue("orders"))}
	})
	report := b.Track(func(ctx context.Context) error { return b.Send(ctx, PlaceOrder{}, bus.Delay(500*time.Millisecond)) })
	require.NoError(t, report.Err)
	assert.Len(t, report.Handled, 1)
}
