package saga_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/saga"
	"github.com/gulobus/gulo/telemetry"
)

func TestEachStepsSpanLinksToTheOneBefore(t *testing.T) {
	t.Parallel()
	w, spans := newWorld(t, testbus.SQLite(t)), tracetest.NewSpanRecorder()
	w.startWith(bus.Options{Telemetry: telemetry.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}}, w.handlers(w.steps()...))
	w.publish(begun{"a", "1"}, changed{"a", "2"})

	byName := map[string]sdktrace.ReadOnlySpan{}
	for _, span := range spans.Ended() {
		byName[span.Name()] = span
	}
	first, second := byName["handle trip.begun/trip"], byName["handle trip.changed/trip"]
	require.Len(t, second.Links(), 1)
	assert.Equal(t, first.SpanContext().SpanID(), second.Links()[0].SpanContext.SpanID())
	assert.Contains(t, second.Attributes(), attribute.String("gulo.saga.id", "a"))
	assert.Equal(t, second.SpanContext().TraceID().String(), w.detail("a").History[1].TraceID)
}

func TestAStuckInstanceIsLoggedAndCounted(t *testing.T) {
	t.Parallel()
	w, log, reader := newWorld(t, testbus.SQLite(t)), &testbus.Log{}, sdkmetric.NewManualReader()
	observed := log.Telemetry()
	observed.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	w.on("book", w.booking("1"))
	w.fail("1", handlers.Permanent(errNo))
	w.startWith(bus.Options{Telemetry: observed}, w.handlers(w.steps()...))
	w.publish(begun{"a", "book"}, begun{"b", "0"})

	require.Len(t, log.With("is stuck"), 1)
	assert.Contains(t, log.With("is stuck")[0], "saga=trip id=a")
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	var stuck int64
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "gulo.saga.stuck" {
			stuck = m.Data.(metricdata.Gauge[int64]).DataPoints[0].Value
		}
	}
	assert.EqualValues(t, 1, stuck)
}

func TestProvideAddsASagaToAnApplication(t *testing.T) {
	t.Parallel()
	var b *bus.Bus
	var trips *saga.Saga[trip]
	app := fxtest.New(t, fx.NopLogger, bus.Module(bus.Options{Store: testbus.SQLite(t)}), fx.Populate(&b, &trips),
		saga.Provide(func(*bus.Bus) *saga.Saga[trip] {
			return saga.New[trip]("trip", saga.Start(tripOf[begun], func(_ context.Context, s *instance, _ begun) error {
				s.Finish()
				return nil
			}, saga.AsCommand()))
		}))
	defer app.RequireStart().RequireStop()
	require.NoError(t, b.Execute(t.Context(), begun{Trip: "a"}))
	assert.Equal(t, saga.Finished, must(trips.Load(t.Context(), b, "a"))(t).Status)
}
