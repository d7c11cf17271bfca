package observe

import (
	"context"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/message"
)

// Inject puts the context's trace and baggage, if any, in the envelope.
func Inject(ctx context.Context, envelope *message.Envelope) {
	if trace.SpanContextFromContext(ctx).IsValid() {
		carrier := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carrier)
		envelope.TraceParent, envelope.TraceState = carrier["traceparent"], carrier["tracestate"]
	}
	if members := baggage.FromContext(ctx); members.Len() > 0 {
		envelope.Baggage = members.String()
	}
}

// Resume undoes Inject: it returns ctx in the envelope's trace, with its baggage.
func Resume(ctx context.Context, envelope *message.Envelope) context.Context {
	return ExtractBaggage(Extract(ctx, envelope.TraceParent, envelope.TraceState), envelope.Baggage)
}

// Extract continues the trace that W3C traceparent and tracestate values name, if any.
func Extract(ctx context.Context, traceParent, traceState string) context.Context {
	if traceParent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": traceParent, "tracestate": traceState})
}

// ExtractBaggage adds the value of a W3C baggage header to ctx, unless middleware has put baggage there already.
func ExtractBaggage(ctx context.Context, header string) context.Context {
	if header == "" || baggage.FromContext(ctx).Len() > 0 {
		return ctx
	}
	return propagation.Baggage{}.Extract(ctx, propagation.MapCarrier{"baggage": header})
}
