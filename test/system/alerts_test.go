package system

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/telemetry"
)

// scrape returns the series that a service exports on a good day or on a bad one, as promtool's input for two hours.
func scrape(t *testing.T, bad bool) string {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	require.NoError(t, err)
	o, ctx := observe.New(telemetry.Options{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)), Logger: slog.New(slog.DiscardHandler)}), t.Context()
	troubles := 0
	o.Store(ctx, "fetch", 1, time.Now(), nil)
	o.Claim(ctx, "pay", "CLAIMED")
	if bad {
		troubles = 1
		o.Store(ctx, "fetch", 1, time.Now(), errors.New("away"))
		o.Claim(ctx, "pay", "OUTCOME_UNKNOWN")
		o.Overdue(ctx, "pay", time.Second)
	}
	defer o.WatchQueues(func(context.Context) []observe.QueueLevel {
		return []observe.QueueLevel{{Queue: "mail", Depth: map[string]int{"ready": 9, "dead": troubles}, OldestAge: time.Duration(troubles) * time.Hour}}
	})()
	defer o.WatchFlow(func() []observe.QueueFlow {
		return []observe.QueueFlow{{Queue: "mail", HasBreaker: true, BreakerOpen: bad}, {Queue: "post", Paused: bad}}
	})()
	defer o.WatchStuckSagas(func(context.Context) map[string]int { return map[string]int{"checkout": troubles} })()

	answer := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequest("GET", "/", nil))
	var input strings.Builder
	for _, line := range regexp.MustCompile(`(?m)^(gulo_\w+\{.*\}) (\S+)$`).FindAllStringSubmatch(answer.Body.String(), -1) {
		step := "0"
		if strings.Contains(line[1], "_total{") || strings.Contains(line[1], "_count{") {
			step = line[2]
		}
		if !strings.Contains(line[1], "_sum{") {
			fmt.Fprintf(&input, "  - {series: %s, values: %s+%sx120}\n", strconv.Quote(line[1]), line[2], step)
		}
	}
	return input.String()
}

func TestEachAlertFiresOnWhatIsExportedOnABadDayAloneAndHasItsEntry(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		testenv.Require(t, fmt.Errorf("promtool: %w", servers.ErrNotInstalled))
	}
	path, err := filepath.Abs("../../docs/alerts.yml")
	require.NoError(t, err)
	rules, err := os.ReadFile(path)
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)

	script := fmt.Sprintf("rule_files: [%q]\ntests:\n", path)
	for bad, samples := range map[bool]string{false: "[]", true: "[{labels: '{}', value: 1}]"} {
		script += "- interval: 1m\n  input_series:\n" + scrape(t, bad) + "  promql_expr_test:\n"
		for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(rules), -1) {
			script += fmt.Sprintf("  - {expr: 'count(ALERTS{alertname=%q, alertstate=\"firing\"})', eval_time: 2h, exp_samples: %s}\n", alert[1], samples)
			assert.Contains(t, string(manual), "| `"+alert[1]+"` |")
		}
	}
	cases := filepath.Join(t.TempDir(), "cases.yml")
	require.NoError(t, os.WriteFile(cases, []byte(script), 0o600))
	for _, args := range [][]string{{"check", "rules", path}, {"test", "rules", cases}} {
		output, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
}
