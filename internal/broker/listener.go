package broker

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
)

// maxWriteBytes bounds one write to the store, which keeps a copy for each handler.
const maxWriteBytes = 4 << 20

// Listener moves a source's messages into the store, a batch at a time, and
// acknowledges each only once it is there. Handlers take them from the store,
// so nothing that a handler does concerns the broker.
type Listener struct {
	Host *Host
	Bus  Receiver
	// Endpoint is the stream, topic or queue, and Group the name under which instances share it.
	Endpoint, Group string
	// Condition is set when a fetch fails. The source clears it once it has mended itself.
	Condition Condition

	warnedOfIdentity bool
}

// Name identifies the listener in logs, errors and the manifest.
func (l *Listener) Name() string {
	if l.Group == "" {
		return l.Endpoint
	}
	return l.Endpoint + "/" + l.Group
}

// Run listens until the host stops.
func (l *Listener) Run(source Source) {
	ctx := l.Host.Accepting
	for failures := 0; ctx.Err() == nil; {
		batch, err := source.Fetch(ctx)
		if batch != nil {
			l.store(batch)
		}
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		err = fmt.Errorf("listener %s: %w", l.Name(), err)
		l.Condition.Set(err)
		failures++
		if failures == 1 {
			l.Host.Log.Warn("a listener cannot read, and will try again", "error", err)
		}
		pause.For(ctx, Backoff(failures))
	}
}

// store waits out an outage of the store, unless the host stops: then the rest goes back to the broker.
func (l *Listener) store(batch Batch) {
	release := batch.Hold(l.Host.Finishing)
	defer release()
	messages, start := batch.Messages(), l.Host.observer.Now()
	incoming, spans := make([]port.Incoming, len(messages)), make([]observe.Span, len(messages))
	for i, msg := range messages {
		incoming[i], spans[i] = l.read(msg)
	}

	for stored, most, failures := 0, len(messages), 0; stored < len(messages); {
		end := stored + countThatFits(messages[stored:], most)
		err := l.receive(incoming[stored:end])
		if err == nil {
			batch.Acknowledge(stored, end)
			l.Host.observer.Consumed(l.Host.Finishing, l.Host.traffic(consuming, l.Endpoint, l.Group), end-stored, start)
			endAll(spans[stored:end], nil)
			stored = end
			continue
		}
		failures++
		if failures == 1 {
			l.Host.Log.Warn("messages from the broker cannot be stored, and are being held", "listener", l.Name(), "error", err)
		}
		if !pause.For(l.Host.Accepting, Backoff(failures)) {
			batch.GiveBack(stored)
			endAll(spans[stored:], err)
			return
		}
		most = (end - stored + 1) / 2 // in case the write was too large for the store's time limit
	}
}

// receive survives a panic in the user's store or its decorator.
func (l *Listener) receive(incoming []port.Incoming) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return l.Bus.Receive(l.Host.Finishing, incoming)
}

// countThatFits returns how many messages go in the next write: at least one, and at most most.
func countThatFits(messages []Message, most int) int {
	bytes := 0
	for i, msg := range messages {
		bytes += sizeOf(msg.Headers.values, msg.Body)
		if i > 0 && (i == most || bytes > maxWriteBytes) {
			return i
		}
	}
	return len(messages)
}

func endAll(spans []observe.Span, err error) {
	for _, span := range spans {
		span.End(err)
	}
}

func (l *Listener) read(msg Message) (port.Incoming, observe.Span) {
	envelope := msg.Headers.Envelope(msg.Body, msg.Expected)
	envelope.ID = cmp.Or(envelope.ID, msg.FallbackID)
	envelope.Group = cmp.Or(envelope.Group, msg.FallbackGroup)
	envelope.CorrelationID = cmp.Or(envelope.CorrelationID, envelope.ID)
	if envelope.SentAt.IsZero() && isStorable(msg.FallbackSentAt) {
		envelope.SentAt = msg.FallbackSentAt
	}
	if !l.warnedOfIdentity && !msg.Expected.Trusted && msg.Headers.HasIdentity() {
		l.warnedOfIdentity = true
		l.Host.Log.Warn("a message names its caller or tenant, which this listener drops: add Trusted() to believe them", "listener", l.Name())
	}

	var span observe.Span
	if l.Host.observer.Tracing() {
		sender := observe.Extract(context.Background(), envelope.TraceParent, envelope.TraceState)
		_, span = l.Host.StartSpan(sender, consuming, l.Endpoint, msg.Destination, &envelope)
		if l.Group != "" {
			span.Set("messaging.consumer.group.name", l.Group)
		}
		if msg.Annotate != nil {
			msg.Annotate(span)
		}
	}
	incoming := port.Incoming{Envelope: envelope}
	if problem := msg.Headers.Problem(); problem != nil {
		incoming.Failure = &durability.Failure{Reason: problem.Reason, Error: problem.Text}
	}
	return incoming, span
}
