package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// network carries one instance's connections to its broker, and can go away.
type network struct {
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (n *network) Dial(kind, addr string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down {
		return nil, &net.OpError{Op: "dial", Net: kind, Err: errors.New("the network is down")}
	}
	conn, err := net.Dial(kind, addr)
	if err == nil {
		n.conns = append(n.conns, conn)
	}
	return conn, err
}

func (n *network) set(down bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = down
	for _, conn := range n.conns {
		_ = conn.Close()
	}
	n.conns = nil
}

var errStoreDown = errors.New("the store is down")

// faultyStore fails on demand, and notes what it is given.
type faultyStore struct {
	durability.Store
	down, settlesNothing atomic.Bool
	// afterEnqueue, if set, runs once a write has committed.
	afterEnqueue func()

	mu      sync.Mutex
	offered map[string]int // by message ID
}

func (s *faultyStore) Enqueue(ctx context.Context, entries []durability.Entry) error {
	s.mu.Lock()
	if s.offered == nil {
		s.offered = map[string]int{}
	}
	for _, entry := range entries {
		s.offered[entry.MessageID]++
	}
	s.mu.Unlock()
	if s.down.Load() {
		return errStoreDown
	}
	err := s.Store.Enqueue(ctx, entries)
	if err == nil && s.afterEnqueue != nil {
		s.afterEnqueue()
	}
	return err
}

func (s *faultyStore) Settle(ctx context.Context, settlements []durability.Settlement) ([]bool, error) {
	if s.settlesNothing.Load() {
		return nil, errStoreDown
	}
	return s.Store.Settle(ctx, settlements)
}

// offers returns how many different messages the store was asked to write, and how many times in all.
func (s *faultyStore) offers() (messages, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, count := range s.offered {
		times += count
	}
	return len(s.offered), times
}

// instance is a bus on a site.
type instance struct {
	*bus.Bus
	network
	log   testbus.Log
	store durability.Store
}

// build gives the instance a store of its own, unless options have one. Every failure is tried twice.
func build(t *testing.T, s site, w wiring, options bus.Options, set ...handlers.Handler) *instance {
	i := &instance{store: options.Store}
	if i.store == nil {
		i.store = testbus.SQLite(t)
	}
	options.Store, options.Telemetry.Logger = i.store, i.log.Telemetry().Logger
	options.Retry = []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}}
	i.Bus = testbus.New(t, options)
	i.Register(set...)
	s.attach(i.Bus, w, &i.network)
	return i
}

func start(t *testing.T, s site, w wiring, options bus.Options, set ...handlers.Handler) *instance {
	i := build(t, s, w, options, set...)
	require.NoError(t, i.Start(t.Context()))
	testbus.Ready(t, i.Bus, true)
	return i
}

func (i *instance) send(t *testing.T, names ...string) {
	for _, name := range names {
		require.NoError(t, i.Send(t.Context(), job{Name: name}))
	}
}

// kill cuts the instance off from its broker before it stops, so that it says nothing more.
func (i *instance) kill(t *testing.T) {
	i.set(true)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_ = i.Stop(ctx) // it may leave work unfinished
}

func (i *instance) awaitLog(t *testing.T, text string) {
	t.Helper()
	testbus.Eventually(t, "the log says: "+text, func() bool { return len(i.log.With(text)) > 0 })
}

func drained(t *testing.T, s site, store durability.Store) {
	t.Helper()
	testbus.Eventually(t, "the broker has nothing left", func() bool { return s.waiting() == 0 })
	testbus.Idle(t, store)
}

func bodyOf(name string) []byte { return fmt.Appendf(nil, `{"name":%q}`, name) }

var listening = wiring{listens: true}
