package gulonats

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

const reasonNoResponder = "NO_RESPONDER"

// remote is the calling end of a request.
type remote struct {
	transport *Transport
	subject   string
}

func (t *Transport) addRemote(messageType reflect.Type, subject string) {
	r := &remote{transport: t, subject: subject}
	t.remotes = append(t.remotes, r)
	t.bus.RouteInvoke(messageType, r.call)
}

func (r *remote) call(ctx context.Context, envelope message.Envelope) (_ port.Encoded, err error) {
	t := r.transport
	ctx, span := t.startSpan(ctx, requesting, r.subject, r.subject, &envelope)
	defer func() { span.End(err) }()

	// The client would keep a request through an outage, and send it when its caller has long given up.
	l := t.link.Load()
	if err := l.down(); err != nil {
		return port.Encoded{}, unavailable("NATS is unavailable", err)
	}
	deadline, limited := ctx.Deadline()
	if !limited {
		deadline = time.Now().Add(t.options.RequestTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	request := encode(r.subject, envelope)
	request.Header.Set(headerTimeout, strconv.FormatInt(max(time.Until(deadline).Milliseconds(), 0)+1, 10))
	reply, err := l.conn.RequestMsgWithContext(ctx, request)
	switch {
	case err == nil:
		return decodeReply(r.subject, reply)
	case ctx.Err() != nil:
		return port.Encoded{}, ctx.Err()
	case errors.Is(err, nats.ErrMaxPayload):
		return port.Encoded{}, tooLarge(l)
	case errors.Is(err, nats.ErrNoResponders):
		return port.Encoded{}, &message.Error{
			Code: message.Unavailable, Reason: reasonNoResponder, RetryAfter: refusal.RetryAfter, Text: "nothing serves " + r.subject, Cause: err,
		}
	default:
		return port.Encoded{}, unavailable("the request may not have arrived; retry with the same key", err)
	}
}
