package bus_test

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/message"
)

const (
	// doomedWorker tells a copy of the test binary which database to work: a URL, a schema and a path.
	doomedWorker = "GULO_TEST_DOOMED_WORKER"
	poisonedExit = 42
)

func TestOnlyTheMessageThatKillsItsProcessDies(t *testing.T) {
	if place := strings.Split(os.Getenv(doomedWorker), "\n"); len(place) == 3 {
		workUntilPoisoned(t, &database{t: t, url: place[0], schema: place[1], path: place[2]})
		return
	}
	const good, maxCrashes = 99, 5
	name := t.Name()
	onEachStore(t, func(t *testing.T, db *database) {
		sender := db.instanceWith(sendOnly(), handlers.Command(ignore[job]))
		for i := range good {
			if i == good/2 {
				require.NoError(t, sender.Send(t.Context(), job{"poison"}))
			}
			require.NoError(t, sender.Send(t.Context(), job{strconv.Itoa(i)}))
		}

		for crashes := 0; ; crashes++ {
			require.LessOrEqual(t, crashes, maxCrashes)
			worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$")
			worker.Env = append(os.Environ(), doomedWorker+"="+db.url+"\n"+db.schema+"\n"+db.path)
			output, err := worker.CombinedOutput()
			if err == nil {
				break
			}
			require.Equal(t, poisonedExit, worker.ProcessState.ExitCode(), "%s", output)
		}
		assert.Equal(t, good, db.count("effects"))
		assert.Equal(t, 1, db.count("dead_letters"))
		assert.Equal(t, 1, db.count("dead_letters WHERE reason = 'CRASHED'"))
	})
}

func workUntilPoisoned(t *testing.T, db *database) {
	db.connect()
	var options bus.Options
	options.Durability.Lease = time.Second
	db.instanceWith(options, handlers.Command(func(ctx context.Context, j job) error {
		if j.Name == "poison" {
			os.Exit(poisonedExit)
		}
		time.Sleep(10 * time.Millisecond) // long enough to be taken down with it
		return db.write(ctx, j.Name)
	}, handlers.Transactional()))
	db.awaitNo("envelopes")
}

type upload struct{ Content []byte }

func (upload) MessageName() string { return "files.upload" }

func TestLargeMessagesAreAllHandledWithinTheQueuesBudget(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		const messages, size, budget = 12, 384 << 10, 2 << 20 // each is 512 KiB as JSON
		var running, handled atomic.Int64
		full := newGate(t)
		h := handlers.Command(func(_ context.Context, u upload) error {
			assert.Len(t, u.Content, size)
			assert.LessOrEqual(t, running.Add(1), int64(4))
			defer running.Add(-1)
			full.pass()
			handled.Add(1)
			return nil
		})
		sender := db.instanceWith(sendOnly(), h)
		for range messages {
			require.NoError(t, sender.Send(t.Context(), upload{make([]byte, size)}))
		}

		db.instanceWith(withQueue(bus.QueueOptions{MaxBytes: budget}), h)
		for range 4 {
			receive(t, full.entered)
		}
		full.open()
		db.awaitNo("envelopes")
		assert.EqualValues(t, messages, handled.Load())
		assert.Zero(t, db.count("dead_letters"))
	})
}

func TestAHandlerThatIgnoresItsTimeoutIsLoggedByNameAndCounted(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var log logbook
		reader := sdkmetric.NewManualReader()
		var options bus.Options
		options.Telemetry.Logger, options.Telemetry.MeterProvider = log.logger(), sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
		b := start(t, newBus(t, options),
			handlers.Request(func(context.Context, order) (string, error) { time.Sleep(time.Minute); return "", nil }, handlers.Timeout(time.Second)),
			handlers.Request(func(ctx context.Context, _ charge) (string, error) { <-ctx.Done(); return "", ctx.Err() }, handlers.Timeout(time.Second)))
		require.ErrorIs(t, invoke(t.Context(), b, charge{}), context.DeadlineExceeded)
		require.NoError(t, invoke(t.Context(), b, order{}))

		warnings := log.lines("long after its timeout")
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], "orders.place")
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		var overdue int64
		for _, m := range collected.ScopeMetrics[0].Metrics {
			if sum, ok := m.Data.(metricdata.Sum[int64]); ok && strings.Contains(m.Name, "overdue") {
				overdue += sum.DataPoints[0].Value
			}
		}
		assert.EqualValues(t, 1, overdue)
	})
}

func TestQuietStreamsEndAtTheirTimeoutAndFreeTheirTransactions(t *testing.T) {
	onEachStore(t, func(t *testing.T, db *database) {
		b := db.instance(
			handlers.Request(func(ctx context.Context, _ order) (string, error) { return "", db.write(ctx, "order") }, handlers.Transactional()),
			handlers.ClientStream(func(ctx context.Context, jobs iter.Seq2[job, error]) (string, error) {
				err := db.write(ctx, "stream")
				for _, failure := range jobs {
					err = errors.Join(err, failure)
				}
				return "", err
			}, handlers.Transactional(), handlers.Timeout(300*time.Millisecond)))
		peer := newGate(t)
		defer peer.open()

		for _, err := range atOnce(100, func(int) error {
			_, err := bus.InvokeClientStream[string](t.Context(), b, func(func(job, error) bool) { peer.pass() })
			return err
		}) {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.NoError(t, invoke(t.Context(), b, order{}))
		assert.Equal(t, []string{"order"}, db.effects())
	})
}

type lossy struct {
	Signed json.RawMessage
	Extra  map[string]any
	secret string
}

func (lossy) MessageName() string { return "lossy" }

func TestStartUpWarnsOfWhatCannotTravelAndOfChangedSchedules(t *testing.T) {
	t.Parallel()
	var (
		log      logbook
		received journal[lossy]
	)
	options := bus.Options{Schedules: []bus.Schedule{{Name: "odd", Cron: "@every 3600500ms", Message: func(time.Time) message.Message { return job{} }}}}
	options.Telemetry.Logger = log.logger()
	b := start(t, newBus(t, options), handlers.Command(received.handle), handlers.Command(ignore[job]))

	losses := strings.Join(log.lines("cannot travel"), "\n")
	assert.Contains(t, losses, "field secret")
	assert.Contains(t, losses, "field Signed")
	assert.NotContains(t, losses, "jobs.run")
	assert.Len(t, log.lines("schedule=odd"), 1)

	require.NoError(t, b.Send(t.Context(), lossy{secret: "s", Extra: map[string]any{"id": int64(9007199254740993), "small": 7}}))
	assert.Equal(t, map[string]any{"id": json.Number("9007199254740993"), "small": 7.0}, received.await(t, 1)[0].Extra)
}
