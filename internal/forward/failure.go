package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// Recover must be deferred. It logs a panic and puts an Internal error in *err. A
// transport needs it only for the user's code that runs outside Serve's goroutine.
func (e *Edge) Recover(ctx context.Context, err *error) {
	value := recover()
	if value == nil {
		return
	}
	if e.Abort != nil && value == any(e.Abort) {
		panic(value)
	}
	e.Log.ErrorContext(ctx, "a request panicked", "operation", e.Name, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
	*err = refusal.Panicked(value)
}

func isCoded(err error) bool {
	_, coded := errors.AsType[*message.Error](err)
	return coded
}

var errNilError = errors.New("a nil *message.Error was returned as an error: return a plain nil for success")

// withWireCode gives a code to an error of the transport's own kind.
func (e *Edge) withWireCode(err error) error {
	coded, found := errors.AsType[*message.Error](err)
	switch {
	case found && coded == nil: // every later look at it would panic
		return errNilError
	case found || e.WireError == nil:
		return err
	}
	if coded = e.WireError(err); coded != nil {
		return coded
	}
	return err
}

// withCode also asks the user's mapping. The error's chain stays whole, even
// if the mapping panics, since its marks decide what becomes of the claim.
func (e *Edge) withCode(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	err = e.withWireCode(err)
	if e.MapError == nil || isCoded(err) {
		return err
	}
	mapped, _ := e.mapError(ctx, err) // a panic has been logged
	if mapped == nil {
		return err
	}
	withCause := *mapped
	withCause.Cause = err
	return &withCause
}

func (e *Edge) mapError(ctx context.Context, err error) (_ *message.Error, panicked error) {
	defer e.Recover(ctx, &panicked)
	return e.MapError(err), nil
}

// logFailure logs what the caller is not told.
func (e *Edge) logFailure(ctx context.Context, err error) {
	public := message.Public(err)
	if public.Cause == nil || refusal.IsPanic(err) {
		return
	}
	level := slog.LevelDebug
	switch {
	case public.Code == message.Internal && !isCoded(err):
		level = slog.LevelError
	case IsServerFault(public.Code):
		level = slog.LevelWarn
	case public.Code == message.Unauthenticated:
		level = slog.LevelInfo
	}
	e.Log.Log(ctx, level, "a request failed", "operation", e.Name, "error", err)
}

// IsServerFault reports whether a code blames the service, as HTTP's 5xx does.
func IsServerFault(code message.Code) bool {
	switch code {
	case message.Canceled, message.InvalidArgument, message.NotFound, message.AlreadyExists, message.PermissionDenied,
		message.ResourceExhausted, message.FailedPrecondition, message.Aborted, message.OutOfRange, message.Unauthenticated:
		return false
	default:
		return true
	}
}
