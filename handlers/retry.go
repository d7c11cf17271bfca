package handlers

import (
	"context"
	"errors"
	"time"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/retry"
)

// RetryRule says what follows the failure of a queued message. The first rule
// that matches decides, and the zero rule is the default. An invoked handler is
// never retried: its caller gets the error.
type RetryRule struct {
	// When selects errors; see [Is] and [As]. Nil selects all.
	When func(error) bool
	// Attempts is how often the handler runs before the message becomes a dead
	// letter. The default is 10, and 1 means no retry.
	Attempts int
	// Delay is the pause after the first failure, 1 second by default. It doubles
	// with each failure, and jitter shortens each pause by up to half. A
	// *message.Error's RetryAfter is the least pause, even above MaxDelay.
	Delay time.Duration
	// MaxDelay caps the pause. The default is 5 minutes, or Delay if that is longer.
	MaxDelay time.Duration
	// Discard drops the message after its last attempt, instead of keeping a dead letter.
	Discard bool
}

// Retry gives one handler rules that are asked before the bus's.
func Retry(rules ...RetryRule) Option {
	return option(func(d *handler.Definition) {
		for _, rule := range rules {
			d.Retry = append(d.Retry, retry.Rule(rule))
		}
	})
}

// Is selects the errors that errors.Is matches with target.
func Is(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

// As selects the errors in which errors.As finds an E.
func As[E error]() func(error) bool {
	return func(err error) bool {
		_, ok := errors.AsType[E](err)
		return ok
	}
}

// Permanent marks an error that no retry can mend, so a queued message becomes
// a dead letter at once. Its key is freed, as after any failure. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &retry.PermanentError{Err: err}
}

// RetryAt returns an error that puts a queued message back until at, and costs
// no attempt. cause, which may be nil, is shown to operators.
func RetryAt(at time.Time, cause error) error {
	return &retry.LaterError{At: at, Err: cause}
}

// Attempt returns 1 on a queued message's first run, and one more for each failure
// that cost it an attempt. A run after a crash or a [RetryAt] keeps its number. A
// handler that was invoked gets that of the queued message that led to it, or else 1.
func Attempt(ctx context.Context) int {
	if delivery := handler.DeliveryFrom(ctx); delivery != nil {
		return delivery.Attempt
	}
	return 1
}
