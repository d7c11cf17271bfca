package durability

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/gulobus/gulo/dedup"
)

// Store keeps envelopes, claims and the handlers' own data in one database, so
// that one transaction can cover them all. Open one with package postgres or sqlite,
// and give it to bus.Options.Store, which without one keeps its queues in memory.
//
// Implement it only for another database, and prove it with package storetest. It
// must be safe for concurrent use. Names and error texts reach it as valid UTF-8 without NUL.
type Store interface {
	dedup.Store
	Queues
	Inspector

	// PrepareEnvelopes creates or migrates all but the claims' tables. Many
	// instances may call it at once.
	PrepareEnvelopes(ctx context.Context) error

	// Begin opens a transaction for a handler. ctx bounds only the wait for it.
	Begin(ctx context.Context, isolation sql.IsolationLevel) (Tx, error)

	// Watch calls wake with the name of a queue on which another instance may
	// have stored work, until ctx ends or the connection is lost, and returns
	// why. It first calls wake with "" to say that it is listening. A store with
	// no way to listen does that, and waits for ctx. Polling covers whatever it misses.
	Watch(ctx context.Context, wake func(queue string)) error

	// SweepEnvelopes deletes up to limit rows that have outlived their use:
	// inbox keys past their retention, activity older than a day, and the
	// store's own leftovers. It returns how many it deleted.
	SweepEnvelopes(ctx context.Context, limit int) (int, error)
}

// Outbox stores entries. One that a store makes from the user's own
// transaction stores them if and only if that transaction commits. Pass that one
// to bus.Through, to send a message together with writes made outside a handler.
type Outbox interface {
	// Enqueue stores all of the entries, in order, or none.
	Enqueue(ctx context.Context, entries []Entry) error
}

// Queues is the part of a [Store] that workers use. A worker fetches an entry, renews
// its lease while the handler runs, and settles it. Losing an entry to another worker
// is no error: Renew and Settle report false for it.
type Queues interface {
	Outbox

	// Fetch leases up to limit entries of a queue, those due first, each with a
	// new token. It takes entries whose lease has lapsed too. Of each group only
	// the first stored is ever handed out, and no other until that one is gone.
	Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]Delivery, error)

	// Renew makes each receipt's lease end that long from now, and reports by
	// position whether its token still holds the entry.
	Renew(ctx context.Context, receipts []Receipt, lease time.Duration) ([]bool, error)

	// Settle ends deliveries, and reports by position whether each receipt's
	// token still held the entry. Where it did not, nothing changes.
	// It must not keep the slice, which is used again.
	Settle(ctx context.Context, settlements []Settlement) ([]bool, error)

	// Cancel deletes the entries with a ticket that no worker holds, and returns how many.
	Cancel(ctx context.Context, ticket string) (int, error)
}

// Entry is one message waiting for one handler, so an event has one for each
// subscriber. The bus makes entries, and a store keeps them. One with neither At nor Delay is due at once.
type Entry struct {
	Queue string
	// Name is the message's wire name, and Handler its handler's.
	Name, Handler string
	// MessageID is the envelope's ID.
	MessageID string
	// Envelope is a message.Envelope in its binary form.
	Envelope []byte
	// Group, if set, orders the entry among those of its queue with the same group.
	Group string
	// Ticket, if set, is the name by which the entry can be canceled.
	Ticket string

	// At, if set, is when the entry is due. Otherwise it is due Delay from now,
	// by the store's clock. Fetch leaves these and the fields below unset.
	At    time.Time
	Delay time.Duration

	// InboxKey, if set, is remembered for InboxRetention. An entry whose key is
	// remembered already, or came earlier in the same call, is dropped without an error.
	InboxKey       []byte
	InboxRetention time.Duration

	// Failure, if set, stores the entry as a dead letter instead.
	Failure *Failure
	// Merge is set only for a store that is a [Merger].
	Merge *Merge
}

