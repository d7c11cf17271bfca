package work

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/observe"
)

// Run admits a message, claims its key, runs the handler, and commits or rolls back what it did.
func (runner *Runner) Run(ctx context.Context, h *Handler, call Call) (Result, error) {
	r := &run{runner: runner, handler: h, call: call}
	err := r.dispatch(ctx)
	if err == nil {
		return r.result, nil
	}
	if r.result.Stage < Running {
		err = errmark.With(err, errmark.NoEffect)
	}
	if r.result.Stage == Claiming && errors.Is(err, dedup.ErrStoreUnavailable) {
		runner.noteOutage(ctx)
	}
	if trail := ambient.TrailFrom(ctx); trail != nil && r.Context != nil {
		envelope := r.Envelope()
		trail.NoteFailure(envelope.ID, envelope.CorrelationID)
	}
	if enclosing := ambient.ClaimFrom[dedup.Change](ctx); enclosing != nil {
		enclosing.NoteEffect(err)
	}
	return Result{Stage: r.result.Stage}, err
}

func (r *run) dispatch(ctx context.Context) (err error) {
	h := r.handler
	defer func() {
		if value := recover(); value != nil {
			err = Panicked(ctx, r.runner.Observer, h.Operation, value)
		}
	}()

	if !h.Shape.ReceivesStream() {
		r.call.Message, err = Convert(r.call.Message, h.Message)
		if err == nil && !r.call.Admitted {
			err = r.admit(ctx)
		}
		if err != nil {
			return err
		}
	}
	if r.call.Edge != nil {
		edge := ambient.ClaimFrom[dedup.Change](ctx)
		if edge != nil && edge.Operation() == r.call.Edge.Operation && r.runner.runOf(ctx) == nil {
			r.edgeClaim = edge
		}
	}
	if h.Guard == nil {
		return r.execute(ctx)
	}
	return r.executeUnderClaim(ctx)
}

func (r *run) executeUnderClaim(ctx context.Context) error {
	h := r.handler
	r.result.Stage = Claiming
	call := h.ClaimFor(r.sendersKey(), r.call.Message)
	call.Queued = r.call.Delivery != nil
	call.Transactional = h.Transactional && !h.implied && r.runner.ClaimsInStore
	answer, err := h.Guard.Do(ctx, call, func(guarded context.Context) ([]byte, error) {
		// An Optional policy claims nothing for a call without a key.
		if own := ambient.ClaimFrom[dedup.Change](guarded); own != ambient.ClaimFrom[dedup.Change](ctx) {
			r.claim = own
		}
		err := r.execute(guarded)
		if err == nil && r.result.Parked {
			err = errParked
		}
		return r.storedReply, err
	})
	if errors.Is(err, errParked) {
		return nil
	}
	if err != nil || !answer.Replayed {
		return err
	}
	if h.Reply != nil {
		r.result.Reply, err = decodeReply(h.Reply, answer.Reply)
		if err != nil {
			r.runner.Observer.Log.WarnContext(ctx, "a stored reply could not be decoded", "operation", h.Operation, "error", err)
			return dedup.ErrReplyUnavailable
		}
	}
	r.result.Replayed = true
	return nil
}

// sendersKey returns the sender's key for the handler's policy.
func (r *run) sendersKey() string {
	envelope := r.call.Envelope
	if envelope == nil {
		return r.call.Key
	}
	if key := envelope.Headers[r.handler.keyHeader]; key != "" && r.handler.keyHeader != "" {
		return key
	}
	return envelope.Key
}

// execute runs the handler, and then commits or rolls back what it did.
func (r *run) execute(ctx context.Context) (err error) {
	h, observer := r.handler, r.runner.Observer
	if r.call.Delivery != nil && r.call.Delivery.Batching != nil {
		return r.joinBatch(ctx)
	}
	if outer := r.runner.runOf(ctx); outer != nil && outer.Transaction() != nil {
		r.parent = outer
	}
	var span observe.Span
	if observer.Tracing() {
		ctx, span = observer.Start(ctx, "handle "+h.Operation, trace.SpanKindInternal, attribute.String("gulo.operation", h.Operation))
	}
	r.Context, r.result.Stage = ctx, Running
	if limit := r.timeLimit(); limit > 0 {
		limited := &timeLimited{parent: ctx, deadline: time.Now().Add(limit)}
		defer limited.release()
		r.Context = limited
		defer time.AfterFunc(limit+min(max(limit, time.Second), 10*time.Second), r.reportOverdue).Stop()
	}

	start := observer.Now()
	err = ErrAbandoned // unless the handler returns
	defer func() {
		if err != nil {
			err = r.rollback(err)
		}
		r.effects.runAfterwards()
		observer.Handler(ctx, h.Operation, start, err)
		span.End(err)
	}()
	reply, failure := r.handle()
	if failure != nil {
		return failure
	}
	r.result.Reply = reply
	if r.claim != nil && h.Guard.Rules().Kind == dedup.KindIdempotent {
		r.storedReply = r.replyToStore(encodeReply)
	}
	return r.commit()
}

// handle calls the middleware, and through it the handler.
func (r *run) handle() (reply any, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Panicked(r, r.runner.Observer, r.handler.Operation, value)
		}
		if err != nil && r.ruleOutStart() {
			err = errmark.With(err, errmark.NoEffect)
		}
	}()
	if r.call.Stream != nil {
		reply, err = r.handleStream()
	} else {
		reply, err = r.handler.Handle(r, r.call.Message)
	}
	return reply, examine(err)
}

func (r *run) reportOverdue() {
	if r.currentState() == running {
		r.runner.Observer.Overdue(r, r.handler.Operation, r.timeLimit())
	}
}
