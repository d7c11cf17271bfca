package bus

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// The reasons that the bus gives for a dead or discarded message, beside those of refusals.
const (
	reasonExhausted      = "ATTEMPTS_EXHAUSTED"
	reasonPermanent      = "PERMANENT_FAILURE"
	reasonAfterEffect    = "FAILED_AFTER_EFFECT"
	reasonCrashed        = "CRASHED"
	reasonMalformed      = "MALFORMED_MESSAGE"
	reasonUnknownMessage = "UNKNOWN_MESSAGE"
	reasonUnknownHandler = "UNKNOWN_HANDLER"
	reasonExpired        = "EXPIRED"
)

// verdict is what becomes of a queued message after one delivery.
type verdict struct {
	kind     port.EventKind
	err      error
	reason   string
	attempts int
	delay    time.Duration
}

// judge decides from a handler's error. A refusal counts as this message's own
// only if the handler never started: one that it passes on from a nested call
// must not get unfinished work acknowledged.
func (d *delivery) judge(h *binding, started bool, err error) verdict {
	if err == nil {
		return verdict{kind: port.Handled}
	}
	if errmark.Of(err) == errmark.HadEffect {
		return d.spending(started, d.dead(reasonAfterEffect, err))
	}
	if _, permanent := errors.AsType[*retry.PermanentError](err); permanent {
		return d.spending(started, d.dead(reasonPermanent, err))
	}
	if later, ok := errors.AsType[*retry.LaterError](err); ok {
		return d.later(time.Until(later.At), err)
	}
	if context.Cause(d.ctx) != nil {
		return d.later(0, err) // interrupted by a stop or a lost lease
	}
	if errors.Is(err, dedup.ErrInFlight) || errors.Is(err, dedup.ErrStoreUnavailable) {
		pause := min(refusal.RetryAfter, d.worker.queue.bus.options.Durability.Lease/2)
		return d.later(retry.Backoff(pause, pause, 1), err)
	}
	if !started {
		switch message.Public(err).Code {
		case message.AlreadyExists:
			if errors.Is(err, dedup.ErrDuplicate) || errors.Is(err, dedup.ErrReplyUnavailable) {
				return verdict{kind: port.Refused, reason: observe.Reason(err), err: err}
			}
		case message.InvalidArgument, message.FailedPrecondition, message.PermissionDenied, message.Unauthenticated:
			return d.dead(observe.Reason(err), err)
		}
	}
	return d.failure(h.Retry, err)
}

// failure spends an attempt, and asks the rules what follows.
func (d *delivery) failure(rules []retry.Rule, err error) verdict {
	rule := retry.Match(rules, err)
	v := verdict{kind: port.Dead, reason: reasonExhausted, err: err, attempts: d.Attempts + 1}
	switch {
	case v.attempts < rule.Attempts:
		v.kind, v.reason, v.delay = port.Retried, observe.Reason(err), rule.Pause(v.attempts)
	case rule.Discard:
		v.kind = port.Discarded
	case observe.Reason(err) == reasonUnknownHandler:
		v.reason = reasonUnknownHandler
	}
	return v
}

// later puts the message back, at the cost of no attempt.
func (d *delivery) later(delay time.Duration, err error) verdict {
	return verdict{kind: port.Retried, reason: observe.Reason(err), err: err, attempts: d.Attempts, delay: max(delay, 0)}
}

func (d *delivery) dead(reason string, err error) verdict {
	return verdict{kind: port.Dead, reason: reason, err: err, attempts: d.Attempts}
}

func (d *delivery) spending(attempt bool, v verdict) verdict {
	if attempt {
		v.attempts++
	}
	return v
}
