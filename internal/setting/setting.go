// Package setting holds the defaults that more than one package applies.
package setting

import "time"

// The defaults of durability.Options.
const (
	DeduplicationWindow = 24 * time.Hour
	Lease               = 30 * time.Second
	SweepInterval       = 5 * time.Minute
	InboxRetention      = 24 * time.Hour
	HandlerGrace        = 5 * time.Minute
	StoreTimeout        = 5 * time.Second
	TransactionWait     = 30 * time.Second
	MaxWaitingCalls     = 8192
	MaxReplyBytes       = 1 << 20
)

// MinLease is the shortest lease that leaves time for a renewal.
const MinLease = 10 * time.Millisecond

// MaxBodyBytes is the default limit on a request or a message.
const MaxBodyBytes = 4 << 20
