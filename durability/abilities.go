package durability

import (
	"context"
	"errors"
	"time"
)

// SealCommitter is a [Store] that can commit a seal without a handler's
// transaction. Without it, a handler that has none must wait for one in order to
// finish, and its lease may lapse meanwhile.
type SealCommitter interface {
	// CommitSeal is Begin followed by [Tx.Commit], with the same errors. It never
	// waits for a connection that handlers can hold.
	CommitSeal(ctx context.Context, seal Seal) error
}

// OutageDetector is a [Store] that knows which of its driver's errors are no
// fault of the handler that met them. Without it, such an error costs a queued
// message an attempt unless the connection was lost too.
type OutageDetector interface {
	// IsOutage reports whether err, as a transactional handler returned it, says
	// that the database could not serve anyone: it was read-only, out of space or shutting down.
	IsOutage(err error) bool
}

// SelectiveFetcher is a [Store] that can choose which entries to lease. Without
// it, a worker leases whatever is due and puts back what it cannot start, and
// nothing bounds the size of a fetch.
type SelectiveFetcher interface {
	// FetchSelected is [Queues.Fetch] for the entries that match. It leaves the
	// others untouched, and their number does not slow it. more reports that
	// MaxBytes cut the fetch short.
	FetchSelected(ctx context.Context, selection Selection) (fetched []Delivery, more bool, err error)
}

// Selection says which of a queue's due entries to lease. Each field after Lease selects all while it is zero.
type Selection struct {
	Queue string
	// Limit is the most entries to lease, and Lease for how long.
	Limit int
	Lease time.Duration

	// MaxBytes bounds the total size of the envelopes. The first entry is leased whatever its size.
	MaxBytes int
	// Only lists the handlers whose entries are wanted, and Except those whose entries are not.
	Only, Except []string
	// FewerLapses passes over an entry whose Delivery.Lapses would be that many or more.
	FewerLapses int
	// OverdueBy passes over an entry that has been due for less than that.
	OverdueBy time.Duration

	// Holder is the ID of the instance that asks, if it has one. It selects nothing, and a store may ignore it.
	Holder string
}

// QueueLister is a [Store] that can name its queues without counting their
// entries. Every instance asks now and then, to find work that a deploy has left
// behind. Without it, they call [Inspector.QueueStats].
type QueueLister interface {
	// QueueNames returns the name of each queue that holds an entry which is due. It may name other queues too.
	QueueNames(ctx context.Context) ([]string, error)
}

// ErrNeedsMigration is the error of an optional interface whose tables the
// database lacks, because the store may not migrate it. Match it with errors.Is. The
// cure is to apply the store's MigrationSQL, or to run `gulo migrate up`.
var ErrNeedsMigration = errors.New("the store's schema is too old for this feature")

// ErrNotCommitted is wrapped beside [ErrUnavailable] by a store that knows that a
// commit did not happen, as when it got no connection. The bus may then try again.
var ErrNotCommitted = errors.New("nothing was committed")
