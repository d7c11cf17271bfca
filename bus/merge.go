package bus

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Unique drops the message if another with the same name waits for the same
// handler, from the same tenant. Use it for work that need not queue up, such as
// "refresh this customer's total". One that has started does not count, so a run
// always starts after the last sender's commit.
//
// The send fails for a blank name, together with [Group] or [Debounce], for a handler
// with a deduplication policy, and on a bus with no store.
func Unique(name string) SendOption {
	return sendOption(func(s *sending) { s.merge.unique, s.merge.name = true, name })
}

// Debounce makes the message due after quiet, and replaces the one with the same
// name that waits for the same handler, from the same tenant. Use it to act once,
// with the latest data, on a burst of changes. Sends that never stop cannot put the
// run off beyond ten times quiet from the first of them, or the [DebounceLimit].
//
// The send fails as under [Unique], unless quiet is positive, and together with [Delay] or [At].
func Debounce(name string, quiet time.Duration) SendOption {
	return sendOption(func(s *sending) { s.merge.debounce, s.merge.name, s.merge.quiet = true, name, quiet })
}

// DebounceLimit sets how long later sends may put off a message with [Debounce]. It must be positive.
func DebounceLimit(limit time.Duration) SendOption {
	return sendOption(func(s *sending) { s.merge.limited, s.merge.limit = true, limit })
}

// merging is what Unique, Debounce and DebounceLimit have said about a send.
type merging struct {
	unique, debounce, limited bool
	name                      string
	quiet, limit              time.Duration
}

func (m merging) option() string {
	if m.unique {
		return "bus.Unique"
	}
	return "bus.Debounce"
}

// prepareMerge checks a send that has one of the options, and marks its envelope.
func (from *sender) prepareMerge(ctx context.Context, s *sending) error {
	m := &s.merge
	err := s.checkMerge()
	if err != nil {
		return message.Errorf(message.InvalidArgument, "%w", err)
	}
	if from.queues.Abilities().Merges == nil {
		return fmt.Errorf("%s %s", m.option(), needsStore("Merger"))
	}
	err = from.queues.CheckMerges(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", m.option(), err)
	}

	Header(queue.MergeHeader, "1").applyToSend(s)
	switch {
	case m.debounce:
		m.limit = cmp.Or(m.limit, 10*min(m.quiet, math.MaxInt64/10))
		s.delay = min(m.quiet, m.limit)
	case !s.envelope.ExpiresAt.IsZero():
		m.limit = max(time.Until(s.envelope.ExpiresAt), time.Microsecond)
	}
	return nil
}

func (s *sending) checkMerge() error {
	m := s.merge
	switch err := text.CheckName(strings.TrimSpace(m.name)); {
	case m.limited && !m.debounce:
		return errors.New("bus.DebounceLimit needs bus.Debounce")
	case m.unique && m.debounce:
		return errors.New("a send cannot have both bus.Unique and bus.Debounce")
	case err != nil:
		return fmt.Errorf("the name in %s %w", m.option(), err)
	case s.envelope.Group != "":
		return fmt.Errorf("a send with %s cannot have a bus.Group, since dropping a message would break its order", m.option())
	case m.debounce && (s.delay > 0 || !s.at.IsZero()):
		return errors.New("bus.Debounce sets when the message is due: remove bus.Delay or bus.At")
	case m.debounce && m.quiet <= 0:
		return fmt.Errorf("the quiet time in bus.Debounce is %s: make it positive", m.quiet)
	case m.limited && m.limit <= 0:
		return fmt.Errorf("the bus.DebounceLimit is %s: make it positive", m.limit)
	}
	return nil
}

func (m merging) checkRecipients(recipients []*binding) error {
	for _, to := range recipients {
		if (m.unique || m.debounce) && to.IsGuarded() {
			return fmt.Errorf("%s cannot be used for %s, which has a deduplication policy: "+
				"a repeat could take a new message's place and then be refused, so that neither ran", m.option(), to.Operation)
		}
	}
	return nil
}

// forEntry returns nil for an ordinary send. Its key is stored, and must never change.
func (m merging) forEntry(entry *durability.Entry, tenant string) *durability.Merge {
	if !m.unique && !m.debounce {
		return nil
	}
	// A queue that a deploy leaves behind is worked late. A stale payload must not run from there after
	// the last one, but neither should a unique send be dropped for a message that is stranded there.
	within := entry.Queue
	if m.debounce {
		within = ""
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%t %x %x %x %x", m.debounce, within, entry.Handler, tenant, m.name))
	return &durability.Merge{Key: key[:], KeepLast: m.debounce, Limit: m.limit}
}
