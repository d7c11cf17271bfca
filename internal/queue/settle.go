package queue

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/text"
)

const maxErrorBytes = 2000

// Storable cuts a failure's texts to what a store takes.
func Storable(failure durability.Failure) durability.Failure {
	failure.Reason, failure.Error = text.Storable(failure.Reason, text.MaxName), text.Storable(failure.Error, maxErrorBytes)
	return failure
}

func (decided decision) settlement(receipt durability.Receipt) durability.Settlement {
	settlement := durability.Settlement{Receipt: receipt, Outcome: durability.Done, Delay: decided.delay}
	if decided.kind != port.Retried && decided.kind != port.Dead {
		return settlement
	}
	settlement.Outcome = durability.Retry
	if decided.kind == port.Dead {
		settlement.Outcome = durability.Dead
	}
	settlement.Failure = Storable(durability.Failure{Reason: decided.reason, Error: decided.err.Error(), Attempts: decided.attempts})
	return settlement
}

// settle records a decision, unless the handler's commit has, and tells those who watch.
func (d *delivery) settle(decided decision) {
	w, set := d.worker, d.worker.queue.set
	if !d.run.Settled() && decided.kind != port.Merged {
		decided = d.keptForSaga(decided)
		d.noteKey(decided)
		hook := d.hookEntry(decided)
		recorded := d.linkToSaga(decided) && d.record(decided.settlement(d.Receipt), hook)
		if !recorded {
			return
		}
		if hook != nil {
			set.WakeAfter(hook.Queue, 0)
		}
	}
	event := port.Event{Kind: decided.kind, Envelope: d.envelope, Operation: d.Handler, Err: decided.err}
	if decided.kind == port.Retried {
		event.Due = time.Now().Add(decided.delay)
		w.wakeAfter(decided.delay)
	} else if d.Group != "" || decided.kind == port.Merged {
		w.wakeAfter(0)
	}
	d.log(decided)
	set.config.Observer.Delivery(d.ctx, w.queue.Name, d.Handler, string(decided.kind))
	if decided.kind != port.Merged {
		set.activity.count(w.queue.Name, decided.kind)
	}
	set.watchers.tell(event)
}

// record tries until the store answers or the bus has stopped, since a lease left to lapse would run the message again.
func (d *delivery) record(settlement durability.Settlement, hook *durability.Entry) bool {
	config := d.worker.queue.set.config
	ctx := config.Upkeep.Context()
	for tries := 1; ; tries++ {
		stillOurs, err := d.worker.source.settle(ctx, d.Entry, settlement, hook)
		if err == nil && !stillOurs && tries == 1 {
			config.Observer.Log.WarnContext(&d.trail, "a queued message was no longer this worker's to settle", "operation", d.Handler)
			return false
		}
		if err == nil {
			return true
		}
		patient := pauseAfter(ctx, tries)
		if !patient {
			return false
		}
	}
}

// pauseAfter reports false if ctx ends first.
func pauseAfter(ctx context.Context, tries int) bool {
	return pause.For(ctx, retry.Backoff(10*time.Millisecond, 250*time.Millisecond, tries))
}

func (d *delivery) log(decided decision) {
	config := d.worker.queue.set.config
	level, what := slog.LevelInfo, ""
	switch {
	case decided.kind == port.Handled, decided.kind == port.Merged, decided.kind == port.Parked:
		return
	case decided.kind == port.Refused:
		what = "a repeated message was acknowledged without a run"
	case decided.kind == port.Discarded:
		what = "a message was discarded"
	case decided.kind == port.Dead && config.Store == nil:
		level, what = slog.LevelError, "a message was dropped, since there is no store for dead letters"
	case decided.kind == port.Dead:
		level, what = slog.LevelWarn, "a message became a dead letter"
	case decided.attempts > d.Attempts:
		level, what = slog.LevelWarn, "a message failed, and will be tried again"
	case errors.Is(decided.err, dedup.ErrStoreUnavailable):
		// Nothing limits these tries, so a handler that loses its connection every time must show.
		level, what = slog.LevelWarn, "a message was put back for later"
	default:
		level, what = slog.LevelDebug, "a message was put back for later"
	}
	config.Observer.Log.Log(&d.trail, level, what, "operation", d.Handler, "reason", decided.reason, "attempts", decided.attempts, "error", decided.err)
}
