package bus_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func TestEveryLineAboutAMessageCarriesItsIDsOnce(t *testing.T) {
	t.Parallel()
	log, traceID, ids := &testbus.Log{}, strings.Repeat("ab", 16), make(chan string, 2)
	b := start(t, testbus.New(t, bus.Options{Telemetry: log.Telemetry()}), handlers.Command(func(ctx context.Context, c charge) error {
		envelope, _ := message.EnvelopeFrom(ctx)
		ids <- envelope.ID
		handlers.Logger(ctx).InfoContext(ctx, "charging")
		if handlers.Attempt(ctx) == 1 {
			panic("broken")
		}
		return handlers.Permanent(errors.New("declined"))
	}, handlers.Dedup(dedup.Deduplicated(dedup.KeyFrom(func(c charge) string { return c.Card }))), handlers.Retry(handlers.RetryRule{Attempts: 2, Delay: 1})))
	traced := observe.Extract(t.Context(), "00-"+traceID+"-00f067aa0ba902b7-01", "")
	require.NoError(t, b.Send(traced, charge{"card-7"}, bus.Correlation("req-1")))

	testbus.Eventually(t, "it dies", func() bool { return len(log.With("became a dead letter")) == 1 })
	want := "message_id=" + receive(t, ids) + " key=card-7 correlation_id=req-1 trace_id=" + traceID
	for _, what := range []string{"msg=charging", "a handler panicked", "will be tried again", "became a dead letter"} {
		require.NotEmpty(t, log.With(what), what)
		for _, line := range log.With(what) {
			assert.Contains(t, line, want)
			assert.Equal(t, 1, strings.Count(line, " message_id="), line)
		}
	}
}
