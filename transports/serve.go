package transports

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// Call is what only a wire knows about one call. Only Decode is required.
type Call[M message.Message] struct {
	// Caller authenticates the call, before all else and on repeats too. An error without
	// a code is answered as Unauthenticated. If it is nil, the caller is the context's.
	Caller func(context.Context) (message.Caller, error)
	// Headers hold the key, and the W3C traceparent, tracestate and baggage. Names match in any letter case.
	Headers map[string][]string
	// Decode reads the message. An error without a code is answered as InvalidArgument, with its text.
	Decode func() (M, error)
}

// Result is what became of a call.
type Result[R any] struct {
	// Reply is the handler's, or the stored one if Replayed is set. It is zero beside an error.
	Reply R
	// Replayed says that an Idempotent policy answered with an earlier call's reply.
	Replayed bool
	// Ran says that the handler started, and is set beside an error too. A
	// dedup.ErrDuplicate means that this call has taken effect before only if Ran is false.
	Ran bool
}

// Serve takes one call to the bus, and returns when its key is settled. It is
// safe for concurrent use. Cancel ctx when the client hangs up.
//
// An error is always a *message.Error, which Serve has logged if need be, a panic
// included. Send its Code, Reason, Text, Violations and RetryAfter. Do not send
// its Error string, which includes the cause. Before the transport has started
// and after it has stopped, the error is Unavailable.
func (r *Route[M, R]) Serve(ctx context.Context, call Call[M]) (result Result[R], err error) {
	if !r.route.attachment.serving.Load() {
		return result, refusal.NotRunning()
	}
	ctx, span := r.route.startSpan(ctx, call.Headers)
	err = r.route.edge.Serve(ctx, forward.WithID(headerValues(call.Headers, forward.HeaderRequestID)), call.Caller, func(ctx context.Context) (err error) {
		result, err = r.forward(ctx, call)
		return err
	})
	if err == nil {
		span.End(nil)
		return result, nil
	}
	public := message.Public(err)
	if forward.IsServerFault(public.Code) {
		span.End(err)
	} else {
		span.End(nil)
	}
	return Result[R]{Ran: result.Ran}, public
}

func (r *Route[M, R]) forward(ctx context.Context, call Call[M]) (result Result[R], err error) {
	if call.Decode == nil {
		return result, errors.New("the transport gave a Call without a Decode")
	}
	msg, err := call.Decode()
	if _, coded := errors.AsType[*message.Error](err); err != nil && !coded {
		err = message.Errorf(message.InvalidArgument, "the message cannot be read: %w", err)
	}
	if err != nil {
		return result, err
	}
	outcome, err := r.route.edge.Forward(ctx, forward.Request{
		Key:         func(header string) (string, error) { return dedup.ParseKey(headerValues(call.Headers, header)) },
		Fingerprint: func() ([32]byte, error) { return r.route.fingerprint(msg) },
		Message:     func(context.Context) (message.Message, error) { return msg, nil },
		Respond: func(reply any) ([]byte, error) {
			result.Reply, _ = reply.(R) // a command has none
			return r.route.store(ctx, result.Reply), nil
		},
		Replay: func(stored []byte) (err error) {
			result.Reply, err = readStored[R](stored)
			return err
		},
	})
	result.Replayed, result.Ran = outcome.Replayed, outcome.Ran
	return result, err
}

func headerValues(headers map[string][]string, name string) (values []string) {
	for sent, more := range headers {
		if strings.EqualFold(sent, name) {
			values = append(values, more...)
		}
	}
	return values
}

// startSpan takes the caller's baggage. It continues the caller's trace, unless the transport's own instrumentation has done so.
func (r *route) startSpan(ctx context.Context, headers map[string][]string) (context.Context, observe.Span) {
	ctx = observe.ExtractBaggage(ctx, strings.Join(headerValues(headers, "baggage"), ","))
	kind := trace.SpanKindInternal
	if !trace.SpanContextFromContext(ctx).IsValid() {
		kind = trace.SpanKindServer
		if parent := headerValues(headers, "traceparent"); len(parent) == 1 {
			ctx = observe.Extract(ctx, parent[0], strings.Join(headerValues(headers, "tracestate"), ","))
		}
	}
	return r.attachment.bus.Observer().Start(ctx, r.edge.Name, kind)
}

// A stored reply is one of these bytes, and then the reply in that encoding. It
// is stored data: what one build writes, the next must read.
const (
	storedProtobuf = 'p'
	storedJSON     = 'j'
)

// store returns what the route's claim keeps of a reply. That is nil if it cannot
// be encoded: the work has succeeded, so its claim must complete all the same.
func (r *route) store(ctx context.Context, reply any) []byte {
	if r.fingerprint == nil {
		return nil
	}
	body, contentType, err := codec.Encode(reply)
	switch {
	case err != nil:
		r.edge.Log.WarnContext(ctx, "a reply could not be encoded, so repeats will not get it", "operation", r.edge.Name, "error", err)
		return nil
	case contentType == codec.Protobuf:
		return append([]byte{storedProtobuf}, body...)
	default:
		return append([]byte{storedJSON}, body...)
	}
}

func readStored[R any](stored []byte) (reply R, err error) {
	switch {
	case len(stored) > 0 && stored[0] == storedProtobuf:
		decoded, err := codec.New(reflect.TypeFor[R](), stored[1:], codec.Protobuf)
		reply, _ = decoded.(R)
		return reply, err
	case len(stored) > 0 && stored[0] == storedJSON:
		err = codec.DecodeJSON(stored[1:], &reply)
		return reply, err
	default:
		return reply, fmt.Errorf("it is not in the format of a %s", reflect.TypeFor[R]())
	}
}
