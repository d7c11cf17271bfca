package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/message"
)

// dispatch is the one way to a handler, whatever the transport or queue: it
// admits the message, claims its key, and executes the handler.
func (b *Bus) dispatch(ctx context.Context, r *run) (err error) {
	r.bus = b
	h := r.handler
	defer func() {
		if value := recover(); value != nil {
			err = b.panicked(ctx, h.operation, value)
		}
		if err == nil {
			return
		}
		if !r.started {
			err = errmark.With(err, errmark.NoEffect)
		}
		if enclosing := ambient.ClaimFrom[dedup.Change](ctx); enclosing != nil {
			enclosing.NoteEffect(err)
		}
	}()

	if !h.Shape.ReceivesStream() {
		if r.msg, err = convert(r.msg, h.Message); err != nil {
			return err
		}
		if !r.admitted {
			if err = h.admit(ctx, r.msg); err != nil {
				return err
			}
		}
	}
	if r.seal != nil {
		if edge := ambient.ClaimFrom[dedup.Change](ctx); edge != nil && edge.Operation() == r.seal.Operation && b.runIn(ctx) == nil {
			r.edge = edge
		}
	}
	if h.guard == nil {
		return r.execute(ctx)
	}

	result, err := h.guard.Do(ctx, dedup.Call{Key: r.sendersKey(), Message: r.msg}, func(guarded context.Context) ([]byte, error) {
		// An Optional policy claims nothing for a call without a key.
		if own := ambient.ClaimFrom[dedup.Change](guarded); own != ambient.ClaimFrom[dedup.Change](ctx) {
			r.claim = own
		}
		err := r.execute(guarded)
		return r.storedReply, err
	})
	if err != nil || !result.Replayed {
		return err
	}
	if h.Reply != nil {
		if r.reply, err = decodeResult(h.Reply, result.Reply); err != nil {
			b.observer.Log.WarnContext(ctx, "a stored reply could not be decoded", "operation", h.operation, "error", err)
			return dedup.ErrReplyUnavailable
		}
	}
	r.replayed = true
	return nil
}

// sendersKey returns the sender's key for the handler's policy.
func (r *run) sendersKey() string {
	if r.envelope == nil {
		return r.key
	}
	if key := r.envelope.Headers[r.handler.keyHeader]; key != "" && r.handler.keyHeader != "" {
		return key
	}
	return r.envelope.Key
}

// execute runs the handler, and then commits or rolls back what it did.
func (r *run) execute(ctx context.Context) (err error) {
	h, observer := r.handler, r.bus.observer
	if outer := r.bus.runIn(ctx); outer != nil && outer.Transaction() != nil {
		r.parent = outer
	}
	var span observe.Span
	if observer.Tracing() {
		ctx, span = observer.Start(ctx, "handle "+h.operation, trace.SpanKindInternal, attribute.String("gulo.operation", h.operation))
	}
	if limit := r.timeLimit(); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	r.Context, r.started = ctx, true
	if r.stream != nil {
		r.stream = r.watchStream(*r.stream)
	}

	start := observer.Now()
	err = errAbandoned // unless the handler returns
	defer func() {
		if err != nil {
			err = r.rollback(err)
		}
		for _, do := range r.afterwards {
			do()
		}
		observer.Handler(ctx, h.operation, start, err)
		span.End(err)
	}()
	reply, err := h.Handle(r, r.msg)
	if err == nil && r.stream != nil {
		err = r.streamFailure()
	}
	if err != nil {
		return err
	}
	if r.reply = reply; r.claim != nil && h.guard.Rules().Kind == dedup.KindIdempotent {
		r.storedReply = r.encodeReply(encodeResult)
	}
	return r.commit()
}

var errAbandoned = errors.New("the handler panicked or ended its goroutine")

func encodeResult(reply any) ([]byte, error) {
	if reply == nil {
		return []byte{}, nil
	}
	body, _, err := codec.Encode(reply)
	if body == nil {
		body = []byte{}
	}
	return body, err
}

func decodeResult(t reflect.Type, body []byte) (any, error) {
	contentType := codec.ContentType(t)
	if t.Kind() == reflect.Pointer && contentType == codec.JSON && string(body) == "null" {
		return reflect.Zero(t).Interface(), nil
	}
	return codec.New(t, body, contentType)
}

// encodeReply returns nil if it fails. The handler has succeeded, so its claim must complete all the same.
func (r *run) encodeReply(encode func(any) ([]byte, error)) []byte {
	if encode == nil {
		return nil
	}
	defer func() {
		if value := recover(); value != nil {
			_ = r.bus.panicked(r, r.handler.operation, value)
		}
	}()
	encoded, err := encode(r.reply)
	if err != nil {
		r.bus.observer.Log.WarnContext(r, "a reply could not be encoded, so repeats will not get it", "operation", r.handler.operation, "error", err)
		return nil
	}
	return encoded
}

func (b *Bus) panicked(ctx context.Context, operation string, value any) error {
	b.observer.Log.ErrorContext(ctx, "a handler panicked", "operation", operation, "panic", value, "stack", string(debug.Stack()))
	return &message.Error{Code: message.Internal, Text: "internal error", Cause: fmt.Errorf("panic: %v", value)}
}

// admit validates and authorizes a message of the handler's own type.
func (h *binding) admit(ctx context.Context, msg message.Message) error {
	if err := validate(msg); err != nil {
		return err
	}
	for _, authorizer := range h.Authorizers {
		if err := authorizer.Allow(ctx, msg); err != nil {
			if isCoded(err) || ctx.Err() != nil {
				return err
			}
			return &message.Error{Code: message.PermissionDenied, Text: "permission denied", Cause: err}
		}
	}
	return nil
}

var validatorType = reflect.TypeFor[message.Validator]()

func validate(msg message.Message) error {
	validator, ok := msg.(message.Validator)
	if !ok {
		value := reflect.ValueOf(msg)
		if !reflect.PointerTo(value.Type()).Implements(validatorType) {
			return nil
		}
		validator = pointerTo(value).(message.Validator)
	}
	err := validator.Validate()
	if err == nil || isCoded(err) {
		return err
	}
	return message.Errorf(message.InvalidArgument, "%w", err)
}

func isCoded(err error) bool {
	_, coded := errors.AsType[*message.Error](err)
	return coded
}

// watchStream admits each message as it arrives, and remembers the first failure of either end.
func (r *run) watchStream(open handler.Stream) *handler.Stream {
	fail := func(err error) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.streamErr == nil {
			r.streamErr = err
		}
		return err
	}
	return &handler.Stream{
		Send: func(reply any) error { return fail(open.Send(reply)) },
		Receive: func(yield func(any, error) bool) {
			for msg, err := range open.Receive {
				if err == nil {
					msg, err = convert(msg, r.handler.Message)
				}
				if err == nil {
					err = r.handler.admit(r, msg)
				}
				if err != nil {
					yield(nil, fail(err))
					return
				}
				if !yield(msg, nil) {
					return
				}
			}
		},
	}
}

// streamFailure says why a stream whose handler returned nil has failed all the same.
func (r *run) streamFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.streamErr != nil {
		return r.streamErr
	}
	return r.Err()
}
