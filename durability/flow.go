package durability

import (
	"context"
)

// FollowUpSettler is a [Store] that can store an entry in the commit that ends
// another's delivery. handlers.OnDead needs it.
type FollowUpSettler interface {
	// SettleWithFollowUps is [Queues.Settle] for deliveries that are Done or Dead.
	// Where a receipt's token still holds its entry, it also stores the follow-up in
	// the same position, due now. Of a follow-up, only the fields up to Envelope are set.
	SettleWithFollowUps(ctx context.Context, settlements []Settlement, followUps []Entry) ([]bool, error)
}
