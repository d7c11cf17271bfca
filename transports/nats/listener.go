package gulonats

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/broker"
)

const (
	// idleWait is how long one pull waits for a message.
	idleWait = 2 * time.Second
	// backlogWait is how long a pull waits for a backlog that another instance may have taken meanwhile.
	backlogWait = 10 * time.Millisecond
	// bookmarkInterval is how soon after an acknowledgement the consumer's position is saved.
	bookmarkInterval = 500 * time.Millisecond
)

// listener is the [broker.Source] of one consumer. Its Endpoint is the stream, and its Group the consumer.
type listener struct {
	broker.Listener
	transport                  *Transport
	messageType                reflect.Type
	subjects                   []string
	ackWait                    time.Duration
	trusted, inOrder, existing bool

	// Check sets these.
	messageName string
	naming      naming
	bookmarks   *bookmarkKeeper

	view           *consumerView
	boundAt        time.Time
	ackWaitApplied bool
	// lastAcknowledged is the subject of the last acknowledgement, until the position is next read.
	lastAcknowledged string
}

func (l *listener) listen() {
	l.Run(l)
	to := l.transport.link.Load()
	if l.lastAcknowledged != "" && !l.existing && to.down() == nil {
		l.saveLastPosition(l.Host.Finishing, to)
	}
}

// Fetch waits for one message, and then takes what is waiting behind it. So a
// lone message is not delayed, and none is pulled before it can be stored.
func (l *listener) Fetch(ctx context.Context) (broker.Batch, error) {
	to := l.transport.link.Load()
	if l.Condition.Err() != nil || l.untilNextBind() <= 0 {
		l.awaitAcknowledgements(ctx, to)
		err := l.bind(ctx, to)
		if err != nil {
			return nil, err
		}
	}
	deliveries, err := l.pull(ctx, to, pullRequest{Batch: 1, Expires: min(max(l.untilNextBind(), backlogWait), idleWait)})
	if len(deliveries) == 0 {
		return nil, err
	}
	place, err := deliveries[0].Metadata()
	if err == nil && place.NumPending > 0 && l.view.Config.MaxAckPending != 1 && ctx.Err() == nil {
		var rest []*nats.Msg
		rest, err = l.pull(ctx, to, pullRequest{
			Batch: int(min(place.NumPending, broker.MaxBatchMessages-1)), Expires: backlogWait,
			MaxBytes: max(broker.MaxBatchBytes-deliveries[0].Size(), 1),
		})
		deliveries = append(deliveries, rest...)
	}

	fetched := &batch{listener: l, deliveries: deliveries, ackWait: l.view.Config.AckWait}
	var readErr error
	fetched.messages, readErr = l.readAll(to, deliveries)
	if readErr != nil {
		fetched.GiveBack(0)
		return nil, readErr
	}
	return fetched, err
}

func (l *listener) untilNextBind() time.Duration {
	if l.lastAcknowledged != "" && !l.existing {
		return bookmarkInterval - time.Since(l.boundAt)
	}
	return checkInterval - time.Since(l.boundAt)
}

// awaitAcknowledgements repeats the last one as a request, so that the position read next includes them all.
func (l *listener) awaitAcknowledgements(ctx context.Context, to *link) {
	subject := l.lastAcknowledged
	l.lastAcknowledged = "" // much later, it could name a message of another stream
	if subject == "" || l.existing || to.down() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, bookmarkInterval)
	defer cancel()
	_, _ = to.conn.RequestWithContext(ctx, subject, acknowledged) // at worst the position lags
}

func (l *listener) saveLastPosition(ctx context.Context, to *link) {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a stop does not wait long for it
	defer cancel()
	l.awaitAcknowledgements(ctx, to)
	view, err := l.readConsumer(ctx, to)
	if err == nil && view.Created.Equal(l.view.Created) { // the same consumer, and so the same stream
		l.bookmarks.save(ctx, bookmarkOf(l.bookmarks.latest.StreamCreated, view))
	}
}

// readAll looks at the consumer afresh wherever a build that has just started could change a message's type.
func (l *listener) readAll(to *link, deliveries []*nats.Msg) ([]broker.Message, error) {
	messages, fresh := make([]broker.Message, len(deliveries)), false
	for i, delivery := range deliveries {
		place, err := delivery.Metadata()
		if err != nil {
			return nil, err
		}
		headers := broker.ReadHeaders(broker.Header(delivery.Header))
		named := headers.One(broker.HeaderName)
		expected, taken := l.view.naming.expect(l.naming, delivery.Subject, named)
		// A build that starts waits out overwriteWindow after its update, so a younger view is as good as new.
		if !fresh && (!taken || (named == "" && time.Since(l.view.seenAt) > overwriteWindow)) {
			view, err := l.readConsumer(l.Host.Finishing, to)
			if err != nil {
				return nil, err
			}
			fresh = true
			l.view.naming, l.view.seenAt = view.naming, view.seenAt
			expected, _ = l.view.naming.expect(l.naming, delivery.Subject, named)
		}
		messages[i] = broker.Message{
			Headers: headers, Body: delivery.Data, Destination: delivery.Subject,
			Expected: expected,
			// The time tells it from the same place in an earlier stream of this name.
			FallbackID:     fmt.Sprintf("%d-%d@%s", place.Sequence.Stream, place.Timestamp.UnixNano(), place.Stream),
			FallbackSentAt: place.Timestamp,
		}
	}
	return messages, nil
}

func (l *listener) health() error {
	err := l.Condition.Err()
	if err != nil {
		return err
	}
	return l.transport.denials.recent(func(denied denial) bool {
		return strings.HasPrefix(denied.subject, ackPrefix) && strings.Contains(denied.subject, "."+l.Endpoint+"."+l.Group+".")
	})
}
