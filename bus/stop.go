package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
)

var errStopping = errors.New("the bus is stopping")

// The parts of a stop's time. What is left after patience is for canceled
// handlers to settle, and what is left after the limit for the store to close.
const (
	delayShare    = 0.5
	patienceShare = 0.8
	limitShare    = 0.95
)

// Stop drops readiness, stops taking work, lets the work in hand finish and
// drains the queues in memory. Meanwhile only a handler's context can still call
// and send. Shortly before ctx's deadline it cancels the queued handlers that
// are left, and it returns by then even if they ignore that.
// Their claims and messages are not released, and move on when their leases lapse.
// On a bus that is not running, Stop does nothing.
func (b *Bus) Stop(ctx context.Context) error {
	b.life.transition.Lock()
	defer b.life.transition.Unlock()
	b.dropReadiness(ctx)
	if b.life.current() != phaseDraining {
		return nil
	}
	return b.stop(ctx)
}

// drain is the first part of Stop. It leaves the bus open to callers in this process.
func (b *Bus) drain(ctx context.Context) error {
	b.life.transition.Lock()
	defer b.life.transition.Unlock()
	b.dropReadiness(ctx)
	if b.life.current() != phaseDraining {
		return nil
	}
	patience, cancel := share(ctx, patienceShare)
	defer cancel()
	return b.life.stopIntake(patience)
}

func (b *Bus) dropReadiness(ctx context.Context) {
	if b.life.current() != phaseReady {
		return
	}
	b.life.moveTo(phaseDraining)
	delay, cancel := share(ctx, delayShare)
	defer cancel()
	pause.For(delay, b.options.ShutdownDelay)
}

func (b *Bus) stop(ctx context.Context) error {
	life := b.life
	patience, cancel := share(ctx, patienceShare)
	defer cancel()
	limit, cancel := share(ctx, limitShare)
	defer cancel()

	errs := []error{life.stopIntake(patience)}
	if life.current() >= phaseOpening {
		life.moveTo(phaseClosing)
	}
	life.intake.Wait(patience)
	for !life.inHand.IdleThroughout(b.queues.Drained) && pause.For(patience, 2*time.Millisecond) {
	}

	life.losePatience(errStopping)
	if patience.Err() != nil {
		b.Engine().Interrupt(errStopping)
	}
	life.intake.Wait(limit)
	for life.inHand.InHand() > 0 && pause.For(limit, 5*time.Millisecond) {
	}
	life.moveTo(phaseStopped)
	if n := life.inHand.InHand(); n > 0 && limit.Err() != nil {
		errs = append(errs, fmt.Errorf("stopped with %d calls still running: %w", n, limit.Err()))
	}

	errs = append(errs, b.deduplicator.Stop(limit))
	life.upkeep.Cancel()
	life.upkeep.Wait(limit)
	errs = append(errs, life.eachTransport(func(transport port.Transport) error {
		if closer, ok := transport.(port.Closer); ok {
			return closer.Close(limit)
		}
		return nil
	}))
	b.queues.WarnOfDropped()
	return errors.Join(errs...)
}

// stopIntake stops the fetching and the transports, the first time that it is called.
func (l *lifecycle) stopIntake(patience context.Context) error {
	if l.intake.Context().Err() != nil {
		return nil
	}
	l.intake.Cancel()
	return l.eachTransport(func(transport port.Transport) error { return transport.Stop(patience) })
}

// eachTransport does a step for all started transports at once, since they share one deadline.
func (l *lifecycle) eachTransport(step func(port.Transport) error) error {
	errs := make([]error, len(l.transports))
	var wg sync.WaitGroup
	for i, transport := range l.transports {
		wg.Go(func() {
			if err := step(transport); err != nil {
				errs[i] = fmt.Errorf("stop %s: %w", transport.Name(), err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// share returns a context that gets a part of the time that ctx has left.
func share(ctx context.Context, part float64) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Duration(float64(time.Until(deadline))*part))
	}
	return context.WithCancel(ctx)
}
