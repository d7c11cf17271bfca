package queue

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/sagas"
)

// Breaker has the fields of bus.Breaker, which documents them.
type Breaker struct {
	Failures int
	Pause    time.Duration
}

// untilReopened is a wait at the gate that something else will end.
const untilReopened = time.Hour

var errBreakerOpen = errors.New("the queue's breaker is open")

// breaker stops a queue on this instance while its handlers keep failing. A nil breaker never opens.
type breaker struct {
	queue *Queue

	mu       sync.Mutex
	failures int
	open     bool
	// While it is open, nothing runs before nextTrial, and after that one trial at a time.
	nextTrial time.Time
	trying    bool
	// lastFailed is the ID of the message of the last trial that failed.
	lastFailed string
	// firstFailed is the ID of the first to fail since a success, and widespread says that another has too.
	firstFailed string
	widespread  bool
}

func (b *breaker) isOpen() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open
}

// holdsFor returns how long it is until the next trial, which may be zero or less, and whether one is under way.
func (b *breaker) holdsFor() (wait time.Duration, trying bool) {
	if b == nil {
		return 0, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open {
		return 0, false
	}
	return time.Until(b.nextTrial), b.trying
}

// admit is asked just before a fetch. A trial is of one message, and endTrial must follow it.
func (b *breaker) admit() (trial, admitted bool) {
	if b == nil {
		return false, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	trial = b.open && !b.trying && !time.Now().Before(b.nextTrial)
	b.trying = b.trying || trial
	return trial, trial || !b.open
}

// endTrial wakes the workers that waited for it, but for one that has just found nothing to try.
func (b *breaker) endTrial(emptyHanded *worker) {
	b.mu.Lock()
	b.trying = false
	b.mu.Unlock()
	for _, w := range [...]*worker{b.queue.stored, b.queue.local} {
		if w != nil && w != emptyHanded {
			signal(w.gate.reopened)
		}
	}
}

// review learns from a delivery's end. While the breaker is open, a failure is taken for the outage's, and costs no attempt.
func (b *breaker) review(d *delivery, decided decision) decision {
	if b == nil || !d.started || (decided.kind == port.Handled && d.followsFailures()) {
		return decided
	}
	options, log := b.queue.Options.Breaker, b.queue.set.config.Observer.Log
	b.mu.Lock()
	defer b.mu.Unlock()
	if decided.retryable {
		b.firstFailed = cmp.Or(b.firstFailed, d.MessageID)
		b.widespread = b.widespread || d.MessageID != b.firstFailed
	}
	switch {
	case decided.kind == port.Handled && (d.trial || !b.open):
		b.close()
		b.firstFailed, b.widespread = "", false
	case !decided.retryable:
	case d.trial && !b.widespread: // one message is no outage, and must be able to run out of attempts
		b.close()
		return putBack(d.Attempts, decided.delay, decided.err)
	case b.open:
		// The same message twice means that no other is waiting. It may be the only one at fault, so it holds up no newcomer.
		if d.trial && d.MessageID != b.lastFailed {
			b.nextTrial, b.lastFailed = time.Now().Add(options.Pause), d.MessageID
		}
		return putBack(d.Attempts, max(decided.delay, options.Pause), decided.err)
	default:
		b.failures++
		if b.failures >= options.Failures {
			b.open, b.nextTrial = true, time.Now().Add(options.Pause)
			log.Warn("a queue's breaker has opened", "queue", b.queue.Name, "failures", b.failures, "pause", options.Pause, "error", decided.err)
		}
	}
	return decided
}

// followsFailures reports whether the message is one that an outage itself brings about, so that its success says nothing of the outage's end.
func (d *delivery) followsFailures() bool {
	to := d.worker.queue.set.recipients[d.Handler]
	return to != nil && (to.IsHook || (to.Handler != nil && to.Handler.Step.Has(sagas.LinkReview)))
}

func (b *breaker) close() {
	if b.open {
		b.queue.set.config.Observer.Log.Info("a queue's breaker has closed", "queue", b.queue.Name)
	}
	b.failures, b.open, b.lastFailed = 0, false, ""
}

func (b *breaker) advance(by time.Duration) {
	if b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.nextTrial = b.nextTrial.Add(-by)
	}
}
