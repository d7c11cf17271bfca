package observe

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// QueueFlow is what holds a queue back.
type QueueFlow struct {
	Queue string
	// Rate is in starts a second. It and GlobalConcurrency are 0 where there is no limit.
	Rate              float64
	GlobalConcurrency int

	Paused, HasBreaker, BreakerOpen bool
}

// WatchFlow calls read whenever metrics are collected, until stop is called.
func (o *Observer) WatchFlow(read func() []QueueFlow) (stop func()) {
	if o.metrics == nil {
		return func() {}
	}
	var errs []error
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := o.metrics.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	rate := gauge("gulo.queue.rate_limit", "{message}/s", "How many messages a queue may start in a second, on all instances.")
	concurrency := gauge("gulo.queue.concurrency_limit", "{message}", "How many of a queue's messages may run at once, on all instances.")
	paused := gauge("gulo.queue.paused", "{queue}", "1 while an operator has paused a queue, and otherwise 0.")
	breakerOpen := gauge("gulo.queue.breaker_open", "{queue}", "1 while a queue's breaker is open on this instance, and otherwise 0.")
	level := map[bool]float64{true: 1}

	registration, err := o.metrics.meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for _, flow := range read() {
			queue := attribute.String("gulo.queue", flow.Queue)
			observer.ObserveFloat64(paused, level[flow.Paused], metric.WithAttributes(queue))
			if flow.HasBreaker {
				observer.ObserveFloat64(breakerOpen, level[flow.BreakerOpen], metric.WithAttributes(queue))
			}
			if flow.Rate > 0 {
				observer.ObserveFloat64(rate, flow.Rate, metric.WithAttributes(queue))
			}
			if flow.GlobalConcurrency > 0 {
				observer.ObserveFloat64(concurrency, float64(flow.GlobalConcurrency), metric.WithAttributes(queue))
			}
		}
		return nil
	}, rate, concurrency, paused, breakerOpen)
	if problem := errors.Join(append(errs, err)...); problem != nil {
		o.Log.Warn("queue metrics could not be registered", "error", problem)
	}
	if err != nil {
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}
