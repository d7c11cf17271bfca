package gulonats

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/retry"
)

const (
	maxBatch      = 256
	maxBatchBytes = 8 << 20
	// idleWait is how long one pull waits for a message. A pull that a reconnect has lost is noticed a second later.
	idleWait = 2 * time.Second
	// backlogWait is how long a pull waits for a backlog that another instance may have taken meanwhile.
	backlogWait = 10 * time.Millisecond
)

// listener moves a consumer's messages into the store, a batch at a time.
// Handlers take them from there, so nothing that a handler does concerns NATS.
type listener struct {
	transport        *Transport
	stream, consumer string
	expectation
	messageType       reflect.Type
	subjects          []string
	ackWait           time.Duration
	inOrder, existing bool

	bound     binding
	condition condition
}

func (l *listener) name() string { return l.stream + "/" + l.consumer }

func (l *listener) listen(to *link) {
	ctx := l.transport.intake
	for failures := 0; ctx.Err() == nil; {
		var err error
		if failures > 0 || time.Since(l.bound.at) > checkInterval {
			err = l.bind(ctx, to)
		}
		if err == nil {
			var batch []jetstream.Msg
			if batch, err = l.fetch(ctx, to); err != nil {
				err = fmt.Errorf("listener %s: %w", l.name(), err)
			}
			l.store(batch)
		}
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		l.condition.set(err)
		if failures++; failures == 1 {
			l.transport.log.Warn("a listener cannot read, and will try again", "error", err)
		}
		pause.For(ctx, retry.Backoff(20*time.Millisecond, mendInterval, failures))
	}
}

// fetch waits for one message, and then takes what is waiting behind it. So a
// lone message is not delayed, and none is pulled before it can be stored.
func (l *listener) fetch(ctx context.Context, to *link) ([]jetstream.Msg, error) {
	limits := l.bound.config
	waiting, cancel := context.WithTimeout(ctx, within(idleWait, limits.MaxRequestExpires))
	defer cancel()
	batch, err := collect(l.bound.consumer.Fetch(1, jetstream.FetchContext(waiting)))
	if len(batch) == 0 {
		if waiting.Err() != nil {
			return nil, nil
		}
		return nil, err
	}
	place, err := batch[0].Metadata()
	if err != nil || place.NumPending == 0 || limits.MaxAckPending == 1 || ctx.Err() != nil {
		return batch, err
	}
	rest, err := collect(l.bound.consumer.Fetch(
		within(int(min(place.NumPending, maxBatch-1)), limits.MaxRequestBatch),
		jetstream.FetchMaxBytes(within(max(maxBatchBytes, int(to.conn.MaxPayload())), limits.MaxRequestMaxBytes)),
		jetstream.FetchMaxWait(within(backlogWait, limits.MaxRequestExpires)),
	))
	return append(batch, rest...), err
}

// within applies one of a consumer's limits, of which zero is none.
func within[T int | time.Duration](wanted, limit T) T {
	return min(wanted, cmp.Or(limit, wanted))
}

func collect(fetched jetstream.MessageBatch, err error) (batch []jetstream.Msg, _ error) {
	if err != nil {
		return nil, err
	}
	for msg := range fetched.Messages() {
		batch = append(batch, msg)
	}
	return batch, fetched.Error()
}

// store acknowledges each message once the store has it. It waits out an outage
// of the store, unless the transport stops: then the rest goes back to the server.
func (l *listener) store(batch []jetstream.Msg) {
	if len(batch) == 0 {
		return
	}
	t := l.transport
	defer l.keepAlive(batch)()
	incoming, spans := make([]port.Incoming, len(batch)), make([]observe.Span, len(batch))
	for i, msg := range batch {
		incoming[i], spans[i] = l.read(msg)
	}

	for stored, size, failures := 0, len(batch), 0; stored < len(batch); {
		end := min(stored+size, len(batch))
		err := t.bus.Receive(t.inHand, incoming[stored:end])
		if err == nil {
			for ; stored < end; stored++ {
				_ = batch[stored].Ack() // if it is lost, the inbox drops the redelivery
				spans[stored].End(nil)
			}
			continue
		}
		if failures++; failures == 1 {
			t.log.Warn("messages from NATS cannot be stored, and are being held", "listener", l.name(), "error", err)
		}
		if !pause.For(t.intake, retry.Backoff(20*time.Millisecond, mendInterval, failures)) {
			for ; stored < len(batch); stored++ {
				_ = batch[stored].Nak()
				spans[stored].End(err)
			}
		}
		size = (size + 1) / 2 // in case the write was too large for the store's time limit
	}
}

// keepAlive stops the server from redelivering the batch, until the result is called.
func (l *listener) keepAlive(batch []jetstream.Msg) (stop func()) {
	ctx, cancel := context.WithCancel(l.transport.inHand)
	interval := l.bound.config.AckWait / 4
	var beating sync.WaitGroup
	beating.Go(func() {
		for pause.For(ctx, interval) {
			for _, msg := range batch {
				_ = msg.InProgress() // refused for one that is acknowledged already
			}
		}
	})
	return func() {
		cancel()
		beating.Wait()
	}
}

func (l *listener) read(msg jetstream.Msg) (port.Incoming, observe.Span) {
	headers := readHeaders(msg.Headers())
	envelope := headers.envelope(msg.Data(), l.expectation)
	if place, err := msg.Metadata(); err == nil { // a fetch ends at a message that has none
		if envelope.ID == "" {
			// The time tells it from the same place in an earlier stream of this name.
			envelope.ID = fmt.Sprintf("%d-%d@%s", place.Sequence.Stream, place.Timestamp.UnixNano(), place.Stream)
		}
		if envelope.SentAt.IsZero() {
			envelope.SentAt = place.Timestamp
		}
	}
	envelope.CorrelationID = cmp.Or(envelope.CorrelationID, envelope.ID)

	var span observe.Span
	if l.transport.observer.Tracing() {
		sender := observe.Extract(context.Background(), envelope.TraceParent, envelope.TraceState)
		_, span = l.transport.startSpan(sender, consuming, l.stream, msg.Subject(), &envelope)
		span.Set("messaging.consumer.group.name", l.consumer)
	}
	incoming := port.Incoming{Envelope: envelope}
	if problem := headers.problem; problem != nil {
		incoming.Failure = &durability.Failure{Reason: problem.Reason, Error: problem.Text}
	}
	return incoming, span
}
