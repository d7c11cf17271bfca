package gulohttp

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/observe"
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
	return observer.Start(ctx, f.name, kind, f.spanAttributes(r)...)
}

// spanAttributes follows OpenTelemetry's conventions for a server. It leaves out the query, which may hold secrets.
func (f *typedRoute) spanAttributes(r *http.Request) []attribute.KeyValue {
	scheme, version := "http", strconv.Itoa(r.ProtoMajor)
	if r.TLS != nil {
		scheme = "https"
	}
	if r.ProtoMajor < 2 {
		version += "." + strconv.Itoa(r.ProtoMinor)
	}
	host := url.URL{Host: r.Host}
	attributes := []attribute.KeyValue{
		attribute.String("http.request.method", r.Method), attribute.String("http.route", f.path),
		attribute.String("url.path", r.URL.EscapedPath()), attribute.String("url.scheme", scheme),
		attribute.String("server.address", host.Hostname()), attribute.String("network.protocol.version", version),
	}
	port, err := strconv.Atoi(host.Port())
	if err == nil {
		attributes = append(attributes, attribute.Int("server.port", port))
	}
	return attributes
}

// endSpan marks the span as failed only for a 5xx, which OpenTelemetry counts as a server's fault.
func (f *typedRoute) endSpan(span observe.Span, x *exchange) {
	status := x.response.Status
	if x.err != nil {
		status = f.answers.Status(x.err, x.ran)
	}
	span.SetInt("http.response.status_code", status)
	if status >= http.StatusInternalServerError {
		span.End(x.err)
	} else {
		span.End(nil)
	}
}
