package queue

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

func TestEachOutcomeHasItsVerdict(t *testing.T) {
	errBoom := errors.New("boom")
	refused := message.Errorf(message.PermissionDenied, "no")
	const before = 1 // attempts spent already
	for name, c := range map[string]struct {
		outcome  outcome
		kind     port.EventKind
		attempts int
	}{
		"success":                          {outcome{}, port.Handled, 0},
		"replay":                           {outcome{replayed: true}, port.Refused, 0},
		"failure":                          {outcome{err: errBoom, stage: work.Running}, port.Retried, before + 1},
		"last failure":                     {outcome{err: errBoom, stage: work.Running, rules: []retry.Rule{{Attempts: 2}}}, port.Dead, before + 1},
		"discarding rule":                  {outcome{err: errBoom, stage: work.Running, rules: []retry.Rule{{Attempts: 2, Discard: true}}}, port.Discarded, before + 1},
		"kept failure during a stop":       {outcome{err: errmark.With(errBoom, errmark.HadEffect), stage: work.Running, interrupted: true}, port.Dead, before + 1},
		"stop":                             {outcome{err: errBoom, stage: work.Running, interrupted: true}, port.Retried, before},
		"own claim in flight":              {outcome{err: dedup.ErrInFlight, stage: work.Claiming}, port.Retried, before},
		"another's claim in flight":        {outcome{err: dedup.ErrInFlight, stage: work.Running}, port.Retried, before + 1},
		"own store away":                   {outcome{err: dedup.ErrStoreUnavailable, stage: work.Running, metOutage: true}, port.Retried, before},
		"another's store away":             {outcome{err: dedup.ErrStoreUnavailable, stage: work.Running}, port.Retried, before + 1},
		"own duplicate":                    {outcome{err: dedup.ErrDuplicate, stage: work.Claiming}, port.Refused, 0},
		"a nested call's duplicate":        {outcome{err: dedup.ErrDuplicate, stage: work.Running}, port.Retried, before + 1},
		"refusal before the handler":       {outcome{err: refused, stage: work.Admitting}, port.Dead, before},
		"other failure before the handler": {outcome{err: errBoom, stage: work.Admitting}, port.Retried, before + 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.outcome.attempts, c.outcome.lease = before, time.Second
			c.outcome.rules = append(c.outcome.rules, retry.Rule{Attempts: 10, Delay: time.Second})
			decided := decide(c.outcome)
			assert.Equal(t, c.kind, decided.kind)
			assert.Equal(t, c.attempts, decided.attempts)
		})
	}
}
