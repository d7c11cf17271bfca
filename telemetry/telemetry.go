// Package telemetry says where Gulo sends its logs, traces and metrics.
package telemetry

import (
	"log/slog"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Options names the user's providers. Gulo never logs a body, and never uses a
// key or a caller as a metric's label.
type Options struct {
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// TracerProvider receives spans. Without one Gulo makes none, but still
	// passes trace context on. Give otel.GetTracerProvider() for the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider receives metrics. Without one Gulo records none.
	MeterProvider metric.MeterProvider
}
