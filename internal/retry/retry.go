// Package retry decides what follows a queued message's failure.
package retry

import (
	"cmp"
	"math/rand/v2"
	"time"
)

// Rule has the fields of handlers.RetryRule, which documents them.
type Rule struct {
	When     func(error) bool
	Attempts int
	Delay    time.Duration
	MaxDelay time.Duration
	Discard  bool
}

// Match returns the first rule that applies to err, or else the default, with its defaults filled in.
func Match(rules []Rule, err error) Rule {
	var matched Rule
	for _, rule := range rules {
		if rule.When == nil || rule.When(err) {
			matched = rule
			break
		}
	}
	matched.Attempts = cmp.Or(matched.Attempts, 10)
	matched.Delay = cmp.Or(matched.Delay, time.Second)
	matched.MaxDelay = cmp.Or(matched.MaxDelay, max(5*time.Minute, matched.Delay))
	return matched
}

// Pause returns the wait after that many failed attempts.
func (r Rule) Pause(failed int) time.Duration { return Backoff(r.Delay, r.MaxDelay, failed) }

// Backoff doubles first for each failure after the first, up to longest, and
// returns a random time in the upper half of that, so that callers who failed together part ways.
func Backoff(first, longest time.Duration, failed int) time.Duration {
	pause := min(first, longest)
	for ; failed > 1 && pause < longest; failed-- {
		pause += min(pause, longest-pause)
	}
	return pause - rand.N(pause/2+1)
}

// PermanentError asks for no more attempts.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }

// LaterError asks for another try at a time, which costs no attempt.
type LaterError struct {
	At  time.Time
	Err error
}

func (e *LaterError) Error() string {
	if e.Err == nil {
		return "the handler asked to be tried again later"
	}
	return e.Err.Error()
}

func (e *LaterError) Unwrap() error { return e.Err }
