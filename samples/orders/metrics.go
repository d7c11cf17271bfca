package main

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/fx"

	"github.com/gulobus/gulo/bus"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

// metricsModule serves the bus's OpenTelemetry metrics to Prometheus.
func metricsModule() fx.Option {
	registry := prometheus.NewRegistry()
	return fx.Options(
		fx.Decorate(func(options bus.Options) (bus.Options, error) {
			reader, err := exporter.New(exporter.WithRegisterer(registry))
			if err == nil {
				options.Telemetry.MeterProvider = metric.NewMeterProvider(metric.WithReader(reader))
			}
			return options, err
		}),
		gulohttp.Endpoints(gulohttp.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))),
	)
}
