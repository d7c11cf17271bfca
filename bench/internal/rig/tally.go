package rig

import (
	"fmt"
	"hash/maphash"
	"sync/atomic"
)

var seed = maphash.MakeSeed()

// Tally counts texts and sums their hashes, so that a lost text and a doubled
// one do not cancel out. It is safe for concurrent use.
type Tally struct {
	count atomic.Int64
	sum   atomic.Uint64
}

// Add counts one text.
func (t *Tally) Add(text string) {
	t.sum.Add(maphash.String(seed, text))
	t.count.Add(1)
}

// Count returns how many texts were added.
func (t *Tally) Count() int { return int(t.count.Load()) }

// Match fails unless t holds exactly the texts of calls.
func (t *Tally) Match(calls *Tally) error {
	if t.Count() != calls.Count() {
		return fmt.Errorf("%d calls had %d effects", calls.Count(), t.Count())
	}
	if t.sum.Load() != calls.sum.Load() {
		return fmt.Errorf("%d calls had as many effects, but not one each", calls.Count())
	}
	return nil
}
