// Package ambient is what the claim engine and a handler's run each keep in a
// context for the other, so that neither imports the other.
package ambient

import "context"

// HandlingKey finds the [Handling] of the innermost running handler.
type HandlingKey struct{}

// ClaimKey finds the innermost [Claim].
type ClaimKey struct{}

// Handling is one run of a handler.
type Handling interface {
	// Transaction identifies the transaction that the run is part of, begun or not. It is nil if there is none.
	Transaction() any
	// AfterTransaction calls do once that transaction has committed or rolled back, before its caller is answered.
	AfterTransaction(do func())
	// DeliveryID is the same for every delivery of one queued message to one handler, and otherwise empty.
	DeliveryID() string
}

// Claim is a running claim, as a transaction that settles it sees it. Change is
// dedup.Change, which this package cannot import.
type Claim[Change any] interface {
	Operation() string
	AtMostOnce() bool
	// Lost reports whether the lease is known to have run out.
	Lost() bool

	// Completion returns the change that completes the claim, and false if it
	// is settled already. A nil reply is one that could not be encoded.
	Completion(reply []byte) (Change, bool)
	// Sealed says that a transaction has committed the completion.
	Sealed()

	// Adopt makes it the transaction's task to end the claim, with Sealed, Complete or Fail.
	Adopt(transaction any, reply []byte)
	Complete(reply []byte)
	// Fail ends the claim as err's marks ask, and returns the error for the caller.
	Fail(err error) error
	// NoteEffect records an error marked with dedup.Keep on this claim and those
	// around it, in case it does not reach them. It ignores other errors.
	NoteEffect(err error)
}

// ClaimFrom returns the context's innermost claim, or nil.
func ClaimFrom[Change any](ctx context.Context) Claim[Change] {
	claim, _ := ctx.Value(ClaimKey{}).(Claim[Change])
	return claim
}
