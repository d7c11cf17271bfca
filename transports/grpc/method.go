package gulogrpc

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/message"
)

const (
	replayedTrailer = "idempotent-replayed"
	pushbackTrailer = "grpc-retry-pushback-ms"
)

var errNoCaller = &message.Error{Code: message.Unauthenticated, Text: "this call needs an authenticated caller"}

// signature is an RPC's name and shape, and the pointer types of its messages
// on the wire. Those are nil for a hand-written RPC with no protobuf descriptor.
type signature struct {
	name              string
	shape             handler.Shape
	request, response reflect.Type
}

func (s signature) service() string {
	service, _ := splitName(s.name)
	return service
}

func (s signature) sendsStream() bool {
	return s.shape == handler.ServerStream || s.shape == handler.BidiStream
}

// splitName takes "/service/method" apart.
func splitName(fullMethod string) (service, method string) {
	service, method, _ = strings.Cut(strings.TrimPrefix(fullMethod, "/"), "/")
	return service, method
}

func shapeOf(clientStreams, serverStreams bool) handler.Shape {
	switch {
	case clientStreams && serverStreams:
		return handler.BidiStream
	case clientStreams:
		return handler.ClientStream
	case serverStreams:
		return handler.ServerStream
	default:
		return handler.Unary
	}
}

// method is what every style of RPC shares: its caller, its claim and its errors.
type method struct {
	signature
	options  *InterceptorOptions
	observer *observe.Observer

	guard *dedup.Guard
	// header carries the key, and is in lower case.
	header string
	// fingerprint is set if the RPC's own policy replays.
	fingerprint fingerprint.Func
	// needsCaller is set if a stored reply could otherwise reach a stranger.
	needsCaller bool
}

// serve is the outside of every call. It authenticates the caller, runs call, and words the outcome as a status.
func (m *method) serve(ctx context.Context, call func(context.Context) error) (err error) {
	ctx, span := m.startSpan(ctx)
	defer func() {
		if value := recover(); value != nil {
			err = m.panicked(ctx, value)
		}
		answer := m.answer(ctx, err)
		endSpan(span, err, answer)
		err = answer
	}()
	authenticated, err := m.authenticate(ctx)
	if err == nil {
		err = call(authenticated)
	}
	return m.coded(ctx, err)
}

func (m *method) authenticate(ctx context.Context) (context.Context, error) {
	if m.options.Caller != nil {
		caller, err := m.options.Caller(ctx)
		if err != nil {
			if hasCode(err) || ctx.Err() != nil {
				return nil, err
			}
			m.observer.Log.InfoContext(ctx, "a caller was not authenticated", "operation", m.name, "error", err)
			return nil, &message.Error{Code: message.Unauthenticated, Text: "the caller could not be authenticated", Cause: err}
		}
		ctx = message.WithCaller(ctx, caller)
	}
	if m.needsCaller && message.CallerFrom(ctx) == (message.Caller{}) {
		return nil, errNoCaller
	}
	return ctx, nil
}

// claim runs work under the RPC's own policy, if it has one. It returns the
// stored response if that policy answered in work's place, and otherwise nil.
func (m *method) claim(ctx context.Context, request any, work func(context.Context) ([]byte, error)) (replay any, err error) {
	if m.guard == nil {
		_, err = work(ctx)
		return nil, err
	}
	var call dedup.Call
	if call.Key, err = keyIn(ctx, m.header); err != nil {
		return nil, err
	}
	if m.fingerprint != nil {
		call.Fingerprint = func() ([32]byte, error) { return m.fingerprint(request) }
	}
	result, err := m.guard.Do(ctx, call, func(ctx context.Context) ([]byte, error) {
		stored, err := work(ctx)
		return stored, m.coded(ctx, err) // within the claim, which may keep the code
	})
	if err != nil || !result.Replayed {
		return nil, err
	}
	if replay, err = decodeStored(result.Reply, m.response); err != nil {
		m.observer.Log.WarnContext(ctx, "a stored reply could not be decoded", "operation", m.name, "error", err)
		return nil, dedup.ErrReplyUnavailable
	}
	markReplayed(ctx)
	return replay, nil
}

// stored returns what the RPC's claim keeps of a response. That is nil if it
// cannot be encoded: the work has succeeded, so its claim must complete all the same.
func (m *method) stored(ctx context.Context, response any) []byte {
	if m.fingerprint == nil {
		return nil
	}
	encoded, err := encodeStored(response)
	if err != nil {
		m.observer.Log.WarnContext(ctx, "a reply could not be encoded, so repeats will not get it", "operation", m.name, "error", err)
	}
	return encoded
}

func (m *method) panicked(ctx context.Context, value any) error {
	m.observer.Log.ErrorContext(ctx, "an RPC panicked", "operation", m.name, "panic", value, "stack", string(debug.Stack()))
	return message.Public(fmt.Errorf("panic: %v", value))
}

func keyIn(ctx context.Context, header string) (string, error) {
	return dedup.ParseKey(metadata.ValueFromIncomingContext(ctx, header))
}

func markReplayed(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.MD{replayedTrailer: {"true"}}) // fails only if the caller has gone
}
