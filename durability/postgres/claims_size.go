package postgres

import (
	"sync/atomic"
	"time"
)

const (
	// With default costs, the planner stops reading a table whole at about 8 pages.
	largeTablePages = 64
	// A table cannot lose a page until its claims have expired and been swept, and a vacuum has followed.
	largeTableTrust = time.Second
)

// claimsSize knows when the claims table is so large that any plan made now goes by
// its index. That is for a route's connection, which has none of the store's [settings].
// A statement that runs only at such times is never planned at others.
type claimsSize struct{ seenLarge atomic.Pointer[time.Time] }

func (c *claimsSize) sawClaimOn(page uint32) {
	if page >= largeTablePages {
		c.seenLarge.Store(new(time.Now()))
	}
}

func (c *claimsSize) isLarge() bool {
	seen := c.seenLarge.Load()
	return seen != nil && time.Since(*seen) < largeTableTrust
}
