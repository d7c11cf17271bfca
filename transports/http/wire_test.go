package gulohttp_test

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/telemetry"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

func TestSilenceAfterAHangUpFreesTheKeyAndIsLoggedOnce(t *testing.T) {
	for _, writesStatus := range []bool{false, true} {
		var log testbus.Log
		entered := make(chan struct{})
		route := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if r.Header.Get("Retry") == "" {
				entered <- struct{}{}
				<-r.Context().Done()
			}
			if writesStatus {
				w.WriteHeader(http.StatusOK)
			}
		})
		c := serve(t, testbus.New(t, bus.Options{Telemetry: log.Telemetry()}),
			gulohttp.Handle("POST /notes", route, gulohttp.Dedup(dedup.Idempotent(dedup.Wait(testbus.Patience)))))
		c.hangUp(entered)
		if writesStatus {
			assert.True(t, c.step("wait", "Retry", "yes").replayed)
			assert.Empty(t, log.With("hung up"))
			continue
		}
		c.hangUp(entered)
		retry := c.step("wait", "Retry", "yes")
		assert.Equal(t, []any{200, false}, []any{retry.status, retry.replayed})
		require.Len(t, log.With("hung up"), 1)
		assert.Regexp(t, "WARN.*write a status.*seal.*dedup.Detach.*POST /notes", log.With("hung up")[0])
	}
}

func TestAReplayIsInAnEncodingThatItsClientAccepts(t *testing.T) {
	text := strings.Repeat("a reply that is larger than the limit until it is compressed ", 50_000)
	c, runs := counted(t, dedup.Idempotent(), httpdedup.Options{}, func(w http.ResponseWriter, r *http.Request) {
		coding := r.Header.Get("Accept-Encoding")
		w.Header().Set("Content-Encoding", coding)
		packed := map[string]io.WriteCloser{"gzip": gzip.NewWriter(w), "deflate": zlib.NewWriter(w), "br": gzip.NewWriter(w)}[coding]
		_, _ = io.WriteString(packed, text)
		_ = packed.Close()
	})
	for _, coding := range []string{"gzip", "deflate"} {
		first := c.do("POST /"+coding, "", "Accept-Encoding", coding)
		for _, accepted := range []string{coding, "*", "br, " + strings.ToUpper(coding) + ";q=0.5"} {
			again := c.do("POST /"+coding, "", "Accept-Encoding", accepted)
			assert.True(t, again.body == first.body && again.header.Get("Content-Encoding") == coding, "%s for %q", coding, accepted)
		}
		for _, accepted := range []string{"", "identity", "br", coding + "; q=0, *"} {
			again := c.do("POST /"+coding, "", "Accept-Encoding", accepted)
			assert.True(t, again.replayed && again.body == text && again.header.Get("Content-Encoding") == "", "%s for %q", coding, accepted)
		}
	}
	c.do("POST /br", "", "Accept-Encoding", "br")
	assert.ErrorIs(t, c.do("POST /br", "").problem, dedup.ErrReplyUnavailable)
	assert.True(t, c.do("POST /br", "", "Accept-Encoding", "br").replayed)
	assert.EqualValues(t, 3, runs.Load())
}

func TestAReplyPastItsBudgetIsSentOnceAndKeepsItsKey(t *testing.T) {
	eachPlacement(t, func(t *testing.T, place func(*testing.T, *bus.Bus, *testbus.Script, dedup.Policy) client) {
		script, longName := testbus.NewScript(), strings.Repeat("é", 100) // 200 bytes
		c := place(t, testbus.New(t, bus.Options{Durability: durability.Options{MaxReplyBytes: 150}}), script, dedup.Idempotent())
		assert.Contains(t, c.step("ok", "Caller", longName).body, longName)
		assert.ErrorIs(t, c.step("ok", "Caller", longName).problem, dedup.ErrReplyUnavailable)
		c.step("ok")
		assert.True(t, c.step("ok").replayed)
		assert.EqualValues(t, 2, script.Runs.Load())
	})
}

