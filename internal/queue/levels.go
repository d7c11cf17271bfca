package queue

import (
	"context"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/observe"
)

// reportLevels offers the queues' depth, age and limits as metrics, until ctx ends.
func (s *Set) reportLevels(ctx context.Context) {
	defer s.config.Observer.WatchQueues(s.levels)()
	defer s.config.Observer.WatchFlow(s.flows)()
	<-ctx.Done()
}

func (s *Set) flows() (flows []observe.QueueFlow) {
	for name, q := range s.queues {
		flows = append(flows, observe.QueueFlow{
			Queue: name, Rate: q.Options.limits().Rate, GlobalConcurrency: q.Options.GlobalConcurrency,
			Paused: s.registry.Load().Paused(name), HasBreaker: q.breaker != nil, BreakerOpen: q.breaker.isOpen(),
		})
	}
	return flows
}

func (s *Set) levels(ctx context.Context) (levels []observe.QueueLevel) {
	var stored []durability.QueueStats
	if s.config.Store != nil {
		err := s.withStoreTimeout(ctx, func(ctx context.Context) (err error) {
			stored, err = s.config.Store.QueueStats(ctx)
			return err
		})
		if err != nil {
			return nil // a gap in the chart is truer than a zero
		}
	}
	byName := map[string][]durability.QueueStats{}
	for _, stats := range stored {
		byName[stats.Queue] = append(byName[stats.Queue], stats)
	}
	for name, q := range s.queues {
		var inMemory durability.QueueStats
		if q.memory != nil {
			inMemory = q.memory.Stats()
		}
		byName[name] = append(byName[name], inMemory)
	}
	for name, parts := range byName {
		level := observe.QueueLevel{Queue: name, Depth: map[string]int{}}
		for _, stats := range parts {
			level.Depth["ready"] += stats.Ready
			level.Depth["running"] += stats.Running
			level.Depth["scheduled"] += stats.Scheduled
			level.Depth["dead"] += stats.Dead
			level.OldestAge = max(level.OldestAge, stats.OldestAge)
		}
		levels = append(levels, level)
	}
	return levels
}
