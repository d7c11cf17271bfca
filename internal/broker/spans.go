package broker

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Operation is a kind of span under OpenTelemetry's messaging conventions.
type Operation struct {
	name, class string
	kind        trace.SpanKind
}

// The operations of a transport. A [Listener] starts its own spans.
var (
	Publishing = Operation{"publish", "send", trace.SpanKindProducer}
	Requesting = Operation{"request", "send", trace.SpanKindClient}
	Serving    = Operation{"serve", "process", trace.SpanKindServer}
	consuming  = Operation{"consume", "process", trace.SpanKindConsumer}
)

// StartSpan makes a new span the parent of whatever the envelope leads to. The
// span is named for endpoint, which unlike destination is never of a sender's choosing.
func (h *Host) StartSpan(ctx context.Context, op Operation, endpoint, destination string, envelope *message.Envelope) (context.Context, observe.Span) {
	if !h.observer.Tracing() {
		return ctx, observe.Span{}
	}
	attributes := slices.DeleteFunc([]attribute.KeyValue{
		attribute.String("messaging.system", h.system),
		attribute.String("messaging.operation.name", op.name),
		attribute.String("messaging.operation.type", op.class),
		attribute.String("messaging.destination.name", text.Storable(destination, text.MaxName)),
		attribute.String("messaging.message.id", envelope.ID),
		attribute.String("messaging.message.conversation_id", text.Storable(envelope.CorrelationID, text.MaxName)),
	}, func(a attribute.KeyValue) bool { return a.Value.AsString() == "" })
	attributes = append(attributes, attribute.Int("messaging.message.body.size", len(envelope.Body)))
	ctx, span := h.observer.Start(ctx, op.name+" "+endpoint, op.kind, attributes...)
	observe.Inject(ctx, envelope)
	return ctx, span
}
