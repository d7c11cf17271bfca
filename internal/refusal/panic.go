package refusal

import (
	"errors"
	"fmt"

	"github.com/gulobus/gulo/message"
)

type panicError struct{ text string }

func (p *panicError) Error() string { return p.text }

// Panicked is the answer after a recovered panic. Whoever recovers logs it, with its stack, and an edge does not log it again.
func Panicked(value any) *message.Error {
	return &message.Error{Code: message.Internal, Text: "internal error", Cause: &panicError{fmt.Sprint("panic: ", value)}}
}

// IsPanic reports whether err comes from [Panicked].
func IsPanic(err error) bool {
	_, found := errors.AsType[*panicError](err)
	return found
}
