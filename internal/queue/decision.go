package queue

import (
	"cmp"
	"errors"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// The reasons that the bus gives for a dead or discarded message, beside those of refusals.
const (
	ReasonMalformed      = "MALFORMED_MESSAGE"
	ReasonUnknownMessage = "UNKNOWN_MESSAGE"

	reasonExhausted      = "ATTEMPTS_EXHAUSTED"
	reasonPermanent      = "PERMANENT_FAILURE"
	reasonAfterEffect    = "FAILED_AFTER_EFFECT"
	reasonCrashed        = "CRASHED"
	reasonUnknownHandler = "UNKNOWN_HANDLER"
	reasonRetired        = "RETIRED"
	reasonExpired        = "EXPIRED"
)

// shortestPostponement keeps a handler that asks for a time in the past from running in a spin.
const shortestPostponement = 50 * time.Millisecond

// UnknownMessage is the error for a message that nothing takes.
func UnknownMessage(name string) error {
	if name == "" {
		return message.Errorf(message.Unimplemented, "the message does not name its type")
	}
	return message.Errorf(message.Unimplemented, "no handler takes the message %q", text.Storable(name, text.MaxName))
}

// outcome is all that is known when a delivery's handler or relay has returned.
type outcome struct {
	err                       error
	stage                     work.Stage
	replayed, parked, relayed bool
	// interrupted says that a stop or a lost lease ended its context.
	interrupted bool
	// metOutage says that the bus's own store failed it.
	metOutage bool

	// attempts were spent before this delivery.
	attempts int
	rules    []retry.Rule
	lease    time.Duration
	now      time.Time
}

// decision is what becomes of a queued message after one delivery.
type decision struct {
	kind     port.EventKind
	err      error
	reason   string
	attempts int
	delay    time.Duration
	// retryable says that the failure was one for the retry rules to judge.
	retryable bool
	// unadmitted says that validation or an authorizer refused the message.
	unadmitted bool
}

// decide depends on nothing but its argument, and on chance for the length of a pause.
func decide(o outcome) decision {
	switch {
	case o.replayed:
		return decision{kind: port.Refused, err: dedup.ErrDuplicate}
	case o.parked:
		return decision{kind: port.Parked}
	case o.err == nil:
		return decision{kind: port.Handled}
	}
	spent := o.attempts
	if o.stage == work.Running {
		spent++
	}
	if errmark.Of(o.err) == errmark.HadEffect {
		return deadLetter(spent, reasonAfterEffect, o.err)
	}
	if _, permanent := errors.AsType[*retry.PermanentError](o.err); permanent {
		return deadLetter(spent, o.brokersReasonOr(reasonPermanent), o.err)
	}
	if later, ok := errors.AsType[*retry.LaterError](o.err); ok {
		return putBack(o.attempts, max(later.At.Sub(o.now), shortestPostponement), o.err)
	}
	if o.interrupted {
		return putBack(o.attempts, 0, o.err)
	}
	if o.waitsForItsOwn() {
		pause := min(refusal.RetryAfter, o.lease/2)
		return putBack(o.attempts, retry.Backoff(pause, pause, 1), o.err)
	}
	// A refusal that a handler passes on from a nested call must not get unfinished work acknowledged.
	if o.stage == work.Claiming && (errors.Is(o.err, dedup.ErrDuplicate) || errors.Is(o.err, dedup.ErrReplyUnavailable)) {
		return decision{kind: port.Refused, reason: observe.Reason(o.err), err: o.err}
	}
	if o.stage < work.Running && isRefusal(o.err) {
		decided := deadLetter(o.attempts, observe.Reason(o.err), o.err)
		decided.unadmitted = o.stage == work.Admitting
		return decided
	}
	decided := spendAttempt(o.attempts, o.rules, o.err)
	if decided.kind != port.Retried {
		decided.reason = o.brokersReasonOr(decided.reason)
	}
	return decided
}

// waitsForItsOwn reports whether the message's own claim or store held it up. The
// same words from another service are a failure like any other, or they would be retried for ever.
func (o outcome) waitsForItsOwn() bool {
	if errors.Is(o.err, dedup.ErrInFlight) {
		return o.stage == work.Claiming || errors.Is(o.err, dedup.ErrClaimLost)
	}
	return o.metOutage && errors.Is(o.err, dedup.ErrStoreUnavailable)
}

// brokersReasonOr lets a relay's dead letter say why the broker refused it.
func (o outcome) brokersReasonOr(reason string) string {
	if o.relayed {
		return cmp.Or(message.Public(o.err).Reason, reason)
	}
	return reason
}

// isRefusal reports whether an error from before the handler would only come again.
func isRefusal(err error) bool {
	code := message.Public(err).Code
	return code == message.InvalidArgument || code == message.FailedPrecondition ||
		code == message.PermissionDenied || code == message.Unauthenticated
}

// spendAttempt asks the rules what follows a failure.
func spendAttempt(before int, rules []retry.Rule, err error) decision {
	rule := retry.Match(rules, err)
	decided := deadLetter(before+1, reasonExhausted, err)
	decided.retryable = true
	switch {
	case decided.attempts < rule.Attempts:
		decided.kind, decided.reason, decided.delay = port.Retried, observe.Reason(err), rule.Pause(decided.attempts)
		decided.delay = max(decided.delay, message.Public(err).RetryAfter)
	case rule.Discard:
		decided.kind = port.Discarded
	}
	return decided
}

// putBack costs no attempt.
func putBack(attempts int, delay time.Duration, err error) decision {
	return decision{kind: port.Retried, reason: observe.Reason(err), err: err, attempts: attempts, delay: max(delay, 0)}
}

func deadLetter(attempts int, reason string, err error) decision {
	return decision{kind: port.Dead, reason: reason, err: err, attempts: attempts}
}
