package sagas

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

// Keeper is the ability of a durability.Store that keeps sagas.
type Keeper interface{ Sagas() Store }

// ErrNoKeeper is why a store cannot be used for sagas.
var ErrNoKeeper = errors.New("sagas need the store in PostgreSQL or the one in SQLite, and any decorator around it needs an Unwrap method")

// StoreOf returns nil unless store, or one that it decorates, keeps sagas.
func StoreOf(store durability.Store) Store {
	if keeper, ok := ability.Find[Keeper](store); ok {
		return keeper.Sagas()
	}
	return nil
}

// Store keeps instances. Its transactions are a [Tx].
//
// When a message with a saga's ticket becomes a dead letter, the store records a
// trouble for its instance. A replay removes the trouble, and a discard marks it.
// Each of the three also stores a review, unless the letter is a review itself.
type Store interface {
	// Ready wraps durability.ErrNeedsMigration on a schema that is too old. No other method works then.
	Ready(ctx context.Context) error

	// Read returns false if there is no such instance.
	Read(ctx context.Context, key Key) (Stored, bool, error)
	// List returns up to limit instances that match, newest first.
	List(ctx context.Context, filter Filter, limit int) ([]Summary, error)
	// CountStuck returns how many instances of each saga have a trouble.
	CountStuck(ctx context.Context) (map[string]int, error)

	// Pending returns what an instance waits for at one moment, with up to limit items in each list.
	Pending(ctx context.Context, key Key, limit int) (Pending, error)
	// HasTrouble reports whether that dead letter is still some instance's trouble.
	HasTrouble(ctx context.Context, letter int64) (bool, error)
	// HasBacklog reports whether any message that the instance has released is still in a queue.
	HasBacklog(ctx context.Context, key Key, queue string) (bool, error)

	// Link gives a leased message the instance's ticket for [LinkStep], and makes a placeholder if there is no instance.
	Link(ctx context.Context, ask Ask) error
}

// TurnTaker is a [Store] that can give a queued message the turn without a transaction.
// The turn then lasts until a [Change] commits or the message's lease ends.
type TurnTaker interface {
	// TakeTurns answers by position. No two of asks have the same key.
	TakeTurns(ctx context.Context, asks []Ask) ([]Turn, error)
}

// Tx is a store's transaction. Its errors are classed as those of durability.Tx.Commit.
type Tx interface {
	// TakeSagaTurn takes the turn until the transaction ends, and does not wait for
	// it. Unless it is taken, the transaction must be rolled back to before the call.
	TakeSagaTurn(ctx context.Context, ask Ask) (Turn, error)
	// SaveSaga fails with durability.ErrFenced if the turn has been lost.
	SaveSaga(ctx context.Context, change *Change) error
}

// TxOf finds the [Tx] in a transaction, or behind its decorators.
func TxOf(outermost durability.Tx) (Tx, error) {
	found, ok := ability.Find[Tx](outermost)
	if !ok {
		return nil, fmt.Errorf("the store's transactions are %T, which keep no sagas: if that is a decorator's, give it an Unwrap() durability.Tx method", outermost)
	}
	return found, nil
}

// Ask asks for the turn, which is the sole right to change an instance.
type Ask struct {
	Key Key
	// Creates makes a placeholder with Identity and Queue if there is no instance.
	Creates bool
	Identity
	Queue string
	// Receipt is the lease on the message that asks, if there is one.
	Receipt durability.Receipt
}

// PlaceholderLife is how long a placeholder is kept with nothing parked and no trouble.
const PlaceholderLife = time.Minute

// Outcome says whether a turn was taken.
type Outcome uint8

// The outcomes.
const (
	// Busy says that another has the turn.
	Busy Outcome = iota
	Taken
	// Missing says that there is no such instance, and that none was to be created.
	Missing
	// Outdated says that the transaction's snapshot is older than the instance.
	Outdated
)

// Turn answers an [Ask]. The other fields are set if it was taken.
type Turn struct {
	Outcome Outcome
	// Token fences the change.
	Token  int64
	Status Status
	Identity
	Queue         string
	State, Record []byte
}

// KeepAsBefore is the [Change.KeepFor] that leaves the time of an instance's sweep as it is.
const KeepAsBefore = -time.Second

// HistoryBytes is how much of the end of its history an instance keeps.
const HistoryBytes = 16 << 10

// Change ends a turn. A store applies its fields in this order.
type Change struct {
	Key    Key
	Token  int64
	Status Status
	Queue  string
	// State is nil to leave it as it is, and History is added to what is there.
	State, Record, History []byte
	// KeepFor is how long until the instance may be swept. Zero is never.
	KeepFor time.Duration

	// Cancels delete messages that no worker holds.
	Cancels []Cancel
	// Park, if set, is the sequence of a message to copy to the instance, where it expires after ParkFor.
	Park    int64
	ParkFor time.Duration
	// Release moves the parked messages to Queue, in the order of their sequences and in the instance's group.
	Release bool
	// Expire, if set, makes dead letters of the parked messages that have expired.
	Expire *durability.Failure
	// Noted marks troubles as [Item.Noted].
	Noted []int64
	// Resolved deletes troubles and their dead letters. The change is fenced if one has gone already.
	Resolved []int64
}

// Cancel selects the messages with a ticket, or only the one with MessageID if that is set.
type Cancel struct{ Ticket, MessageID string }

// Bytes is about the change's size on the wire.
func (c *Change) Bytes() int { return len(c.State) + len(c.Record) + len(c.History) }

// Summary is an instance as a list shows it.
type Summary struct {
	// Number grows with each instance.
	Number int64
	Identity
	Status               Status
	Stuck                bool
	CreatedAt, ChangedAt time.Time
}

// Stored is a whole instance.
type Stored struct {
	Summary
	State, Record, History []byte
}

// Filter selects the instances that match all of its set fields.
type Filter struct {
	Identity
	Status       Status
	Stuck        bool
	BeforeNumber int64
}

// Pending is what an instance waits for.
type Pending struct {
	// Commands are waiting, running, or parked by another instance.
	Commands, Timers []Item
	// Parked has those first that expire first, and Troubles those that are not noted.
	Parked, Troubles []Item
	// CommandDead says that some trouble, listed or not, is a command's.
	CommandDead bool
}

// Item is a message that an instance waits for, or a trouble.
type Item struct {
	Link                     Link
	Name, Handler, MessageID string
	// DueIn is how long until it is due, or until it expires if it is parked. It may be zero or less.
	DueIn time.Duration
	// Failure is its last, if it has had one.
	durability.Failure

	// The rest is for a trouble. Letter is its dead letter's ID.
	Letter int64
	// Noted says that a review has seen it, and Discarded that its letter is gone unhandled.
	Noted, Discarded bool
}

// Add puts an item in the list that a store's query has named.
func (p *Pending) Add(list string, item Item) {
	switch list {
	case "commands":
		p.Commands = append(p.Commands, item)
	case "timers":
		p.Timers = append(p.Timers, item)
	case "parked":
		p.Parked = append(p.Parked, item)
	case "troubles":
		p.Troubles = append(p.Troubles, item)
	case "dead command":
		p.CommandDead = true
	}
}
