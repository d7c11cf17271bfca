package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/sweep"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

const (
	phaseNew int32 = iota
	phasePreparing
	phaseOpening // messages flow, and listeners are opening
	phaseReady
	phaseDraining // not ready, and still serving
	phaseClosing  // only the work in hand may call or send
	phaseStopped
)

// drainHorizon is how soon a message in memory must be due for Stop to wait for it.
const drainHorizon = 2 * time.Second

var errStopping = errors.New("the bus is stopping")

func notRunning() error { return message.Errorf(message.Unavailable, "the bus is not running") }

// Start checks the whole configuration and reports every problem at once. It
// then migrates the store, starts the workers and opens the transports'
// listeners. If it fails, it leaves nothing running. ctx bounds only the start.
// A bus starts once.
func (b *Bus) Start(ctx context.Context) error {
	b.transition.Lock()
	defer b.transition.Unlock()
	b.setup.Lock()
	first := b.phase.CompareAndSwap(phaseNew, phasePreparing)
	b.setup.Unlock()
	if !first {
		return errors.New("the bus was started already")
	}
	if err := b.check(); err != nil {
		b.phase.Store(phaseStopped)
		return err
	}
	if err := b.open(ctx); err != nil {
		return errors.Join(err, b.withStoreTimeout(context.WithoutCancel(ctx), b.stop))
	}
	b.phase.Store(phaseReady)
	return nil
}

func (b *Bus) open(ctx context.Context) error {
	if b.store != nil {
		if err := b.store.PrepareEnvelopes(ctx); err != nil {
			return fmt.Errorf("prepare the store: %w", err)
		}
	}
	if err := b.deduplicator.Start(ctx); err != nil {
		return err
	}
	b.warnOfUnsealedTransactions()

	b.phase.Store(phaseOpening)
	for _, q := range b.queues {
		q.start()
	}
	for _, r := range b.recurring {
		b.intake.start(func(ctx context.Context) { b.recur(ctx, r) })
	}
	b.upkeep.start(b.reportQueues)
	if b.store != nil {
		b.intake.start(b.listen)
		b.upkeep.start(b.recordActivity)
		b.upkeep.start(func(ctx context.Context) {
			sweeper := sweep.New("envelopes", b.store.SweepEnvelopes, b.options.Durability.SweepInterval, b.observer)
			sweeper.Start()
			<-ctx.Done()
			sweeper.Stop()
		})
		encoded, _ := json.Marshal(b.Manifest()) // strings and numbers always encode
		if err := b.store.SaveManifest(ctx, encoded); err != nil {
			b.observer.Log.Warn("the manifest could not be stored for the console", "error", err)
		}
	}

	for _, transport := range b.declared.transports {
		if err := transport.Start(ctx); err != nil {
			return fmt.Errorf("start %s: %w", transport.Name(), err)
		}
		b.started = append(b.started, transport)
	}
	return nil
}

func (b *Bus) warnOfUnsealedTransactions() {
	if b.sharesStore {
		return
	}
	for _, operation := range b.Manifest().Operations {
		h := b.operations[operation.Handler]
		if operation.Kind == manifest.KindHandler {
			h = b.operations[operation.Name]
		}
		if h != nil && h.Transactional && operation.Guarantee == manifest.AtLeastOnce {
			b.observer.Log.Warn("claims are kept apart from this handler's transaction, which therefore cannot complete them: "+
				"after a crash between its commit and the claim's completion, a retry takes effect again",
				"operation", operation.Name, "handler", h.operation)
		}
	}
}

// Stop drops readiness, stops taking work, lets the work in hand finish and
// drains the queues in memory. Meanwhile only a handler's context can still call
// and send. Shortly before ctx's deadline it cancels the queued handlers that
// are left, and it returns by then even if they ignore that.
// Their claims and messages are not released, and move on when their leases lapse.
func (b *Bus) Stop(ctx context.Context) error {
	b.transition.Lock()
	defer b.transition.Unlock()
	if !b.phase.CompareAndSwap(phaseReady, phaseDraining) {
		return nil
	}
	patience, cancel := share(ctx, 0.5)
	defer cancel()
	pause.For(patience, b.options.ShutdownDelay)
	return b.stop(ctx)
}

