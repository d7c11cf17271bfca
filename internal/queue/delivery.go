package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// delivery is one attempt at a queued message.
type delivery struct {
	durability.Delivery
	worker   *worker
	ctx      context.Context
	cancel   context.CancelCauseFunc
	envelope message.Envelope
	run      work.Delivery
	facts    handler.Delivery
	// trail is ctx within the message's trace. Its log lines take it.
	trail ambient.Trail
	// started says that its handler or relay may have been called.
	started bool
	// batched says that its handler takes it in a batch, which has one slot for all.
	batched bool
	// trial says that it was fetched to learn whether an open breaker can close.
	trial bool

	suspect suspicion
	// otherSuspects counts those of the same fetch that are being put back.
	otherSuspects *sync.WaitGroup
}

// suspicion says whether a message may be what crashes its process, and whether its turn has come.
type suspicion uint8

const (
	noSuspect suspicion = iota
	waitingSuspect
	runningSuspect
)

func (d *delivery) LeaseInDoubt() { d.cancel(dedup.ErrClaimLost) }

// handle does what the message is due, and says what should become of it.
func (d *delivery) handle() (decided decision) {
	q, set := d.worker.queue, d.worker.queue.set
	defer func() {
		if value := recover(); value != nil { // in a decoder, a relay or a retry rule
			decided = spendAttempt(d.Attempts, nil, work.Panicked(&d.trail, set.config.Observer, d.Handler, value))
		}
	}()
	malformed := d.envelope.UnmarshalBinary(d.Envelope)
	d.trail.Context, d.trail.Given = observe.Resume(d.ctx, &d.envelope), observe.SubjectOf(&d.envelope)
	d.trail.Given.MessageID = cmp.Or(d.envelope.ID, d.MessageID)
	to := set.recipients[d.Handler]
	switch {
	case to == nil && d.Handler != "":
		return d.foreign()
	case malformed != nil:
		return deadLetter(d.Attempts, ReasonMalformed, malformed)
	case d.expired():
		return decision{kind: port.Discarded, reason: reasonExpired, err: errExpired}
	case d.Lapses >= q.Options.MaxCrashes:
		return deadLetter(d.Attempts, reasonCrashed, crashed(d.Lapses))
	case d.suspect == waitingSuspect:
		return putBack(d.Attempts, d.refetchPause(), errors.New("its worker vanished, so it waits to run alone"))
	case to == nil:
		return d.reroute()
	case !d.trial && q.breaker.isOpen():
		return putBack(d.Attempts, 0, errBreakerOpen)
	}
	decided, starts := d.merge(to)
	if !starts {
		return decided
	}

	if observer := set.config.Observer; observer.Tracing() {
		attributes := append(observe.Messaging("process", d.Name, d.envelope),
			attribute.String("messaging.consumer.group.name", d.Handler), attribute.String("gulo.queue", q.Name))
		var span observe.Span
		d.trail.Context, span = observer.Start(d.trail.Context, "process "+d.Name, trace.SpanKindConsumer, attributes...)
		defer func() { endSpan(span, decided) }()
	}
	ctx := message.WithCaller(&d.trail, d.envelope.Caller)
	d.started = true
	if to.Relay != nil {
		return d.relay(ctx, to)
	}
	return d.runHandler(ctx, to)
}

func (d *delivery) expired() bool {
	expiresAt := d.envelope.ExpiresAt
	return !expiresAt.IsZero() && time.Since(expiresAt)+d.worker.queue.set.skipped.since(d.envelope.SentAt) > 0
}

var errExpired = &message.Error{Code: message.DeadlineExceeded, Reason: reasonExpired, Text: "the message expired"}

func crashed(lapses int) error {
	return &message.Error{
		Code: message.Internal, Reason: reasonCrashed,
		Text: fmt.Sprintf("its worker vanished %d times: the message may be crashing the process", lapses),
	}
}

func endSpan(span observe.Span, decided decision) {
	span.Set("gulo.outcome", string(decided.kind))
	if decided.kind == port.Refused {
		span.End(nil) // the guard worked
	} else {
		span.End(decided.err)
	}
}

// refetchPause keeps a worker that cannot choose what it fetches from spinning on a message that it puts back.
func (d *delivery) refetchPause() time.Duration {
	set := d.worker.queue.set
	if set.selective != nil {
		return 0
	}
	longest := min(set.config.Durability.Lease, time.Second)
	return retry.Backoff(longest, longest, 1)
}

func (d *delivery) relay(ctx context.Context, to *Recipient) decision {
	ctx, cancel := context.WithTimeout(ctx, to.Queue.Options.HandlerTimeout)
	defer cancel()
	err := to.Relay(ctx, d.envelope)
	return decide(d.outcome(to, work.Result{Stage: work.Running}, err))
}

func (d *delivery) decode(to *Recipient) (message.Message, error) {
	if to.Handler.Step.Has(sagas.LinkReview) {
		return reflect.Zero(to.Handler.Message).Interface(), nil
	}
	return codec.New(to.Handler.Message, d.envelope.Body, d.envelope.ContentType)
}

func (d *delivery) runHandler(ctx context.Context, to *Recipient) decision {
	msg, err := d.decode(to)
	if err != nil {
		return deadLetter(d.Attempts, ReasonMalformed, fmt.Errorf("decode %s: %w", to.MessageName, err))
	}
	d.facts.Attempt = d.Attempts + 1
	if to.IsHook {
		d.facts.Failure, err = takeFailure(&d.envelope)
		if err != nil {
			return deadLetter(d.Attempts, ReasonMalformed, err)
		}
	}
	d.run.MessageID, d.run.Sequence, d.run.Timeout = d.MessageID, d.Sequence, to.Queue.Options.HandlerTimeout
	d.run.Ticket, d.run.Group = d.Ticket, d.Group
	if d.batched {
		d.run.Batching = d.batching(to)
	}
	if d.worker.leases != nil {
		d.run.Receipts = []durability.Receipt{d.Receipt}
	}
	// A hook hears of a message that failed its admission too.
	call := work.Call{Message: msg, Envelope: &d.envelope, Delivery: &d.run, Admitted: to.IsHook || to.Handler.Step.Has(sagas.LinkTakeover)}
	result, err := d.worker.queue.set.runner.Run(handler.WithDelivery(ctx, &d.facts), to.Handler, call)
	d.started = result.Stage == work.Running
	return decide(d.outcome(to, result, err))
}

func (d *delivery) outcome(to *Recipient, result work.Result, err error) outcome {
	if err == nil {
		return outcome{replayed: result.Replayed, parked: result.Parked}
	}
	return outcome{
		err: err, stage: result.Stage, relayed: to.Relay != nil,
		interrupted: context.Cause(d.ctx) != nil, metOutage: d.run.MetOutage(),
		attempts: d.Attempts, rules: to.Retry, lease: d.worker.queue.set.config.Durability.Lease, now: time.Now(),
	}
}

func (d *delivery) abandoned() decision {
	var rules []retry.Rule
	if to := d.worker.queue.set.recipients[d.Handler]; to != nil && d.started {
		rules = to.Retry
	}
	return spendAttempt(d.Attempts, rules, work.ErrAbandoned)
}

// reroute handles a replayed dead letter of a message that had no handler when it arrived.
func (d *delivery) reroute() decision {
	taken, err := d.worker.queue.set.config.Reroute(d.ctx, d.envelope)
	switch {
	case err != nil:
		return putBack(d.Attempts, time.Second, err)
	case !taken:
		return deadLetter(d.Attempts, ReasonUnknownMessage, UnknownMessage(d.envelope.Name))
	}
	return decision{kind: port.Handled}
}
