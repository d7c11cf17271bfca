package gulohttp

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// startSpan continues the caller's trace, unless the user's own instrumentation has done so.
func (f *typedRoute) startSpan(r *http.Request) (context.Context, observe.Span) {
	ctx, observer := edge.Trace(r), f.server.port.Observer()
	if !observer.Tracing() {
		return ctx, observe.Span{}
	}
	kind := trace.SpanKindServer
	if trace.SpanContextFromContext(r.Context()).IsValid() {
		kind = trace.SpanKindInternal
	}
	return observer.Start(ctx, f.name, kind, attribute.String("http.request.method", f.method), attribute.String("http.route", f.path))
}

// endSpan marks the span as failed only for a 5xx, which OpenTelemetry counts as a server's fault.
func endSpan(span observe.Span, x *exchange) {
	status := x.response.Status
	if x.err != nil {
		status = edge.StatusOf(message.Public(x.err))
	}
	if span.SetInt("http.response.status_code", status); status >= http.StatusInternalServerError {
		span.End(x.err)
	} else {
		span.End(nil)
	}
}
