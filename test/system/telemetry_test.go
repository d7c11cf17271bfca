package system

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/metadata"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

func TestOneTraceRunsFromTheCallThroughNATSToTheNextHandler(t *testing.T) {
	spans := tracetest.NewInMemoryExporter()
	options := bus.Options{Telemetry: telemetry.Options{TracerProvider: trace.NewTracerProvider(trace.WithSyncer(spans))}}
	broker := gulonats.Options{URL: startNATS(t), Streams: []jetstream.StreamConfig{{Name: "PAID"}}}

	next := testbus.New(t, options)
	next.Register(handlers.Event("receipt", func(context.Context, paid) error { return nil }))
	gulonats.New(next, broker, gulonats.Listen("PAID", "receipts"))
	require.NoError(t, next.Start(t.Context()))

	b := testbus.New(t, options)
	b.Register(handlers.Request(func(ctx context.Context, p pay) (string, error) { return "", b.Publish(ctx, paid(p)) }, handlers.Dedup(dedup.Deduplicated())))
	gulonats.New(b, broker, gulonats.Route[paid]("PAID"))
	c := serve(t, b, func(web *gulohttp.Server, rpc *gulogrpc.Server) {
		web.Register(gulohttp.Post[pay, string]("/payments"))
		rpc.Register(gulogrpc.CodeFirst(payRPC))
	})

	for i, entry := range []string{"POST /payments", "shop.Payments/Pay"} {
		spans.Reset()
		traceID := strings.Repeat(fmt.Sprint(i+1), 32)
		parent := "00-" + traceID + "-1111111111111111-01"
		if i == 0 {
			c.post("/payments", "k0", "application/json", `{"amount":1}`, "Traceparent", parent)
		} else {
			_, err := payRPC.Call(metadata.AppendToOutgoingContext(t.Context(), "traceparent", parent), c.conn, pay{}, gulogrpc.Key("k1"))
			require.NoError(t, err)
		}
		byName := map[string]tracetest.SpanStub{}
		chain := []string{
			entry, "handle payments.pay", "send payments.paid", "process payments.paid", "publish PAID",
			"consume PAID", "process payments.paid", "handle payments.paid/receipt",
		}
		testbus.Eventually(t, "every span has ended", func() bool { return len(spans.GetSpans()) == len(chain)+1 })
		names := map[string]tracetest.SpanStub{}
		for _, span := range spans.GetSpans() {
			assert.Equal(t, traceID, span.SpanContext.TraceID().String(), span.Name)
			byName[span.Name], names[span.SpanContext.SpanID().String()] = span, span
		}
		span := byName[chain[len(chain)-1]]
		for _, want := range slices.Backward(chain) {
			assert.Equal(t, want, span.Name)
			span = names[span.Parent.SpanID().String()]
		}
		assert.Contains(t, byName["claim payments.pay"].Attributes, attribute.String("gulo.outcome", "CLAIMED"))
		assert.Contains(t, byName["publish PAID"].Attributes, attribute.String("messaging.system", "nats"))
	}
}

// series lists each exported time series as its metric's name and its labels.
func series(t *testing.T, reader metric.Reader) (all []string) {
	var exported metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &exported))
	for _, scope := range exported.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(labels attribute.Set, value any) {
				all = append(all, fmt.Sprintf("%s{%s} %v", m.Name, labels.Encoded(attribute.DefaultEncoder()), value))
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				each(data.DataPoints, add)
			case metricdata.Gauge[int64]:
				each(data.DataPoints, add)
			case metricdata.Gauge[float64]:
				each(data.DataPoints, add)
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, point.Count)
				}
			case metricdata.Histogram[int64]:
				for _, point := range data.DataPoints {
					add(point.Attributes, point.Count)
				}
			}
		}
	}
	return all
}

func each[N int64 | float64](points []metricdata.DataPoint[N], add func(attribute.Set, any)) {
	for _, point := range points {
		add(point.Attributes, point.Value)
	}
}

func TestMetricsCountOutcomesAndHoldNoUsersDataAndTheLogOnlyKeys(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	reader := metric.NewManualReader()
	b := testbus.New(t, bus.Options{
		Telemetry: telemetry.Options{
			MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)),
			Logger:        slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		},
		Durability: durability.Options{SweepInterval: 20 * time.Millisecond},
		Retry:      []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}},
	})
	b.Register(
		handlers.Request(func(context.Context, pay) (string, error) { return "", nil }, handlers.Dedup(dedup.Deduplicated())),
		handlers.Event("failing", func(context.Context, paid) error { return errors.New("broken") }, handlers.Dedup(dedup.Idempotent())),
	)
	c := serve(t, b, func(web *gulohttp.Server, _ *gulogrpc.Server) {
		web.Register(gulohttp.Post[pay, string]("/brief", gulohttp.Dedup(dedup.Idempotent(dedup.Window(time.Millisecond)))), gulohttp.Post[pay, string]("/payments"))
	})
	assert.Equal(t, http.StatusOK, c.post("/brief", "private-key", "application/json", `{"amount":1,"card":"private"}`).status)
	c.post("/payments", "private-key", "application/json", `{"amount":1,"card":"private"}`)
	c.post("/payments", "", "application/json", `{"amount":1}`)
	ctx := message.WithCaller(t.Context(), message.Caller{ID: "private-caller"})
	require.NoError(t, b.Publish(ctx, paid{Card: "private"}, bus.Key("private-key")))
	require.NoError(t, b.Send(ctx, pay{}, bus.Delay(time.Hour)))

	var exported string
	for _, want := range []string{
		"gulo.claims{gulo.operation=payments.pay,gulo.outcome=CLAIMED} 1",
		"gulo.claims{gulo.operation=payments.pay,gulo.outcome=DUPLICATE} 1",
		"gulo.claims{gulo.operation=payments.pay,gulo.outcome=KEY_MISSING} 1",
		"gulo.deliveries{gulo.operation=payments.paid/failing,gulo.outcome=RETRIED,gulo.queue=default} 1",
		"gulo.deliveries{gulo.operation=payments.paid/failing,gulo.outcome=DEAD,gulo.queue=default} 1",
		"gulo.queue.depth{gulo.queue=default,gulo.state=scheduled} 1",
		"gulo.queue.depth{gulo.queue=default,gulo.state=dead} 1",
		"gulo.queue.oldest_age{gulo.queue=default}",
		"gulo.sweep.deleted{gulo.part=claims} 1",
		"gulo.handler.duration{gulo.operation=payments.pay,",
		"gulo.store.duration{gulo.action=claims,",
		"gulo.store.batch.size{gulo.action=enqueue,",
	} {
		testbus.Eventually(t, want, func() bool {
			exported = strings.Join(series(t, reader), "\n")
			return strings.Contains(exported, want)
		})
	}
	logged, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Contains(t, string(logged), "dead letter")
	assert.NotContains(t, string(logged), "level=ERROR", "refusals are no errors")
	assert.Contains(t, string(logged), " key=private-key ")
	assert.NotContains(t, exported+strings.ReplaceAll(string(logged), " key=private-key", ""), "private")
}
