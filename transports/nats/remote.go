package gulonats

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/broker"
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
	ctx, span := t.host.StartSpan(ctx, broker.Requesting, r.subject, r.subject, &envelope)
	defer func() { span.End(err) }()

	// The client would keep a request through an outage, and send it when its caller has long given up.
	l := t.link.Load()
	err = l.down()
	if err != nil {
		return port.Encoded{}, broker.Unavailable("NATS is unavailable", err)
	}
	deadline, limited := ctx.Deadline()
	if !limited {
		deadline = time.Now().Add(t.options.RequestTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	request := newMsg(r.subject, envelope)
	request.Header.Set(headerTimeout, strconv.FormatInt(max(time.Until(deadline).Milliseconds(), 0)+1, 10))
	var reply *nats.Msg
	err = l.denials.explain(ctx, r.subject, func(ctx context.Context) (err error) {
		reply, err = l.conn.RequestMsgWithContext(ctx, request)
		return err
	})
	switch {
	case err == nil:
		return decodeReply(r.subject, reply)
	case errors.Is(err, nats.ErrPermissionViolation):
		return port.Encoded{}, denied(r.subject, err)
	case ctx.Err() != nil:
		return port.Encoded{}, ctx.Err()
	case errors.Is(err, nats.ErrMaxPayload):
		return port.Encoded{}, broker.TooLarge(l.conn.MaxPayload())
	case errors.Is(err, nats.ErrNoResponders):
		return port.Encoded{}, &message.Error{
			Code: message.Unavailable, Reason: reasonNoResponder, RetryAfter: refusal.RetryAfter, Text: "nothing serves " + r.subject, Cause: err,
		}
	default:
		return port.Encoded{}, broker.Unavailable("the request may not have arrived; retry with the same key", err)
	}
}
