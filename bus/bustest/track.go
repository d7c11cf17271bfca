package bustest

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// horizon is how soon a message must be due for Track to wait for it.
const horizon = 2 * time.Second

// Report is what happened to queued messages during a [Bus.Track], in order.
type Report struct {
	// Err is the action's own.
	Err error
	// Sent has each message that was sent or published, scheduled ones and events with no subscriber too.
	Sent []message.Envelope
	// Refused has the repeats that were acknowledged without a run, and Retried each try that was put back.
	Handled, Refused, Retried, Discarded, Dead []Delivery
	// Parked has the messages that a saga set aside. Each is delivered again once its turn comes.
	Parked []Delivery
}

// Delivery is one handler's turn with one message.
type Delivery struct {
	// Handler is the operation, such as "orders.placed/receipt".
	Handler  string
	Envelope message.Envelope
	// Err is nil for a message that was handled.
	Err error
}

// Sent returns the report's sent messages of type M. It panics if one cannot be decoded.
func Sent[M message.Message](report Report) (messages []M) {
	var zero M
	name, err := message.Name(zero)
	for _, envelope := range report.Sent {
		if envelope.Name == name && err == nil {
			var decoded any
			decoded, err = codec.New(reflect.TypeFor[M](), envelope.Body, envelope.ContentType)
			messages = append(messages, decoded.(M))
		}
	}
	if err != nil {
		panic(err)
	}
	return messages
}

// Track runs action, and waits until all that it caused has been handled. It leaves
// messages that cannot start within 2 seconds for [Bus.Advance] or [Bus.RunScheduled].
// If the bus is still busy after 30 seconds, the test fails. Make one call at a time.
func (b *Bus) Track(action func(context.Context) error) Report {
	b.t.Helper()
	return b.recording(func(ctx context.Context) error {
		b.check(b.queues.Refresh(ctx))
		err := action(ctx)
		b.check(b.queues.Refresh(ctx))
		b.awaitIdle(horizon)
		return err
	})
}

// RunScheduled makes every delayed message and retry due now, and tracks what follows.
func (b *Bus) RunScheduled() Report {
	b.t.Helper()
	return b.Track(b.queues.RunScheduled)
}

// Advance lets a span of time pass without sleeping, and tracks what follows. Delays,
// retries, rates and breakers take their turns in order, so a retry that falls due
// within the span runs too. Messages expire, and keys leave their windows.
//
// time.Now does not move, so give a later send a bus.Delay rather than a
// bus.At. Nor do leases, timeouts, schedules, or the windows in a separate ClaimStore.
func (b *Bus) Advance(span time.Duration) Report {
	b.t.Helper()
	if span < 0 {
		b.t.Fatalf("bustest: time cannot go back, and Advance got %s", span)
	}
	return b.recording(func(ctx context.Context) error {
		b.check(b.queues.Refresh(ctx))
		for span > 0 {
			step := min(b.awaitIdle(0)+time.Microsecond, span)
			b.check(b.queues.Advance(ctx, step))
			span -= step
		}
		b.awaitIdle(2 * immediateRetry)
		for wait := b.nextReview(); wait < undoPatience; wait = b.nextReview() {
			b.awaitIdle(max(wait, 2*immediateRetry))
		}
		return nil
	})
}

func (b *Bus) recording(action func(context.Context) error) Report {
	b.t.Helper()
	r := &recorder{}
	b.report.Store(r)
	defer b.report.Store(nil)
	err := action(b.t.Context())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Err = err
	return r.Report
}

func (b *Bus) hear(event port.Event) {
	if r := b.report.Load(); r != nil && !strings.HasPrefix(event.Operation, sagas.ReviewName+"/") {
		r.record(event)
	}
	b.events.Add(1)
	if event.Kind != port.Queued && event.Kind != port.Unheard && event.Kind != port.Canceled {
		b.watched.inHand.Add(-1)
	}
	b.watched.signal()
}

type recorder struct {
	mu sync.Mutex
	Report
}

func (r *recorder) record(event port.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ends := map[port.EventKind]*[]Delivery{
		port.Handled: &r.Handled, port.Refused: &r.Refused, port.Retried: &r.Retried, port.Discarded: &r.Discarded, port.Dead: &r.Dead,
		port.Parked: &r.Parked,
	}
	if list := ends[event.Kind]; list != nil {
		*list = append(*list, Delivery{Handler: event.Operation, Envelope: event.Envelope, Err: event.Err})
	} else if event.Kind != port.Canceled && event.Kind != port.Merged && !slices.ContainsFunc(r.Sent, func(e message.Envelope) bool { return e.ID == event.Envelope.ID }) {
		r.Sent = append(r.Sent, event.Envelope)
	}
}
