package broker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
)

// RetryInterval is the longest pause between tries to reach a broker or the store.
const RetryInterval = 500 * time.Millisecond

// Backoff returns the pause after a number of failures in a row.
func Backoff(failures int) time.Duration {
	return retry.Backoff(20*time.Millisecond, RetryInterval, failures)
}

// Host is what the parts of one transport share: their log, their spans, and the two stages of a stop.
type Host struct {
	Log *slog.Logger
	// Accepting ends when a stop begins: take no more work.
	Accepting context.Context
	// Finishing ends when the stop runs out of time: abandon the work in hand.
	Finishing context.Context

	system                 string
	observer               *observe.Observer
	stopAccepting, abandon context.CancelFunc
	working                sync.WaitGroup
	quarantine             quarantine
}

// NewHost returns the host of a transport. system is the broker's name in logs and spans, such as "nats".
func NewHost(system string, observer *observe.Observer) *Host {
	h := &Host{Log: observer.Log.With("transport", system), system: system, observer: observer}
	h.quarantine.silent = map[string]*silence{}
	h.Accepting, h.stopAccepting = context.WithCancel(context.Background())
	h.Finishing, h.abandon = context.WithCancel(context.Background())
	return h
}

// Go runs work that [Host.Stop] waits for.
func (h *Host) Go(work func()) { h.working.Go(work) }

// Await holds a relay's worker until the broker is up, for at most limit and never past
// the beginning of a stop. Without it a whole backlog would circle through the store during an outage.
func (h *Host) Await(ctx context.Context, limit time.Duration, up func() bool) {
	for began := time.Now(); !up() && h.Accepting.Err() == nil && time.Since(began) < limit; {
		if !pause.For(ctx, 50*time.Millisecond) {
			return
		}
	}
}

// Stop does what [port.Transport] asks of a stop. Each of drains ends one source
// of calls to Go; they run side by side, before the wait for the work.
func (h *Host) Stop(ctx context.Context, drains ...func(context.Context)) {
	defer h.abandon()
	h.stopAccepting()
	done := make(chan struct{})
	go func() {
		defer close(done)
		var draining sync.WaitGroup
		for _, drain := range drains {
			draining.Go(func() { drain(ctx) })
		}
		draining.Wait()
		h.working.Wait()
	}()
	select {
	case <-done:
	case <-ctx.Done(): // the bus reports the calls that are still running
	}
}

// Receiver is the part of [port.Broker] that stores what arrives.
type Receiver interface {
	Receive(ctx context.Context, messages []port.Incoming) error
}
