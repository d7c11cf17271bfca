package testbus

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
)

// ErrSecret is the uncoded error of the step "secret".
var ErrSecret = errors.New("secret detail")

// Script is a handler's body that does what each request's text says.
type Script struct {
	// Runs counts the calls of Do.
	Runs atomic.Int32
	// Entered gets a value when a "wait" begins, which a value on Proceed ends.
	Entered, Proceed chan struct{}
}

// NewScript returns a script that has not run.
func NewScript() *Script {
	return &Script{Entered: make(chan struct{}, 10), Proceed: make(chan struct{}, 10)}
}

// Do returns a text that no other run returns. Each failure happens only on the first run.
func (s *Script) Do(ctx context.Context, step string) (string, error) {
	run := s.Runs.Add(1)
	switch {
	case step == "wait":
		s.Entered <- struct{}{}
		select {
		case <-s.Proceed:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	case run > 1:
	case step == "fail":
		return "", message.Errorf(message.NotFound, "not there")
	case step == "keep":
		return "", dedup.Keep(message.Errorf(message.PermissionDenied, "charged, then declined"))
	case step == "secret":
		return "", ErrSecret
	case step == "panic":
		panic(ErrSecret)
	}
	return fmt.Sprintf("run %d for %s", run, message.CallerFrom(ctx).ID), nil
}
