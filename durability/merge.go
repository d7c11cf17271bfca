package durability

import (
	"context"
	"time"
)

// Merger is a [Store] that can make one of several waiting entries. bus.Unique and bus.Debounce need it.
//
// Storing an entry never looks at the others, so senders do not wait for each other.
// They merge when a worker is about to start one, which is after all of their commits.
type Merger interface {
	// MergeWaiting decides, by position, whether each leased entry starts. An entry
	// with a [Merge] waits until it is told to start, even under a lease. Of those that
	// wait with one key, it keeps one and deletes the others. Any other entry starts.
	//
	// It wraps [ErrNeedsMigration] on a schema that is too old, even for no receipts.
	MergeWaiting(ctx context.Context, receipts []Receipt) ([]MergeOutcome, error)
}

// Merge says which entries are to become one, and which of them is kept.
type Merge struct {
	// Key is the same for those entries, and they agree on KeepLast.
	Key []byte
	// KeepLast keeps the last that was stored. It becomes due no later than the
	// earliest Limit among them, and once that has passed, it no longer waits.
	// Otherwise the first is kept, unless its Limit comes before it can start.
	KeepLast bool
	// Limit counts from when the entry is stored. Zero is none.
	Limit time.Duration
}

// MergeOutcome is what [Merger.MergeWaiting] decided for one receipt.
type MergeOutcome uint8

const (
	// MergeStart says that the entry is to run, and no longer waits.
	MergeStart MergeOutcome = iota + 1
	// MergeGone says that the entry was deleted in favor of another, or that the receipt no longer holds it.
	MergeGone
	// MergeAgain says that there were too many entries for one call.
	MergeAgain
)
