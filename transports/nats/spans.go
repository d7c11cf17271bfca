package gulonats

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// operation is a kind of span under OpenTelemetry's messaging conventions.
type operation struct {
	name, class string
	kind        trace.SpanKind
}

var (
	publishing = operation{"publish", "send", trace.SpanKindProducer}
	consuming  = operation{"consume", "process", trace.SpanKindConsumer}
	requesting = operation{"request", "send", trace.SpanKindClient}
	serving    = operation{"serve", "process", trace.SpanKindServer}
)

// startSpan makes the new span the parent of whatever the envelope leads to.
// The span is named for destination, which unlike subject is never of a sender's choosing.
func (t *Transport) startSpan(ctx context.Context, op operation, destination, subject string, envelope *message.Envelope) (context.Context, observe.Span) {
	if !t.observer.Tracing() {
		return ctx, observe.Span{}
	}
	attributes := slices.DeleteFunc([]attribute.KeyValue{
		attribute.String("messaging.system", "nats"),
		attribute.String("messaging.operation.name", op.name),
		attribute.String("messaging.operation.type", op.class),
		attribute.String("messaging.destination.name", text.Storable(subject, text.MaxName)),
		attribute.String("messaging.message.id", envelope.ID),
		attribute.String("messaging.message.conversation_id", text.Storable(envelope.CorrelationID, text.MaxName)),
	}, func(a attribute.KeyValue) bool { return a.Value.AsString() == "" })
	attributes = append(attributes, attribute.Int("messaging.message.body.size", len(envelope.Body)))
	ctx, span := t.observer.Start(ctx, op.name+" "+destination, op.kind, attributes...)
	observe.Inject(ctx, envelope)
	return ctx, span
}
