package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

const maxErrorBytes = 2000

// delivery is one attempt at a queued message.
type delivery struct {
	durability.Delivery
	worker   *worker
	ctx      context.Context
	cancel   context.CancelCauseFunc
	envelope message.Envelope
	// settled says that the handler's own commit removed the message.
	settled bool
}

func (d *delivery) LeaseInDoubt() { d.cancel(dedup.ErrClaimLost) }

// handle does what the message is due, and says what should become of it.
func (d *delivery) handle() (v verdict) {
	q, b := d.worker.queue, d.worker.queue.bus
	defer func() {
		if value := recover(); value != nil { // in a decoder, a relay or a retry rule
			v = d.failure(nil, b.panicked(d.ctx, d.Handler, value))
		}
	}()
	if err := d.envelope.UnmarshalBinary(d.Envelope); err != nil {
		return d.dead(reasonMalformed, err)
	}
	switch {
	case !d.envelope.ExpiresAt.IsZero() && time.Now().After(d.envelope.ExpiresAt):
		return verdict{kind: port.Discarded, reason: reasonExpired, err: errors.New("the message expired")}
	case d.Lapsed && d.Lapses >= q.options.MaxCrashes:
		return d.dead(reasonCrashed, fmt.Errorf("its worker vanished %d times: the message may be crashing the process", d.Lapses))
	case d.Lapsed && d.Lapses > 1:
		// Part it from the messages that it crashed with, so that only the guilty one goes on counting.
		return d.later(rand.N(min(b.options.Durability.Lease, 5*time.Second)), errors.New("its worker vanished"))
	case d.Handler == "":
		return d.reroute()
	}
	h := b.operations[d.Handler]
	if h == nil || h.queue == nil {
		// During a deployment, another instance may know it.
		return d.failure(b.retryRules(nil), &message.Error{
			Code: message.Unimplemented, Reason: reasonUnknownHandler, Text: "this instance has no handler " + d.Handler,
		})
	}

	ctx := message.WithCaller(observe.Resume(d.ctx, &d.envelope), d.envelope.Caller)
	if b.observer.Tracing() {
		var span observe.Span
		attributes := append(messaging("process", d.Name, d.envelope),
			attribute.String("messaging.consumer.group.name", d.Handler), attribute.String("gulo.queue", q.name))
		ctx, span = b.observer.Start(ctx, "process "+d.Name, trace.SpanKindConsumer, attributes...)
		defer func() {
			span.Set("gulo.outcome", string(v.kind))
			if v.kind == port.Refused {
				span.End(nil)
			} else {
				span.End(v.err)
			}
		}()
	}
	if h.relay != nil {
		ctx, cancel := context.WithTimeout(ctx, q.options.HandlerTimeout)
		defer cancel()
		return d.judge(h, true, h.relay.Deliver(ctx, d.envelope))
	}

	msg, err := codec.New(h.Message, d.envelope.Body, d.envelope.ContentType)
	if err != nil {
		return d.dead(reasonMalformed, fmt.Errorf("decode %s: %w", h.name, err))
	}
	r := &run{handler: h, msg: msg, envelope: &d.envelope, delivery: d}
	if err = b.dispatch(ctx, r); r.replayed {
		return verdict{kind: port.Refused, err: dedup.ErrDuplicate}
	}
	return d.judge(h, r.started, err)
}

// reroute handles a replayed dead letter of a message that had no handler when it arrived.
func (d *delivery) reroute() verdict {
	b := d.worker.queue.bus
	if route := b.byName[d.envelope.Name]; route == nil || len(route.local()) == 0 {
		return d.dead(reasonUnknownMessage, unknownMessage(d.envelope.Name))
	}
	if err := b.receive(d.ctx, []port.Incoming{{Envelope: d.envelope}}); err != nil {
		return d.later(time.Second, err)
	}
	return verdict{kind: port.Handled}
}

// finish records a verdict. It tries until the store answers or the bus has
// stopped, since a lease left to lapse would run the message again.
func (d *delivery) finish(v verdict) {
	w, b := d.worker, d.worker.queue.bus
	settlement := durability.Settlement{Receipt: d.Receipt, Outcome: durability.Done, Delay: v.delay}
	if v.kind == port.Retried || v.kind == port.Dead {
		if settlement.Outcome = durability.Retry; v.kind == port.Dead {
			settlement.Outcome = durability.Dead
		}
		settlement.Failure = storable(durability.Failure{Reason: v.reason, Error: v.err.Error(), Attempts: v.attempts})
	}
	for failures := 1; !d.settled; failures++ {
		held, err := w.settle(b.upkeep.ctx, d, settlement)
		if err == nil && !held && failures == 1 {
			b.observer.Log.Warn("a queued message was no longer this worker's to settle", "operation", d.Handler, "message_id", d.MessageID)
			return
		}
		if d.settled = err == nil; err != nil && !pause.For(b.upkeep.ctx, retry.Backoff(10*time.Millisecond, 250*time.Millisecond, failures)) {
			return
		}
	}

	event := port.Event{Kind: v.kind, Envelope: d.envelope, Operation: d.Handler, Err: v.err}
	if v.kind == port.Retried {
		event.Due = time.Now().Add(v.delay)
		w.wakeAfter(v.delay)
	} else if d.Group != "" {
		w.wakeAfter(0)
	}
	d.log(v)
	b.observer.Delivery(d.ctx, w.queue.name, d.Handler, string(v.kind))
	b.activity.count(w.queue.name, v.kind)
	b.watchers.tell(event)
}

func storable(failure durability.Failure) durability.Failure {
	failure.Reason, failure.Error = text.Storable(failure.Reason, text.MaxName), text.Storable(failure.Error, maxErrorBytes)
	return failure
}

func (d *delivery) log(v verdict) {
	level, what := slog.LevelInfo, ""
	switch v.kind {
	case port.Handled:
		return
	case port.Refused:
		what = "a repeated message was acknowledged without a run"
	case port.Discarded:
		what = "a message was discarded"
	case port.Dead:
		level, what = slog.LevelWarn, "a message became a dead letter"
		if d.worker.queue.bus.store == nil {
			level, what = slog.LevelError, "a message was dropped, since there is no store for dead letters"
		}
	default:
		if level, what = slog.LevelWarn, "a message failed, and will be tried again"; v.attempts == d.Attempts {
			what = "a message was put back for later"
			// Nothing limits these tries, so a handler that loses its connection every time must show.
			if !errors.Is(v.err, dedup.ErrStoreUnavailable) {
				level = slog.LevelDebug
			}
		}
	}
	d.worker.queue.bus.observer.Log.Log(d.ctx, level, what,
		"operation", d.Handler, "message_id", d.MessageID, "reason", v.reason, "attempts", v.attempts, "error", v.err)
}

// messaging returns a span's attributes under OpenTelemetry's messaging conventions.
func messaging(operation, destination string, envelope message.Envelope) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.system", "gulo"),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.destination.name", destination),
		attribute.String("messaging.message.id", text.Storable(envelope.ID, text.MaxName)),
		attribute.String("messaging.message.conversation_id", text.Storable(envelope.CorrelationID, text.MaxName)),
	}
}
