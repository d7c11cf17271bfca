// Package refusal words the answers that more than one part of Gulo gives.
package refusal

import (
	"time"

	"github.com/gulobus/gulo/message"
)

// The stable reasons of refusals.
const (
	KeyMissing       = "KEY_MISSING"
	KeyInvalid       = "KEY_INVALID"
	Duplicate        = "DUPLICATE"
	InFlight         = "IN_FLIGHT"
	KeyReused        = "KEY_REUSED"
	ReplyUnavailable = "REPLY_UNAVAILABLE"
	OutcomeUnknown   = "OUTCOME_UNKNOWN"
	StoreUnavailable = "STORE_UNAVAILABLE"
	BodyTooLarge     = "BODY_TOO_LARGE"
)

// RetryAfter is the pause suggested to a caller who may retry.
const RetryAfter = time.Second

// Unavailable is the answer when the store is down or overloaded, or a commit's outcome is unknown.
func Unavailable(cause error) *message.Error {
	return &message.Error{
		Code: message.Unavailable, Reason: StoreUnavailable, RetryAfter: RetryAfter, Cause: cause,
		Text: "the store is unavailable; retry with the same key",
	}
}

// Running is the answer when another call holds the key.
func Running(code message.Code, cause error) *message.Error {
	return &message.Error{
		Code: code, Reason: InFlight, RetryAfter: RetryAfter, Cause: cause,
		Text: "a request with this key is still running; retry later",
	}
}

// TooLarge is the answer to a body past its limit.
func TooLarge(limit int64) *message.Error {
	err := message.Errorf(message.ResourceExhausted, "the body is larger than the limit of %d bytes", limit)
	err.Reason = BodyTooLarge
	return err
}

// NotRunning is the answer before a bus has started, and after it has stopped.
func NotRunning() *message.Error {
	return message.Errorf(message.Unavailable, "the bus is not running")
}
