package message

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Error is a failure that a caller may see. Return one from a handler, most simply
// with [Errorf], and each transport maps it to its own status. Any other error is
// answered as [Internal], and its text goes only to the log.
type Error struct {
	// Code is the kind of failure. Zero is answered as [Unknown].
	Code Code `json:"code"`
	// Reason is a stable UPPER_SNAKE name for programs to match. Transports
	// send the code's name when it is empty.
	Reason string `json:"reason,omitempty"`
	// Text is shown to the caller.
	Text string `json:"text"`
	// Violations lists the fields at fault, if any.
	Violations []Violation `json:"violations,omitempty"`
	// RetryAfter, if positive, tells the caller how long to wait before a retry.
	RetryAfter time.Duration `json:"retry_after,omitempty"`
	// Cause is for the log and errors.Is. It is never sent or stored.
	Cause error `json:"-"`
}

// Violation says what is wrong with one field of a request. List them in an
// [Error] with the code [InvalidArgument], so that a client can show each beside its field.
type Violation struct {
	// Field is the path to the field, such as "items[2].sku".
	Field string `json:"field"`
	// Text is shown to the caller.
	Text string `json:"text"`
}

// Errorf returns an error with a code, for a handler to fail with. The caller sees
// the whole formatted text, including that of an error wrapped with %w. To keep
// a cause private, put it in the Cause of an [Error] instead.
func Errorf(code Code, format string, args ...any) *Error {
	formatted := fmt.Errorf(format, args...)
	return &Error{Code: code, Text: formatted.Error(), Cause: quotedCause{formatted}}
}

// quotedCause is a cause whose text the Error already has.
type quotedCause struct{ error }

func (c quotedCause) Unwrap() error { return c.error }

// Error returns the text, followed by the cause's. It is for logs: show a caller only Text.
func (e *Error) Error() string {
	if _, inText := e.Cause.(quotedCause); inText || e.Cause == nil { //nolint:errorlint // only the outermost cause matters
		return e.Text
	}
	return e.Text + ": " + e.Cause.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// Is matches errors by reason, so a sentinel *Error still matches after it has
// been stored or has crossed a network. An Error without a reason matches no other.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && e.Reason != "" && e.Reason == other.Reason
}

// Public returns what a caller may know of err: the first *Error in its chain,
// a [Canceled] or [DeadlineExceeded] for a context's error, or else an [Internal]
// that says nothing more. It returns nil for nil. Use it to read an error's
// code, or to word an answer in a server of your own.
func Public(err error) *Error {
	if err == nil {
		return nil
	}
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return &Error{Code: DeadlineExceeded, Text: "the deadline passed", Cause: err}
	case errors.Is(err, context.Canceled):
		return &Error{Code: Canceled, Text: "the call was canceled", Cause: err}
	default:
		return &Error{Code: Internal, Text: "internal error", Cause: err}
	}
}
