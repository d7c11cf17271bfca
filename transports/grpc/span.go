package gulogrpc

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/message"
)

// startSpan takes the caller's baggage. It continues the caller's trace, unless the user's own instrumentation has done so.
func (m *method) startSpan(ctx context.Context) (context.Context, observe.Span) {
	ctx = observe.ExtractBaggage(ctx, strings.Join(metadata.ValueFromIncomingContext(ctx, "baggage"), ","))
	kind := trace.SpanKindInternal
	if !trace.SpanContextFromContext(ctx).IsValid() {
		kind = trace.SpanKindServer
		if parent := metadata.ValueFromIncomingContext(ctx, "traceparent"); len(parent) == 1 {
			ctx = observe.Extract(ctx, parent[0], strings.Join(metadata.ValueFromIncomingContext(ctx, "tracestate"), ","))
		}
	}
	if !m.observer.Tracing() {
		return ctx, observe.Span{}
	}
	name := m.name[1:]
	return m.observer.Start(ctx, name, kind, attribute.String("rpc.system.name", "grpc"), attribute.String("rpc.method", name))
}

// endSpan marks the span as failed only for the codes that OpenTelemetry counts as a server's faults.
func endSpan(span observe.Span, err, answer error) {
	code, name := status.Code(answer), "OK"
	if answer != nil {
		name = message.Code(code).String()
	}
	span.Set("rpc.response.status_code", name)
	switch code {
	case codes.Unknown, codes.DeadlineExceeded, codes.Unimplemented, codes.Internal, codes.Unavailable, codes.DataLoss:
		span.End(err)
	default:
		span.End(nil)
	}
}

// requestOf spells the header as metadata does, which spares a search through all of it.
func requestOf(ctx context.Context) ambient.Subject {
	return forward.WithID(metadata.ValueFromIncomingContext(ctx, "x-request-id"))
}
