package dedup

import (
	"context"
	"time"
)

// Store keeps claims. Package durability/storetest proves an implementation.
// Every time that it stores or compares comes from its own clock.
type Store interface {
	// PrepareClaims makes the store ready, creating or migrating what claims
	// need. Many instances may call it at once.
	PrepareClaims(ctx context.Context) error

	// WriteClaims applies each change atomically, in any order, and returns one
	// answer for each, by position, once they are durable. A batch holds at most
	// one ActionClaim for an ID. Rather than wait long for a lock, it answers
	// Busy. After an error, any of the changes may have been applied. It must
	// return once ctx ends, and must not keep the slice, which is used again.
	WriteClaims(ctx context.Context, changes []Change) ([]Answer, error)

	// SweepClaims deletes up to limit claims that no longer answer for their
	// keys, skips locked ones, and returns how many it deleted. A claim whose
	// lease lapsed may stay until one window after it was taken.
	SweepClaims(ctx context.Context, limit int) (int, error)

	// FindClaims returns up to limit claims made with a client's key, by any
	// caller and for any operation, newest first.
	FindClaims(ctx context.Context, key string, limit int) ([]ClaimInfo, error)

	// ForceClaim is an operator's ActionRelease or ActionSettle, which need no
	// token. The first deletes a claim in any state. The second makes a claim
	// that is StateUnknown or StateLapsed into StateDone, for one window. It
	// reports whether it changed anything.
	ForceClaim(ctx context.Context, id ID, action Action) (bool, error)

	// Ping reports whether the store can be reached.
	Ping(ctx context.Context) error
}

// SingleWriter is a Store in which an open transaction blocks every other write.
type SingleWriter interface {
	Store

	// InTransaction reports whether ctx belongs to a handler whose transaction
	// is open. The engine then calls WriteClaims with that context instead of
	// joining a batch, and the store writes through the transaction.
	InTransaction(ctx context.Context) bool
}

// Action is what a [Change] does.
type Action uint8

const (
	// ActionClaim makes a running claim if none answers for the ID: there is
	// none, its window has ended, or its lease has lapsed and it is not
	// AtMostOnce. Otherwise it writes nothing, and answers Refused with the
	// record, or Applied if the running claim already has this token.
	ActionClaim Action = iota + 1
	// ActionSettle gives the token's running claim its final State and Reply,
	// and starts its window. It is also Applied, without a write, if the token
	// has already settled the claim.
	ActionSettle
	// ActionRelease deletes the token's running claim.
	ActionRelease
	// ActionRenew makes the lease of the token's running claim end Lease from now.
	ActionRenew
)

// Change is one step in the life of one claim. A token owns a running claim,
// even one whose lease has lapsed, until another takes it over or it is deleted.
type Change struct {
	Action Action
	ID     ID
	Token  int64

	// Lease is set for ActionClaim and ActionRenew.
	Lease time.Duration

	// These are set for ActionClaim. A lapsed AtMostOnce claim answers
	// StateUnknown until one Window after its lease ended.
	Window      time.Duration
	AtMostOnce  bool
	Fingerprint []byte
	Label       Label

	// These are set for ActionSettle.
	State State
	Reply []byte

	// unflushed marks an ActionClaim that need not wait for the disk.
	unflushed bool
}

// Label holds the readable parts of a claim's identity, for operators. Each is
// valid UTF-8 without NUL.
type Label struct {
	Tenant, Caller, Operation, Key string
}

// Verdict says what became of a [Change].
type Verdict uint8

const (
	// Applied means that the change took effect.
	Applied Verdict = iota + 1
	// Refused means that another claim answers for the ID, or that the token does not own it.
	Refused
	// Busy means that a lock or a race was in the way, nothing was written, and
	// the change should be tried again.
	Busy
)

// Answer is a store's answer to one [Change].
type Answer struct {
	Verdict Verdict
	// Record is the claim that refused an ActionClaim. With Busy, its State is
	// StateRunning if the lock may be that of the key's owner.
	Record Record
	// Err is a fault of this change alone, which was not applied.
	Err error
}

// Record is what a claim answers to a repeat.
type Record struct {
	State       State
	Fingerprint []byte
	Reply       []byte
}

// State is where a claim is in its life. The numbers are stored data.
type State uint8

const (
	// StateRunning is a claim whose owner is at work.
	StateRunning State = iota + 1
	// StateReplied is a success with its reply, which may be empty.
	StateReplied
	// StateDone is a success with no reply kept.
	StateDone
	// StateFailed is a failure marked with [Keep]. The reply holds the error.
	StateFailed
	// StateUnknown is an AtMostOnce claim that failed, or whose lease lapsed.
	StateUnknown
	// StateLapsed is a running claim that the next call will take over. Only FindClaims reports it.
	StateLapsed
	// StateExpired is a claim past its window that awaits the sweeper. Only FindClaims reports it.
	StateExpired
)

// String returns the state's name in lower case, such as "running".
func (s State) String() string {
	names := [...]string{"absent", "running", "replied", "done", "failed", "unknown", "lapsed", "expired"}
	if int(s) >= len(names) {
		return "invalid"
	}
	return names[s]
}

// ClaimInfo describes a stored claim to an operator.
type ClaimInfo struct {
	ID    ID
	Label Label
	State State
	// Failure is the stored error of a claim in StateFailed, as JSON.
	Failure []byte
	// BoundToPayload says that it has a Fingerprint.
	BoundToPayload bool
	// ClaimedAt is when the present owner took the claim.
	ClaimedAt time.Time
	// SettledAt is zero until the claim is settled.
	SettledAt time.Time
	// ExpiresAt is the end of the lease while the claim is running or lapsed, and of the window otherwise.
	ExpiresAt time.Time
}
