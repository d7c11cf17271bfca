package observe

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Messaging returns a span's attributes under OpenTelemetry's messaging conventions.
func Messaging(operation, destination string, envelope message.Envelope) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.system", "gulo"),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.destination.name", destination),
		attribute.String("messaging.message.id", text.Storable(envelope.ID, text.MaxName)),
		attribute.String("messaging.message.conversation_id", text.Storable(envelope.CorrelationID, text.MaxName)),
	}
}

// Traffic names an operation on a broker, in the terms of OpenTelemetry's messaging conventions. Group may be empty.
type Traffic struct{ System, Operation, Type, Destination, Group string }

func (t Traffic) labels(err error) metric.MeasurementOption {
	labels := []attribute.KeyValue{
		attribute.String("messaging.system", t.System),
		attribute.String("messaging.operation.name", t.Operation),
		attribute.String("messaging.operation.type", t.Type),
		attribute.String("messaging.destination.name", t.Destination),
	}
	if t.Group != "" {
		labels = append(labels, attribute.String("messaging.consumer.group.name", t.Group))
	}
	if err != nil {
		labels = append(labels, attribute.String("error.type", Reason(err)))
	}
	return metric.WithAttributes(labels...)
}

// Sent records one try to hand a message to a broker.
func (o *Observer) Sent(ctx context.Context, traffic Traffic, start time.Time, err error) {
	if o.metrics != nil {
		labels := traffic.labels(err)
		o.metrics.sent.Add(ctx, 1, labels)
		o.metrics.sendDuration.Record(ctx, time.Since(start).Seconds(), labels)
	}
}

// Consumed records that messages from a broker have been stored.
func (o *Observer) Consumed(ctx context.Context, traffic Traffic, messages int, start time.Time) {
	if o.metrics != nil {
		labels := traffic.labels(nil)
		o.metrics.consumed.Add(ctx, int64(messages), labels)
		o.metrics.consumeDuration.Record(ctx, time.Since(start).Seconds(), labels)
	}
}
