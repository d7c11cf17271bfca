// Package observe defines Gulo's spans and metrics. With no provider, none of
// its methods allocates.
package observe

import (
	"cmp"
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
)

const scope = "github.com/gulobus/gulo"

// Observer is one bus's or engine's way to the user's providers.
type Observer struct {
	// Log adds to each line the message that its context is about.
	Log      *slog.Logger
	usersLog slog.Handler
	tracer   trace.Tracer
	metrics  *instruments
}

// New returns an Observer on the providers in options.
func New(options telemetry.Options) *Observer {
	o := &Observer{usersLog: cmp.Or(options.Logger, slog.Default()).Handler()}
	o.Log = slog.New(subjectHandler{o.usersLog})
	if options.TracerProvider != nil {
		o.tracer = options.TracerProvider.Tracer(scope)
	}
	if options.MeterProvider != nil {
		var err error
		if o.metrics, err = newInstruments(options.MeterProvider.Meter(scope)); err != nil {
			o.Log.Warn("some metrics could not be registered", "error", err)
		}
	}
	return o
}

// Tracing reports whether spans are made. Hot paths ask before they build a span's name and attributes.
func (o *Observer) Tracing() bool { return o.tracer != nil }

// Span is a span that may be absent. The zero Span does nothing.
type Span struct{ span trace.Span }

// Start begins a span, if there is a provider.
func (o *Observer) Start(ctx context.Context, name string, kind trace.SpanKind, attributes ...attribute.KeyValue) (context.Context, Span) {
	if o.tracer == nil {
		return ctx, Span{}
	}
	ctx, span := o.tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
	return ctx, Span{span}
}

// Set adds an attribute.
func (s Span) Set(key, value string) {
	if s.span != nil {
		s.span.SetAttributes(attribute.String(key, value))
	}
}

// SetInt adds an attribute.
func (s Span) SetInt(key string, value int) {
	if s.span != nil {
		s.span.SetAttributes(attribute.Int(key, value))
	}
}

// End ends the span. An error is recorded by its reason alone, since its text may quote a body.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil {
		s.Set("error.type", Reason(err))
		s.span.SetStatus(codes.Error, Reason(err))
	}
	s.span.End()
}

// Reason returns err's reason, or else the name of its code.
func Reason(err error) string {
	public := message.Public(err)
	return cmp.Or(public.Reason, public.Code.String())
}
