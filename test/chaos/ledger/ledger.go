// Package ledger holds what clients were told and what took effect, and checks
// the one against the other. It knows nothing of Gulo.
package ledger

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Effect is one committed run of a handler.
type Effect struct {
	Key string
	// Receipt is made afresh by each run, and is its reply.
	Receipt string
	// Sent is how many messages the run sent, numbered from 0.
	Sent int
	// Optional is how many further numbers may be handled once, or not at all:
	// those of a subscriber that the sender need not have known yet.
	Optional int
}

// FollowUp is one committed run of the handler of a message that an [Effect] sent.
type FollowUp struct {
	Cause  string // the sender's receipt
	Number int
}

// Books is everything that took effect.
type Books struct {
	Effects   []Effect
	FollowUps []FollowUp
	Checkouts []Checkout
}

// History is what clients were told. It is safe for concurrent use.
type History struct {
	mu   sync.Mutex
	keys map[string]*told
}

type told struct {
	acknowledged, unknown, ranAgain bool
	receipts                        []string // distinct
}

func (h *History) note(key string, change func(*told)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keys == nil {
		h.keys = map[string]*told{}
	}
	if h.keys[key] == nil {
		h.keys[key] = new(told)
	}
	change(h.keys[key])
}

// Asked notes that a client has begun to use key.
func (h *History) Asked(key string) { h.note(key, func(*told) {}) }

// Acknowledged notes that a client was promised the key's effect. The receipt
// is empty if the promise came without a reply.
func (h *History) Acknowledged(key, receipt string) {
	h.note(key, func(t *told) {
		t.acknowledged = true
		if receipt != "" && !slices.Contains(t.receipts, receipt) {
			t.receipts = append(t.receipts, receipt)
		}
	})
}

// Unknown notes that a client was told that the key will not run again, and may or may not have taken effect.
func (h *History) Unknown(key string) { h.note(key, func(t *told) { t.unknown = true }) }

// RanAgain notes that a key which had been answered from the store was later treated as new.
func (h *History) RanAgain(key string) { h.note(key, func(t *told) { t.ranAgain = true }) }

// Flaw is one way to break the promise.
type Flaw string

// The flaws that [History.Check] looks for.
const (
	Lost           Flaw = "acknowledged keys with no effect"
	Doubled        Flaw = "keys with more than one effect"
	UnequalReplies Flaw = "keys with unequal replies"
	FalseReply     Flaw = "replies from a run that did not commit"
	Stuck          Flaw = "keys that never got a final answer"
	Forgotten      Flaw = "finished keys that the store forgot"
	Unasked        Flaw = "effects that nobody asked for"
	MessageLost    Flaw = "committed messages with no effect"
	MessageDoubled Flaw = "committed messages with more than one effect"
	MessageLeaked  Flaw = "messages from a run that did not commit"
)

// Flaws lists the keys or messages that show each flaw. It is empty if the promise was kept.
type Flaws map[Flaw][]string

// Check compares the history with the books.
func (h *History) Check(books Books) Flaws {
	h.mu.Lock()
	defer h.mu.Unlock()
	flaws := Flaws{}
	receipts := map[string][]string{}
	for _, effect := range books.Effects {
		receipts[effect.Key] = append(receipts[effect.Key], effect.Receipt)
		flaws.addIf(h.keys[effect.Key] == nil, Unasked, effect.Key)
	}
	for key, told := range h.keys {
		committed := receipts[key]
		flaws.addIf(told.acknowledged && len(committed) == 0, Lost, key)
		flaws.addIf(len(committed) > 1, Doubled, key)
		flaws.addIf(len(told.receipts) > 1, UnequalReplies, key)
		flaws.addIf(!told.acknowledged && !told.unknown, Stuck, key)
		flaws.addIf(told.ranAgain, Forgotten, key)
		for _, receipt := range told.receipts {
			flaws.addIf(!slices.Contains(committed, receipt), FalseReply, key)
		}
	}
	flaws.checkMessages(books)
	flaws.checkCheckouts(books.Checkouts)
	return flaws
}

func (f Flaws) checkMessages(books Books) {
	handled := map[FollowUp]int{}
	for _, followUp := range books.FollowUps {
		handled[followUp]++
	}
	for _, effect := range books.Effects {
		for number := range effect.Sent + effect.Optional {
			sent, name := FollowUp{effect.Receipt, number}, fmt.Sprintf("%s#%d", effect.Key, number)
			f.addIf(handled[sent] == 0 && number < effect.Sent, MessageLost, name)
			f.addIf(handled[sent] > 1, MessageDoubled, name)
			delete(handled, sent)
		}
	}
	for leaked := range handled {
		f.addIf(true, MessageLeaked, fmt.Sprintf("%s#%d", leaked.Cause, leaked.Number))
	}
}

func (f Flaws) addIf(found bool, flaw Flaw, example string) {
	if found {
		f[flaw] = append(f[flaw], example)
	}
}

// Err counts each flaw and gives a few examples, or is nil if there are none.
func (f Flaws) Err() error {
	if len(f) == 0 {
		return nil
	}
	var report string
	for _, flaw := range slices.Sorted(maps.Keys(f)) {
		examples := slices.Sorted(slices.Values(f[flaw]))
		report += fmt.Sprintf("\n  %s: %d, such as %q", flaw, len(examples), examples[:min(len(examples), 5)])
	}
	return fmt.Errorf("the promise was broken:%s", report)
}
