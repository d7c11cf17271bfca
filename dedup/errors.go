package dedup

import (
	"errors"

	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// The refusals. Each is a *message.Error with a stable reason, and errors.Is
// matches it in this process or, through Gulo's clients, from another.
var (
	// ErrKeyMissing (KEY_MISSING) answers a call with no key, or a blank one.
	ErrKeyMissing = refuse(message.InvalidArgument, refusal.KeyMissing, "this operation needs an idempotency key")
	// ErrKeyInvalid (KEY_INVALID) answers a malformed key, or two different ones.
	ErrKeyInvalid = refuse(message.InvalidArgument, refusal.KeyInvalid, "the idempotency key is invalid")
	// ErrDuplicate (DUPLICATE) answers a repeat of a finished call under [Deduplicated].
	ErrDuplicate = refuse(message.AlreadyExists, refusal.Duplicate, "a request with this key has already taken effect")
	// ErrInFlight (IN_FLIGHT) answers a repeat while the first call runs, and a
	// call that lost its claim before it could commit. Retry later.
	ErrInFlight error = refusal.Running(message.Aborted, nil)
	// ErrKeyReused (KEY_REUSED) answers another payload under [RejectChangedPayload].
	ErrKeyReused = refuse(message.FailedPrecondition, refusal.KeyReused, "this key was already used with a different payload")
	// ErrReplyUnavailable (REPLY_UNAVAILABLE) answers a repeat of a call that
	// succeeded, but whose reply could not be stored or decoded.
	ErrReplyUnavailable = refuse(message.AlreadyExists, refusal.ReplyUnavailable,
		"a request with this key has already taken effect, but its reply cannot be repeated")
	// ErrOutcomeUnknown (OUTCOME_UNKNOWN) answers a repeat of a call that failed or was abandoned under [AtMostOnce].
	ErrOutcomeUnknown = refuse(message.FailedPrecondition, refusal.OutcomeUnknown,
		"an earlier request with this key may have taken effect, so it will not be run again")
	// ErrStoreUnavailable (STORE_UNAVAILABLE) answers a call when the store is
	// down or overloaded, or a commit's outcome is unknown. Retry with the same key.
	ErrStoreUnavailable error = refusal.Unavailable(nil)
)

// ErrClaimLost is the context.Cause of a handler that was canceled because its
// lease ran out, so that another instance may be doing its work.
var ErrClaimLost = errors.New("the lease on this work ran out")

func refuse(code message.Code, reason, text string) error {
	return &message.Error{Code: code, Reason: reason, Text: text}
}

// Keep marks the error of a handler that has already had an outside effect,
// such as a charge. Its writes and sends roll back, but every enclosing claim
// keeps its key, and repeats get the error's code and public text: give it a
// *message.Error, or they get Internal. A queued message becomes a dead letter.
// Keep(nil) is nil.
func Keep(err error) error { return errmark.With(err, errmark.HadEffect) }

// Release marks the error of a handler that has had no effect, which frees its
// key even under [AtMostOnce]. It does not speak for a handler that invoked
// this one. Release(nil) is nil.
func Release(err error) error { return errmark.With(err, errmark.NoEffect) }