// Receipt is a worker's hold on an entry. It comes with a [Delivery], and is needed to
// renew or settle it. It holds nothing once another fetch has taken the entry.
type Receipt struct {
	// Sequence identifies the entry, and is never used for another.
	Sequence int64
	// Token fences the entry: each Fetch sets a new one.
	Token int64
}

// Delivery is an entry that a worker has leased, as [Queues.Fetch] returns it. Unless it
// is settled or renewed within the lease, it is fetched again. On a first delivery its counts are zero.
type Delivery struct {
	Entry
	Receipt
	// Attempts is the Failure.Attempts of the entry's last Retry, or 0.
	Attempts int
	// Lapses counts the fetches, this one included, that took the entry from a
	// worker whose lease had lapsed. Lapsed says whether this one did.
	Lapses int
	Lapsed bool
}

// Outcome tells a store what to do with an entry whose delivery has ended. Zero is not an outcome.
type Outcome uint8

const (
	// Done deletes the entry.
	Done Outcome = iota + 1
	// Retry makes the entry due again after a delay. It keeps its place in its group.
	Retry
	// Dead makes the entry a dead letter, which lets its group move on.
	Dead
)

// Settlement asks [Queues.Settle] to end one delivery. It changes nothing if its receipt no longer holds the entry.
type Settlement struct {
	Receipt
	Outcome Outcome
	// Delay is set for Retry.
	Delay time.Duration
	// Failure is set for Retry and Dead.
	Failure Failure
}

// Failure says why an entry was not handled. A store keeps the latest with a retry or a
// dead letter, for operators to read and for the count of attempts to survive a restart.
type Failure struct {
	// Reason is a stable UPPER_SNAKE name, such as "ATTEMPTS_EXHAUSTED".
	Reason string
	// Error is the text of the last error.
	Error string
	// Attempts counts the failed attempts so far.
	Attempts int
}

// Tx is a handler's transaction, as the bus drives it. A store implements it, and
// handlers use postgres.Tx or sqlite.Tx instead. It is not safe for concurrent use,
// and ends with one call of Commit or Rollback.
type Tx interface {
	// Savepoint marks the start of a nested handler's writes. Calls nest.
	Savepoint(ctx context.Context) error
	// EndSavepoint ends the latest savepoint, and undoes its writes unless keep is set.
	EndSavepoint(ctx context.Context, keep bool) error

	// Cancel is [Queues.Cancel] within the transaction.
	Cancel(ctx context.Context, ticket string) (int, error)

	// Commit adds the seal to the transaction and commits both, or neither. It
	// returns ErrFenced unless every token in the seal still owns its entry or its
	// running claim, so that one seal can never commit twice. It
	// wraps ErrUnavailable if the store was lost, the outcome is unknown, or a
	// conflict means that a retry may work. Any other error is the handler's
	// fault, such as a deferred constraint, and nothing was committed.
	Commit(ctx context.Context, seal Seal) error

	// Rollback undoes the transaction. It wraps ErrUnavailable if the connection had been lost.
	Rollback(ctx context.Context) error
}

// Seal is what Gulo commits together with a handler's writes, so that the work and the
// record of it cannot come apart. [Tx.Commit] applies it. The zero Seal adds nothing.
type Seal struct {
	// Entries are the messages that the handler sent.
	Entries []Entry
	// Delivery, if set, is the handled entry, which is deleted.
	Delivery *Receipt
	// MoreDeliveries are the rest of a batch, which are deleted too. Only a [BatchSealer] gets any.
	MoreDeliveries []Receipt
	// Claims each settle a claim that was taken before the transaction began.
	Claims []dedup.Change
	// NestedClaims each settle a claim that may have been taken since, which a
	// snapshot does not show. None is AtMostOnce.
	NestedClaims []dedup.Change
}

var (
	// ErrFenced means that another owner has taken over a claim or an entry, and nothing was committed.
	ErrFenced = errors.New("another owner has taken over the work")
	// ErrUnavailable means that a transaction failed for a reason that may pass.
	ErrUnavailable = errors.New("the transaction did not finish")
)
