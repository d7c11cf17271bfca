package broker

import (
	"context"
	"slices"
	"time"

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

// The operations of a transport. A [Listener] and a [Publication] start their own spans.
var (
	publishing = Operation{"publish", "send", trace.SpanKindProducer}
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

// Publication is the span and the measurement of one try to hand a message to the broker.
type Publication struct {
	Span     observe.Span
	host     *Host
	endpoint string
	start    time.Time
}

// StartPublication makes its span the parent of whatever the envelope leads to.
func (h *Host) StartPublication(ctx context.Context, endpoint string, envelope *message.Envelope) (context.Context, Publication) {
	ctx, span := h.StartSpan(ctx, publishing, endpoint, endpoint, envelope)
	return ctx, Publication{span, h, endpoint, h.observer.Now()}
}

// End records how the try ended.
func (p Publication) End(ctx context.Context, err error) {
	p.host.observer.Sent(ctx, p.host.traffic(publishing, p.endpoint, ""), p.start, err)
	p.Span.End(err)
}

func (h *Host) traffic(op Operation, endpoint, group string) observe.Traffic {
	return observe.Traffic{System: h.system, Operation: op.name, Type: op.class, Destination: endpoint, Group: group}
}
