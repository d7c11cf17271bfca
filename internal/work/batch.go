package work

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// runBatch answers every member. It splits a batch that fails, until what fails stands alone.
func runBatch(members []*member) {
	batching := members[0].run.call.Delivery.Batching
	batching.Slots <- struct{}{}
	members = slices.DeleteFunc(slices.Clone(members), (*member).dropsOut)
	if len(members) == 0 {
		<-batching.Slots
		return
	}
	slices.SortFunc(members, func(x, y *member) int { return cmp.Compare(x.run.call.Delivery.Sequence, y.run.call.Delivery.Sequence) })
	whole := newBatchRun(members)
	err := whole.executeBatch()
	<-batching.Slots

	final := err == nil || len(members) == 1 || whole.failsEveryMember(err)
	if !final && batching.Halted() {
		err, final = &retry.LaterError{At: time.Now()}, true // it is not known whose error it was
	}
	if final {
		for _, m := range members {
			own := m.run.call.Delivery
			own.settled = whole.call.Delivery.settled && len(own.Receipts) > 0 // no commit removes a message from memory
			own.metOutage.Store(whole.call.Delivery.MetOutage())
			m.done <- err
		}
		return
	}
	first, second := members[:len(members)/2], members[len(members)/2:]
	if errors.Is(err, context.DeadlineExceeded) { // in turn, every part might take a whole timeout
		go runBatch(first)
	} else {
		runBatch(first)
	}
	runBatch(second)
}

// dropsOut answers a member that may not run after all, since much can change while it waits.
func (m *member) dropsOut() bool {
	cause := context.Cause(m.ctx)
	if cause == nil && m.run.call.Delivery.Batching.Barred() {
		cause = &retry.LaterError{At: time.Now()}
	}
	if cause != nil {
		m.done <- cause
	}
	return cause != nil
}

func newBatchRun(members []*member) *run {
	first := members[0].run
	messages, ids := make([]message.Message, len(members)), make([]string, len(members))
	delivery := &Delivery{Timeout: first.call.Delivery.Timeout}
	for i, m := range members {
		messages[i], ids[i] = m.run.call.Message, m.run.call.Delivery.MessageID
		delivery.Receipts = append(delivery.Receipts, m.run.call.Delivery.Receipts...)
	}
	delivery.MessageID = strings.Join(ids, "\n")
	call := Call{Message: first.handler.Batch.Collect(messages), Envelope: first.call.Envelope, Delivery: delivery}
	return &run{runner: first.runner, handler: first.handler, call: call, members: members}
}

// executeBatch runs the handler in a goroutine of its own, in case it ends that.
func (r *run) executeBatch() error {
	ctx, release := r.batchContext()
	defer release()
	err, returned := ErrAbandoned, make(chan struct{})
	go func() {
		defer close(returned)
		defer func() {
			if value := recover(); value != nil {
				err = Panicked(ctx, r.runner.Observer, r.handler.Operation, value)
			}
		}()
		err = r.execute(ctx)
	}()
	<-returned
	return err
}

// batchContext has what the members share. It ends with any of theirs, since the commit needs them all.
func (r *run) batchContext() (_ context.Context, release func()) {
	first := r.members[0].ctx
	caller := message.CallerFrom(first)
	if slices.ContainsFunc(r.members, func(m *member) bool { return message.CallerFrom(m.ctx) != caller }) {
		caller.ID = ""
	}
	ctx := message.WithCaller(context.WithValue(context.WithoutCancel(first), ambient.ClaimKey{}, nil), caller)
	ctx, cancel := context.WithCancelCause(ctx)
	stops := make([]func() bool, len(r.members))
	for i, m := range r.members {
		stops[i] = context.AfterFunc(m.ctx, func() { cancel(context.Cause(m.ctx)) })
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

// failsEveryMember reports whether a smaller batch would fare no better, or must not run.
func (r *run) failsEveryMember(err error) bool {
	_, postponed := errors.AsType[*retry.LaterError](err)
	return postponed || errmark.Of(err) == errmark.HadEffect || (r.call.Delivery.MetOutage() && errors.Is(err, dedup.ErrStoreUnavailable))
}

// memberView is a batch's run as one of its messages sees it: the batch's
// transaction and deadline, with the message's own envelope, caller and claim.
type memberView struct {
	*run
	member *member
}

func (r *run) memberContext(i int) context.Context { return memberView{r, r.members[i]} }

func (v memberView) Value(key any) any {
	if _, handling := key.(ambient.HandlingKey); handling {
		return v
	}
	if own := context.WithoutCancel(v.member.ctx).Value(key); own != nil {
		return own
	}
	return v.run.Value(key)
}

func (v memberView) Envelope() message.Envelope { return v.member.run.Envelope() }

func (v memberView) DeliveryID() string { return v.member.run.DeliveryID() }
