package bus_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds waits that end much sooner, unless the machine is starved.
const patience = 30 * time.Second

var errBoom = errors.New("boom")

type order struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

func (order) MessageName() string { return "orders.place" }

func (o order) Validate() error {
	if o.Quantity < 0 {
		return errors.New("the quantity is negative")
	}
	return nil
}

type charge struct{ Card string }

func (charge) MessageName() string { return "cards.charge" }

type job struct{ Name string }

func (job) MessageName() string { return "jobs.run" }

type placed struct{ SKU string }

func (placed) MessageName() string { return "orders.placed" }

// newBus returns a bus that logs nowhere unless options say otherwise, and is stopped at cleanup.
func newBus(t *testing.T, options bus.Options) *bus.Bus {
	t.Helper()
	if options.Telemetry.Logger == nil {
		options.Telemetry.Logger = slog.New(slog.DiscardHandler)
	}
	b := bus.New(options)
	t.Cleanup(func() { assert.NoError(t, stop(b, patience)) })
	return b
}

func start(t *testing.T, b *bus.Bus, set ...handlers.Handler) *bus.Bus {
	t.Helper()
	b.Register(set...)
	require.NoError(t, b.Start(t.Context()))
	return b
}

func inMemory(t *testing.T, set ...handlers.Handler) *bus.Bus {
	t.Helper()
	return start(t, newBus(t, bus.Options{}), set...)
}

func stop(b *bus.Bus, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return b.Stop(ctx)
}

func ignore[M message.Message](context.Context, M) error { return nil }

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

// atOnce makes n calls together, and returns their errors.
func atOnce(n int, call func(i int) error) []error {
	errs, ready := make([]error, n), make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			<-ready
			errs[i] = call(i)
		})
	}
	close(ready)
	wg.Wait()
	return errs
}

// gate holds handlers until it is opened, as it is when the test ends.
type gate struct {
	entered chan struct{}
	opened  context.Context
	open    context.CancelFunc
}

func newGate(t *testing.T) *gate {
	t.Helper()
	g := &gate{entered: make(chan struct{}, 1000)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) pass() {
	g.entered <- struct{}{}
	<-g.opened.Done()
}

// journal is what handlers saw, in order.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

// add returns the number of entries so far.
func (j *journal[T]) add(entry T) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
	return len(j.entries)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

func (j *journal[T]) handle(_ context.Context, entry T) error {
	j.add(entry)
	return nil
}

func (j *journal[T]) await(t *testing.T, n int) []T {
	t.Helper()
	testbus.Eventually(t, "enough entries in the journal", func() bool { return len(j.all()) >= n })
	return j.all()
}

// logbook collects a bus's log.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *logbook) await(t *testing.T, phrase string) {
	t.Helper()
	testbus.Eventually(t, "a log line with "+phrase, func() bool { return strings.Contains(l.String(), phrase) })
}

// lines returns those that have a phrase.
func (l *logbook) lines(phrase string) []string {
	return slices.DeleteFunc(strings.Split(l.String(), "\n"), func(line string) bool { return !strings.Contains(line, phrase) })
}