func TestBaggageReachesTheHandlerThroughAQueueToo(t *testing.T) {
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		b, seen := testbus.New(t, bus.Options{Store: store}), make(chan string, 1)
		look := func(ctx context.Context, _ note) error {
			seen <- baggage.FromContext(ctx).Member("plan").Value() + baggage.FromContext(ctx).Member("city").Value()
			return nil
		}
		b.Register(handlers.Command(look))
		c := serve(t, b, gulohttp.Post[note, struct{}]("/now"), gulohttp.Enqueue[note]("/later"), gulohttp.Handle("POST /plain",
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = look(r.Context(), note{}) }), gulohttp.Dedup(dedup.Deduplicated())))
		for _, path := range []string{"/now", "/later", "/plain"} {
			c.do("POST "+path, `{"step":"ok"}`, "Baggage", "plan=gold", "Baggage", "city=%20K%C3%B6ln")
			assert.Equal(t, "gold Köln", testbus.Receive(t, seen), path)
			assert.Less(t, c.do("POST "+path, `{"step":"ok"}`, "Baggage", "=;;", keyHeader, "other").status, 300, "malformed baggage is ignored")
			assert.Empty(t, testbus.Receive(t, seen), path)
		}
	})
}

func TestARequestsIDBecomesItsCorrelationIDAndIsLoggedWithItsFailure(t *testing.T) {
	log, seen := &testbus.Log{}, make(chan message.Envelope, 1)
	b := testbus.New(t, bus.Options{Telemetry: log.Telemetry()})
	b.Register(handlers.Command(func(ctx context.Context, _ note) error {
		envelope, _ := message.EnvelopeFrom(ctx)
		seen <- envelope
		return handlers.Permanent(errors.New("broken"))
	}))
	c := serve(t, b, gulohttp.Post[note, struct{}]("/now", gulohttp.Dedup(dedup.Deduplicated())), gulohttp.Enqueue[note]("/later"))

	c.do("POST /now", `{"step":"ok"}`, "X-Request-Id", "req-1", keyHeader, "k-1")
	assert.Len(t, log.With("message_id="+testbus.Receive(t, seen).ID+" key=k-1 correlation_id=req-1"), 1)
	c.do("POST /later", `{"step":"ok"}`, "X-Request-Id", "req-2")
	assert.Equal(t, "req-2", testbus.Receive(t, seen).CorrelationID)
	c.do("POST /later", `{"step":"ok"}`, "X-Request-Id", strings.Repeat("x", 300))
	assert.Len(t, testbus.Receive(t, seen).CorrelationID, 36, "a UUID takes the place of an id that is too long")
}

type lookUp struct {
	ID string `path:"id"`
}

func (lookUp) MessageName() string { return "test.look_up" }

func TestAServerSpanFollowsTheConventions(t *testing.T) {
	spans, traceID := tracetest.NewSpanRecorder(), strings.Repeat("ab", 16)
	b := testbus.New(t, bus.Options{Telemetry: telemetry.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}})
	b.Register(handlers.Command(func(context.Context, lookUp) error { return nil }))
	c := serve(t, b, gulohttp.Delete[lookUp, struct{}]("/notes/{id}"))
	c.do("DELETE /notes/a%20b?token=secret", "", "Traceparent", "00-"+traceID+"-00f067aa0ba902b7-01")

	attributes := map[string]string{}
	testbus.Eventually(t, "the span ends", func() bool {
		for _, span := range spans.Ended() {
			if span.SpanKind() == trace.SpanKindServer {
				attributes["name"], attributes["trace"] = span.Name(), span.SpanContext().TraceID().String()
				for _, attribute := range span.Attributes() {
					attributes[string(attribute.Key)] = attribute.Value.String()
				}
			}
		}
		return len(attributes) > 0
	})
	assert.Equal(t, map[string]string{
		"name": "DELETE /notes/{id}", "trace": traceID,
		"http.request.method": "DELETE", "http.route": "/notes/{id}", "http.response.status_code": strconv.Itoa(http.StatusNoContent),
		"url.path": "/notes/a%20b", "url.scheme": "http", "network.protocol.version": "1.1",
		"server.address": "127.0.0.1", "server.port": strings.TrimPrefix(c.url, "http://127.0.0.1:"),
	}, attributes)
}
