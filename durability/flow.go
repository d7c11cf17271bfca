package durability

import (
	"context"
	"time"
)

// FollowUpSettler is a [Store] that can store an entry in the commit that ends
// another's delivery. handlers.OnDead needs it.
type FollowUpSettler interface {
	// SettleWithFollowUps is [Queues.Settle] for deliveries that are Done or Dead.
	// Where a receipt's token still holds its entry, it also stores the follow-up in
	// the same position, due now. Of a follow-up, only the fields up to Envelope are set.
	SettleWithFollowUps(ctx context.Context, settlements []Settlement, followUps []Entry) ([]bool, error)
}

// LimitedFetcher is a [SelectiveFetcher] that holds a queue to limits across all
// instances, by its own clock. A queue's Rate and GlobalConcurrency need it.
type LimitedFetcher interface {
	// FetchLimited is FetchSelected for no more entries than the limits allow now. It
	// wraps [ErrNeedsMigration] on a schema that is too old, even where selection.Limit is 0.
	FetchLimited(ctx context.Context, selection Selection, limits Limits) (LimitedFetch, error)
}

// Limits bound what is leased from one queue. The zero value bounds nothing.
type Limits struct {
	// Rate is how many tokens the queue's bucket gains in a second, and Burst, which
	// is at least 1, how many it holds. It starts full, and each lease takes a token.
	Rate, Burst float64
	// Unused is how many tokens to put back first, since their entries never ran.
	Unused int
	// Concurrency is the most live leases. A lapsed lease that it stops counting must
	// lose its token, so that a late renewal cannot bring it back.
	Concurrency int
}

// LimitedFetch is what [LimitedFetcher.FetchLimited] leased, and what it left.
type LimitedFetch struct {
	Deliveries []Delivery
	// More is as for FetchSelected.
	More bool
	// Wait is set if less than a token is left, to the time until there is one.
	Wait time.Duration
	// Full says that no further lease is allowed until one ends.
	Full bool
}

// QueuePauser is a [Registry] that keeps which queues an operator has paused.
type QueuePauser interface {
	// SetQueuePaused adds a queue to [Roster.Paused] or removes it, and raises the revision.
	SetQueuePaused(ctx context.Context, queue string, paused bool) error
}

// BatchSealer is a [Store] whose commits heed [Seal.MoreDeliveries]. handlers.Batch needs it.
type BatchSealer interface {
	// SealsBatches only marks the store.
	SealsBatches()
}

// TimeAdvancer is a [Store] that a test can age, as bustest's Advance does. Never use it in production.
type TimeAdvancer interface {
	// AdvanceTime acts as if that much time had passed for delays, rates, merges, sagas, the inbox and the windows of finished claims. Leases stay as they are.
	AdvanceTime(ctx context.Context, by time.Duration) error
}
