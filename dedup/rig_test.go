package dedup_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/telemetry"
)

const (
	patience = time.Minute
	// shortLease is for tests that wait for a lease to end.
	shortLease = time.Second
)

func eventually(t *testing.T, condition func() bool, what string) {
	t.Helper()
	require.Eventually(t, condition, patience, 5*time.Millisecond, what)
}

func openSQLite(t *testing.T, path string) *sqlite.Store {
	t.Helper()
	store, err := sqlite.Open(sqlite.Options{Path: path})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close(context.Background())) })
	return store
}

func newSQLite(t *testing.T) *sqlite.Store {
	return openSQLite(t, filepath.Join(t.TempDir(), "claims.db"))
}

var (
	deduplicating = durability.Options{EnableMessageDeduplication: true}
	quiet         = telemetry.Options{Logger: slog.New(slog.DiscardHandler)}
)

func startAndStop(t *testing.T, b *bus.Bus) {
	t.Helper()
	require.NoError(t, b.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, b.Stop(context.Background())) })
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// process is a started engine, whose way to the store a test can break.
type process struct {
	*dedup.Engine
	link *link
	log  *logBuffer
}

func start(t *testing.T, store dedup.Store, options dedup.EngineOptions) process {
	t.Helper()
	p := process{link: &link{Store: store}, log: &logBuffer{}}
	options.Telemetry = telemetry.Options{Logger: slog.New(slog.NewTextHandler(p.log, nil))}
	options.StoreTimeout = patience
	p.Engine = dedup.NewEngine(p.link, options)
	require.NoError(t, p.Start(t.Context()))
	t.Cleanup(func() {
		p.link.mend()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, p.Stop(ctx))
	})
	return p
}

func (p process) guard(t *testing.T, policy dedup.Policy) *dedup.Guard {
	t.Helper()
	guard, err := p.Guard(dedup.Operation{Name: "pay"}, policy)
	require.NoError(t, err)
	return guard
}

// link is a decorator that counts the changes on their way to a store, and can answer in its place.
type link struct {
	dedup.Store
	claims    atomic.Int64
	intercept atomic.Pointer[interceptor]
}

// interceptor passes a batch on to the store by returning nothing.
type interceptor func([]dedup.Change) ([]dedup.Answer, error)

func (l *link) Unwrap() dedup.Store { return l.Store }

func (l *link) with(intercept interceptor) { l.intercept.Store(&intercept) }

// cut leaves the store as the death of the process would.
func (l *link) cut() {
	l.with(func([]dedup.Change) ([]dedup.Answer, error) { return nil, errors.New("the link is cut") })
}

func (l *link) mend() { l.intercept.Store(nil) }

func (l *link) intercepted(changes []dedup.Change) ([]dedup.Answer, error) {
	if intercept := l.intercept.Load(); intercept != nil {
		return (*intercept)(changes)
	}
	return nil, nil
}

func (l *link) WriteClaims(ctx context.Context, changes []dedup.Change) ([]dedup.Answer, error) {
	for _, change := range changes {
		if change.Action == dedup.ActionClaim {
			l.claims.Add(1)
		}
	}
	answers, err := l.intercepted(changes)
	if answers != nil || err != nil {
		return answers, err
	}
	return l.Store.WriteClaims(ctx, changes)
}

func (l *link) WriteSealedClaims(ctx context.Context, changes []dedup.Change) ([]bool, error) {
	_, err := l.intercepted(changes)
	if err != nil {
		return nil, err
	}
	seals, _ := ability.Find[sealStore](l.Store)
	return seals.WriteSealedClaims(ctx, changes)
}

type sealStore interface {
	WriteSealedClaims(context.Context, []dedup.Change) ([]bool, error)
}

// gate stops work at one point, until the test opens it or ends.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
	testEnded       <-chan struct{}
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{}), testEnded: t.Context().Done()}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *gate) pass() {
	g.reach()
	select {
	case <-g.opened:
	case <-g.testEnded:
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

func inBackground[T any](do func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- do() }()
	return result
}

type outcome struct {
	dedup.Result
	err error
}

func call(ctx context.Context, guard *dedup.Guard, key string, work func(context.Context) ([]byte, error)) outcome {
	result, err := guard.Do(ctx, dedup.Call{Key: key}, work)
	return outcome{result, err}
}

func replying(reply string) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(reply), nil }
}

// running starts a call whose work has begun, and ends with reply and err once the gate opens.
func running(t *testing.T, guard *dedup.Guard, key, reply string, err error) (*gate, <-chan outcome) {
	t.Helper()
	g := newGate(t)
	ended := inBackground(func() outcome {
		return call(context.Background(), guard, key, func(context.Context) ([]byte, error) {
			g.pass()
			return []byte(reply), err
		})
	})
	receive(t, g.reached)
	return g, ended
}
