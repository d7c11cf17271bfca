package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
)

// Queues describes each durable queue, by name: those in the manifest, and any
// other that holds messages. In-memory queues are known only to their process.
func (a *Admin) Queues(ctx context.Context) ([]durability.QueueStats, error) {
	served, err := a.Manifest(ctx)
	if err != nil {
		return nil, err
	}
	queues, err := a.store.QueueStats(ctx)
	if err != nil {
		return nil, fmt.Errorf("count queued messages: %w", err)
	}
	for _, queue := range served.Queues {
		if queue.Durable && !slices.ContainsFunc(queues, func(q durability.QueueStats) bool { return q.Queue == queue.Name }) {
			queues = append(queues, durability.QueueStats{Queue: queue.Name})
		}
	}
	slices.SortFunc(queues, func(x, y durability.QueueStats) int { return cmp.Compare(x.Queue, y.Queue) })
	return queues, nil
}

// Activity counts how deliveries ended in the last span of time, by minute and
// queue, oldest first. Idle minutes are left out, and a store keeps one day.
func (a *Admin) Activity(ctx context.Context, span time.Duration) ([]durability.Activity, error) {
	if err := a.needEnvelopes(ctx); err != nil {
		return nil, err
	}
	activity, err := a.store.Activity(ctx, span)
	if err != nil {
		return nil, fmt.Errorf("read recent activity: %w", err)
	}
	return activity, nil
}
