package observe

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// WatchStuckSagas calls count whenever metrics are collected, until stop is called.
func (o *Observer) WatchStuckSagas(count func(context.Context) map[string]int) (stop func()) {
	if o.metrics == nil {
		return func() {}
	}
	var registration metric.Registration
	stuck, err := o.metrics.meter.Int64ObservableGauge("gulo.saga.stuck", metric.WithUnit("{instance}"),
		metric.WithDescription("Instances of a saga that wait for an operator."))
	if err == nil {
		registration, err = o.metrics.meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
			for saga, instances := range count(ctx) {
				observer.ObserveInt64(stuck, int64(instances), metric.WithAttributes(attribute.String("gulo.saga", saga)))
			}
			return nil
		}, stuck)
	}
	if err != nil {
		o.Log.Warn("saga metrics could not be registered", "error", err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}

// SagaStep marks the context's span as an instance's step, and links it to the
// step before. It returns the span's traceparent and trace ID, or nothing if there is no tracing.
func (o *Observer) SagaStep(ctx context.Context, saga, id, previousTraceParent string) (traceParent, traceID string) {
	span := trace.SpanFromContext(ctx)
	if !o.Tracing() || !span.SpanContext().IsValid() {
		return "", ""
	}
	span.SetAttributes(attribute.String("gulo.saga", saga), attribute.String("gulo.saga.id", id))
	if previous := trace.SpanContextFromContext(Extract(context.Background(), previousTraceParent, "")); previous.IsValid() {
		span.AddLink(trace.Link{SpanContext: previous})
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier["traceparent"], span.SpanContext().TraceID().String()
}
