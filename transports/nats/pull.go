package gulonats

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// lostPullGrace is how long past its expiry a pull may stay silent. A reconnect loses pulls.
const lostPullGrace = time.Second

type pullRequest struct {
	Batch    int           `json:"batch"`
	MaxBytes int           `json:"max_bytes,omitempty"`
	Expires  time.Duration `json:"expires"`
}

// pull asks the consumer for messages. The client's own Fetch takes any empty
// message with a Status header for the server's, and never hands it over. Here
// a message is told from a status by its subject for acknowledgement.
func (l *listener) pull(ctx context.Context, to *link, request pullRequest) (messages []*nats.Msg, err error) {
	limits := l.view.Config
	request.Batch = within(request.Batch, limits.MaxRequestBatch)
	request.MaxBytes = within(request.MaxBytes, limits.MaxRequestMaxBytes)
	request.Expires = within(request.Expires, limits.MaxRequestExpires)

	arrivals := make(chan *nats.Msg, request.Batch+1)
	inbox, err := to.conn.ChanSubscribe(to.conn.NewInbox(), arrivals)
	if err != nil {
		return nil, err
	}
	defer func() { _ = inbox.Unsubscribe() }() // fails only on a closed connection

	subject := apiPrefix + "CONSUMER.MSG.NEXT." + l.Endpoint + "." + l.Group
	err = to.denials.explain(ctx, subject, func(ctx context.Context) error {
		err := to.conn.PublishRequest(subject, inbox.Subject, toJSON(request))
		if err != nil {
			return err
		}
		messages, err = collect(ctx, arrivals, request)
		return err
	})
	return messages, err
}

func collect(ctx context.Context, arrivals <-chan *nats.Msg, request pullRequest) (messages []*nats.Msg, _ error) {
	lost := time.NewTimer(request.Expires + lostPullGrace)
	defer lost.Stop()
	for bytes := 0; len(messages) < request.Batch && (request.MaxBytes == 0 || bytes < request.MaxBytes); {
		var msg *nats.Msg
		select {
		case msg = <-arrivals:
		case <-lost.C:
		case <-ctx.Done():
		}
		if msg == nil && len(arrivals) > 0 { // or it would wait out the ack wait
			msg = <-arrivals
		}
		if msg == nil {
			return messages, ctx.Err()
		}
		if !strings.HasPrefix(msg.Reply, ackPrefix) {
			return messages, statusError(msg.Header)
		}
		messages, bytes = append(messages, msg), bytes+msg.Size()
	}
	return messages, nil
}

// statusError is nil for the statuses with which a pull ends normally.
func statusError(header nats.Header) error {
	status, description := header.Get("Status"), header.Get("Description")
	switch {
	case status == "404", status == "408", status == "409" && (description == "Batch Completed" || description == "Message Size Exceeds MaxBytes"):
		return nil
	case status == "503":
		return nats.ErrNoResponders
	default:
		return fmt.Errorf("the server ended a pull: %s %s", status, description)
	}
}

// within applies one of a consumer's limits, of which zero is none.
func within[T int | time.Duration](wanted, limit T) T {
	return min(wanted, cmp.Or(limit, wanted))
}
