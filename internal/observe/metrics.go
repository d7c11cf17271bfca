package observe

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

type instruments struct {
	meter                          metric.Meter
	claims, deliveries, swept      metric.Int64Counter
	overdue, sent, consumed        metric.Int64Counter
	sendDuration, consumeDuration  metric.Float64Histogram
	storeDuration, handlerDuration metric.Float64Histogram
	sweepDuration                  metric.Float64Histogram
	batchSize                      metric.Int64Histogram
	queueDepth                     metric.Int64ObservableGauge
	queueAge                       metric.Float64ObservableGauge
}

func newInstruments(meter metric.Meter) (*instruments, error) {
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	duration := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60))
		errs = append(errs, err)
		return h
	}
	in := &instruments{
		meter:           meter,
		claims:          counter("gulo.claims", "{call}", "Guarded calls, by what their claim answered."),
		deliveries:      counter("gulo.deliveries", "{delivery}", "Deliveries of queued messages, by how they ended."),
		swept:           counter("gulo.sweep.deleted", "{row}", "Rows that the sweeper deleted."),
		overdue:         counter("gulo.handler.overdue", "{call}", "Handlers that were still running long after their timeout."),
		sent:            counter("messaging.client.sent.messages", "{message}", "Tries to hand a message to a broker."),
		consumed:        counter("messaging.client.consumed.messages", "{message}", "Messages taken from a broker and stored."),
		sendDuration:    duration("messaging.client.operation.duration", "Time until a broker confirmed or refused a message."),
		consumeDuration: duration("messaging.process.duration", "Time that storing a batch from a broker took."),
		storeDuration:   duration("gulo.store.duration", "Time that one operation on the store took."),
		handlerDuration: duration("gulo.handler.duration", "Time that a handler and its commit took."),
		sweepDuration:   duration("gulo.sweep.duration", "Time that one whole sweep took."),
	}
	var sizeErr, depthErr, ageErr error
	in.batchSize, sizeErr = meter.Int64Histogram("gulo.store.batch.size", metric.WithUnit("{item}"),
		metric.WithDescription("Items in one operation on the store."),
		metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512))
	in.queueDepth, depthErr = meter.Int64ObservableGauge("gulo.queue.depth", metric.WithUnit("{message}"),
		metric.WithDescription("Messages in a queue, by state."))
	in.queueAge, ageErr = meter.Float64ObservableGauge("gulo.queue.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("How long a queue's oldest ready message has been due."))
	return in, errors.Join(append(errs, sizeErr, depthErr, ageErr)...)
}

// Now returns the start of something to time. It spares the clock when nothing is measured.
func (o *Observer) Now() time.Time {
	if o.metrics == nil {
		return time.Time{}
	}
	return time.Now()
}

// Claim counts a guarded call. outcome is CLAIMED, REPLAYED, UNGUARDED or a refusal's reason.
func (o *Observer) Claim(ctx context.Context, operation, outcome string) {
	if o.metrics != nil {
		o.metrics.claims.Add(ctx, 1, metric.WithAttributes(
			attribute.String("gulo.operation", operation), attribute.String("gulo.outcome", outcome)))
	}
}

// Store records one operation on the store.
func (o *Observer) Store(ctx context.Context, action string, items int, start time.Time, err error) {
	if o.metrics != nil {
		labels := metric.WithAttributes(attribute.String("gulo.action", action), attribute.Bool("gulo.failed", err != nil))
		o.metrics.storeDuration.Record(ctx, time.Since(start).Seconds(), labels)
		o.metrics.batchSize.Record(ctx, int64(items), labels)
	}
}

// Handler records one run of a handler.
func (o *Observer) Handler(ctx context.Context, operation string, start time.Time, err error) {
	if o.metrics == nil {
		return
	}
	outcome := "OK"
	if err != nil {
		outcome = Reason(err)
	}
	o.metrics.handlerDuration.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(
		attribute.String("gulo.operation", operation), attribute.String("gulo.outcome", outcome)))
}

// Overdue logs and counts a handler that has ignored the end of its context.
func (o *Observer) Overdue(ctx context.Context, operation string, timeout time.Duration) {
	o.Log.WarnContext(ctx, "a handler is still running long after its timeout: it does not heed its context", "operation", operation, "timeout", timeout)
	if o.metrics != nil {
		o.metrics.overdue.Add(context.Background(), 1, metric.WithAttributes(attribute.String("gulo.operation", operation)))
	}
}

// Delivery counts the end of a queued message's delivery.
func (o *Observer) Delivery(ctx context.Context, queue, operation, outcome string) {
	if o.metrics != nil {
		o.metrics.deliveries.Add(ctx, 1, metric.WithAttributes(attribute.String("gulo.queue", queue),
			attribute.String("gulo.operation", operation), attribute.String("gulo.outcome", outcome)))
	}
}

// Sweep records one whole sweep of the claims or the envelopes.
func (o *Observer) Sweep(ctx context.Context, part string, deleted int, start time.Time) {
	if o.metrics != nil {
		labels := metric.WithAttributes(attribute.String("gulo.part", part))
		o.metrics.swept.Add(ctx, int64(deleted), labels)
		o.metrics.sweepDuration.Record(ctx, time.Since(start).Seconds(), labels)
	}
}

// QueueLevel is a queue's depth by state, and the age of its oldest ready message.
type QueueLevel struct {
	Queue     string
	Depth     map[string]int
	OldestAge time.Duration
}

// WatchQueues calls read whenever metrics are collected, until stop is called.
func (o *Observer) WatchQueues(read func(context.Context) []QueueLevel) (stop func()) {
	if o.metrics == nil {
		return func() {}
	}
	in := o.metrics
	registration, err := in.meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		for _, level := range read(ctx) {
			queue := attribute.String("gulo.queue", level.Queue)
			observer.ObserveFloat64(in.queueAge, level.OldestAge.Seconds(), metric.WithAttributes(queue))
			for state, depth := range level.Depth {
				observer.ObserveInt64(in.queueDepth, int64(depth), metric.WithAttributes(queue, attribute.String("gulo.state", state)))
			}
		}
		return nil
	}, in.queueDepth, in.queueAge)
	if err != nil {
		o.Log.Warn("queue metrics could not be registered", "error", err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}
