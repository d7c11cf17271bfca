package gulonats

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// queueGroup makes the server give each request to one instance.
const queueGroup = "gulo"

var (
	errGoexit     = errors.New("the handler ended its goroutine")
	errOverloaded = &message.Error{Code: message.Unavailable, Reason: "OVERLOADED", RetryAfter: refusal.RetryAfter, Text: "too many requests are running; retry later"}
	errStopping   = &message.Error{Code: message.Unavailable, RetryAfter: refusal.RetryAfter, Text: "the service is stopping; retry with the same key"}
	errReplySize  = &message.Error{Code: message.AlreadyExists, Reason: refusal.ReplyUnavailable, Text: "the request has taken effect, but its reply is too large for NATS"}
)

// responder is the serving end of a request.
type responder struct {
	transport          *Transport
	subject            string
	messageType        reflect.Type
	trusted, anonymous bool

	// Check sets these.
	messageName string
	edge        *forward.Edge

	// mu guards the rest, and keeps a late request from joining the work that a stop is waiting for.
	mu           sync.Mutex
	subscription *nats.Subscription
	closed       bool
}

// subscribe replaces any earlier subscription.
func (r *responder) subscribe(l *link) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transport.host.Accepting.Err() != nil {
		return nil
	}
	replaced := r.subscription
	r.subscription, err = l.conn.QueueSubscribe(r.subject, queueGroup, r.accept)
	_ = replaced.Drain() // fails only if there is nothing left to end
	if err != nil {
		return fmt.Errorf("serve %s: %w", r.subject, err)
	}
	return nil
}

func (r *responder) health() error { return r.transport.denials.recent(r.isDenied) }

func (r *responder) isDenied(d denial) bool { return d.subscribing && d.subject == r.subject }

// drain stops new requests, and accepts those that the server had already sent here.
func (r *responder) drain(ctx context.Context) {
	defer r.unsubscribe()
	r.mu.Lock()
	subscription := r.subscription
	r.mu.Unlock()
	if !subscription.IsValid() || r.transport.link.Load().down() != nil {
		return
	}
	drained := make(chan struct{})
	subscription.SetClosedHandler(func(string) { close(drained) })
	err := subscription.Drain()
	if err != nil {
		return
	}
	select {
	case <-drained:
	case <-time.After(r.transport.options.Timeout):
	case <-ctx.Done():
	}
}

func (r *responder) unsubscribe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.subscription.Unsubscribe() // fails only if there is nothing left to end
	r.closed = true
}

func (r *responder) accept(request *nats.Msg) {
	t := r.transport
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		r.respond(request, port.Encoded{}, errStopping)
		return
	}
	select {
	case t.requests <- struct{}{}:
		t.host.Go(func() { r.serve(request) })
	default:
		r.respond(request, port.Encoded{}, errOverloaded)
	}
}

func (r *responder) serve(request *nats.Msg) {
	t := r.transport
	headers := broker.ReadHeaders(broker.Header(request.Header))
	limit := r.timeLimit(headers)
	envelope := headers.Envelope(request.Data, broker.Expectation{Name: r.messageName, Trusted: r.trusted})
	if id := envelope.Headers[strings.ToLower(forward.HeaderRequestID)]; envelope.CorrelationID == "" {
		envelope.CorrelationID = forward.WithID([]string{id}).CorrelationID
	}
	ctx, cancel := context.WithTimeout(observe.Resume(t.host.Finishing, &envelope), limit)
	defer cancel()
	ctx, span := t.host.StartSpan(ctx, broker.Serving, r.subject, request.Subject, &envelope)

	var reply port.Encoded
	err := errGoexit // unless Serve returns
	defer func() {
		_, coded := errors.AsType[*message.Error](err)
		switch {
		case errors.Is(err, errGoexit):
			t.host.Log.ErrorContext(ctx, "a request failed", "subject", r.subject, "error", err)
		case err != nil && !coded && t.host.Finishing.Err() != nil:
			err = errStopping
		}
		span.End(err)
		<-t.requests
		r.respond(request, reply, err)
	}()
	caller := func(context.Context) (message.Caller, error) {
		if problem := headers.Problem(); problem != nil {
			return message.Caller{}, problem
		}
		return envelope.Caller, nil
	}
	err = r.edge.Serve(ctx, observe.SubjectOf(&envelope), caller, func(ctx context.Context) (err error) {
		reply, err = t.bus.Serve(ctx, envelope)
		return err
	})
}

func (r *responder) timeLimit(headers *broker.HeaderReader) time.Duration {
	if value := headers.One(headerTimeout); value != "" {
		ms, err := strconv.ParseInt(value, 10, 64)
		if err == nil && ms > 0 {
			const longest = int64(1<<63-1) / int64(time.Millisecond)
			return time.Duration(min(ms, longest)) * time.Millisecond
		}
		headers.Malformed(headerTimeout, "is not a positive number")
	}
	return r.transport.options.RequestTimeout
}

func (r *responder) respond(request *nats.Msg, reply port.Encoded, failure error) {
	if request.Reply == "" {
		return
	}
	send := func(msg *nats.Msg) error {
		msg.Subject = request.Reply
		return r.transport.link.Load().conn.PublishMsg(msg)
	}
	var err error
	if failure == nil {
		err = send(encodeReply(reply))
		if errors.Is(err, nats.ErrMaxPayload) {
			err = send(encodeFailure(errReplySize))
		}
	} else {
		public := message.Public(failure)
		err = send(encodeFailure(public))
		if errors.Is(err, nats.ErrMaxPayload) {
			err = send(encodeFailure(&message.Error{Code: public.Code, Reason: public.Reason, Text: "the error's details are too large for NATS"}))
		}
	}
	if err != nil {
		r.transport.host.Log.Warn("a reply could not be sent", "subject", r.subject, "error", err)
	}
}
