package broker

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// The reasons that every broker gives for a message that does not leave, beside BODY_TOO_LARGE.
const (
	ReasonUnavailable = "BROKER_UNAVAILABLE"
	ReasonDenied      = "BROKER_DENIED"
)

// Outage is a relay's failure that is no fault of the message, such as a lost
// connection or a missing permission. The message waits, and spends no attempt.
func Outage(failure *message.Error) error {
	return &retry.LaterError{At: time.Now().Add(retry.Backoff(RetryInterval, RetryInterval, 1)), Err: failure}
}

// Rejected is a relay's failure that may pass, such as a full or missing
// destination. The message spends an attempt, so it cannot hold up its group for ever.
func Rejected(failure *message.Error) error { return failure }

// Refused is a relay's failure that no retry can mend. The message becomes a dead letter with the failure's reason.
func Refused(failure *message.Error) error { return &retry.PermanentError{Err: failure} }

// Unavailable words a broker's absence.
func Unavailable(text string, cause error) *message.Error {
	return &message.Error{Code: message.Unavailable, Reason: ReasonUnavailable, RetryAfter: refusal.RetryAfter, Text: text, Cause: cause}
}

// Denied words a missing permission. It is the service that lacks it, and not
// its caller, so the code is Unavailable.
func Denied(text string, cause error) *message.Error {
	failure := Unavailable(text, cause)
	failure.Reason = ReasonDenied
	return failure
}

// TooLarge words a message that is past the broker's limit.
func TooLarge(limit int64) *message.Error {
	return &message.Error{
		Code: message.ResourceExhausted, Reason: refusal.BodyTooLarge,
		Text: fmt.Sprintf("the message and its headers are larger than the server's limit of %d bytes", limit),
	}
}

// MaxBytesInFlight is the size of a transport's [Budget].
const MaxBytesInFlight = 8 << 20

// Budget bounds the bytes that wait for a broker's confirmation, so that a
// backlog of large messages neither floods the broker nor times itself out.
type Budget struct{ bytes *semaphore.Weighted }

// NewBudget returns a budget of [MaxBytesInFlight].
func NewBudget() *Budget { return &Budget{semaphore.NewWeighted(MaxBytesInFlight)} }

// Reserve waits its turn for room, and fails only if ctx ends. A message above the whole budget goes alone.
func (b *Budget) Reserve(ctx context.Context, header Header, body []byte) (release func(), err error) {
	return b.reserve(ctx, int64(min(sizeOf(header, body), MaxBytesInFlight)))
}

// ReserveAll waits until nothing else is in flight. A broker that refuses one message may fail
// its neighbours too, so only the refusal of a message that went alone is its own.
func (b *Budget) ReserveAll(ctx context.Context) (release func(), err error) {
	return b.reserve(ctx, MaxBytesInFlight)
}

func (b *Budget) reserve(ctx context.Context, size int64) (release func(), err error) {
	err = b.bytes.Acquire(ctx, size)
	if err != nil {
		return nil, err
	}
	return func() { b.bytes.Release(size) }, nil
}

func sizeOf(header Header, body []byte) int {
	size := len(body)
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}
