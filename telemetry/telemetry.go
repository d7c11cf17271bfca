// Package telemetry says where Gulo sends its logs, traces and metrics.
package telemetry

import (
	"log/slog"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Options connects Gulo to a program's logger and OpenTelemetry providers. Set it
// once, as bus.Options.Telemetry, and the bus's transports use it too. The zero
// value logs to slog.Default(), and makes no spans or metrics.
//
// Gulo never logs a body, and never uses a key or a caller as a metric's label.
type Options struct {
	// Logger receives start-up warnings, and the causes of errors that callers are
	// not shown. The default is slog.Default(). For silence, use slog.DiscardHandler.
	Logger *slog.Logger
	// TracerProvider receives spans. Without one Gulo makes none, but still
	// passes trace context on. Give otel.GetTracerProvider() for the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider receives metrics. Without one Gulo records none.
	MeterProvider metric.MeterProvider
}