func (b *Bus) stop(ctx context.Context) error {
	// What is left after patience is for canceled handlers to settle, and after that for the store to close.
	patience, cancel := share(ctx, 0.8)
	defer cancel()
	limit, cancel := share(ctx, 0.95)
	defer cancel()

	b.intake.dismiss()
	errs := b.eachTransport(func(t port.Transport) error { return t.Stop(patience) })
	b.phase.CompareAndSwap(phaseDraining, phaseClosing)
	b.intake.wait(patience)
	b.drain(patience)
	b.abortHandling(errStopping)
	b.intake.wait(limit)
	for b.inHand() > 0 && pause.For(limit, 5*time.Millisecond) {
	}
	b.phase.Store(phaseStopped)
	if n := b.inHand(); n > 0 && limit.Err() != nil {
		errs = append(errs, fmt.Errorf("stopped with %d calls still running: %w", n, limit.Err()))
	}

	errs = append(errs, b.deduplicator.Stop(limit))
	b.upkeep.dismiss()
	b.upkeep.wait(limit)
	errs = append(errs, b.eachTransport(func(t port.Transport) error {
		if closer, ok := t.(port.Closer); ok {
			return closer.Close(limit)
		}
		return nil
	})...)
	for _, q := range b.queues {
		if q.memory != nil && q.memory.Len() > 0 {
			b.observer.Log.Warn("messages in memory were dropped at the stop", "queue", q.name, "messages", q.memory.Len())
		}
	}
	return errors.Join(errs...)
}

// eachTransport does a step for all started transports at once, since they share one deadline.
func (b *Bus) eachTransport(step func(port.Transport) error) []error {
	errs := make([]error, len(b.started))
	var wg sync.WaitGroup
	for i, transport := range b.started {
		wg.Go(func() {
			if err := step(transport); err != nil {
				errs[i] = fmt.Errorf("stop %s: %w", transport.Name(), err)
			}
		})
	}
	wg.Wait()
	return errs
}

// drain returns when the bus has fallen idle, or ctx ends.
func (b *Bus) drain(ctx context.Context) {
	for {
		// Counted on either side of the look at the queues, so that a message which moves between them is seen.
		finished, busy := b.finished.Load(), false
		for _, q := range b.queues {
			busy = busy || (q.memory != nil && q.memory.BusyWithin(drainHorizon))
		}
		if idle := !busy && b.begun.Load() == finished; idle || !pause.For(ctx, 2*time.Millisecond) {
			return
		}
	}
}

// enter counts a call as in hand until leave, unless the bus is not running.
func (b *Bus) enter() error {
	b.begun.Add(1)
	if phase := b.phase.Load(); phase < phaseOpening || phase == phaseStopped {
		b.leave()
		return notRunning()
	}
	return nil
}

// enterFrom is enter for a call that a closing bus takes only from the work in
// hand. Otherwise steady callers could keep a stop from ever ending.
func (b *Bus) enterFrom(ctx context.Context) error {
	if err := b.enter(); err != nil {
		return err
	}
	if b.phase.Load() == phaseClosing && ctx.Value(ambient.HandlingKey{}) == nil && ctx.Value(ambient.ClaimKey{}) == nil {
		b.leave()
		return notRunning()
	}
	return nil
}

func (b *Bus) leave() { b.finished.Add(1) }

func (b *Bus) inHand() int64 {
	finished := b.finished.Load()
	return b.begun.Load() - finished
}

// share returns a context that gets a part of the time that ctx has left.
func share(ctx context.Context, part float64) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Duration(float64(time.Until(deadline))*part))
	}
	return context.WithCancel(ctx)
}
