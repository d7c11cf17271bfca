package gulonats

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// queueGroup makes the server give each request to one instance.
const queueGroup = "gulo"

var (
	errNoCaller   = message.Errorf(message.Unauthenticated, "the request names no caller")
	errOverloaded = &message.Error{Code: message.Unavailable, Reason: "OVERLOADED", RetryAfter: refusal.RetryAfter, Text: "too many requests are running; retry later"}
	errStopping   = &message.Error{Code: message.Unavailable, RetryAfter: refusal.RetryAfter, Text: "the service is stopping; retry with the same key"}
	errReplySize  = &message.Error{Code: message.AlreadyExists, Reason: refusal.ReplyUnavailable, Text: "the request has taken effect, but its reply is too large for NATS"}
)

// responder is the serving end of a request.
type responder struct {
	transport *Transport
	subject   string
	expectation
	messageType            reflect.Type
	anonymous, needsCaller bool

	link         *link
	subscription *nats.Subscription
	drained      chan struct{}
	// mu keeps a late request from joining the work that a stop is waiting for.
	mu     sync.Mutex
	closed bool
}

func (r *responder) subscribe(l *link) (err error) {
	r.link, r.drained = l, make(chan struct{})
	if r.subscription, err = l.conn.QueueSubscribe(r.subject, queueGroup, r.accept); err != nil {
		return fmt.Errorf("serve %s: %w", r.subject, err)
	}
	r.subscription.SetClosedHandler(func(string) { close(r.drained) })
	return nil
}

// drain stops new requests, and accepts those that the server had already sent here.
func (r *responder) drain(ctx context.Context) {
	if r.link.down() == nil && r.subscription.Drain() == nil {
		select {
		case <-r.drained:
		case <-time.After(r.transport.options.Timeout):
		case <-ctx.Done():
		}
	}
	r.unsubscribe()
}

func (r *responder) unsubscribe() {
	_ = r.subscription.Unsubscribe() // fails only if there is nothing left to end
	r.mu.Lock()
	defer r.mu.Unlock()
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
		t.working.Go(func() { r.serve(request) })
	default:
		r.respond(request, port.Encoded{}, errOverloaded)
	}
}

func (r *responder) serve(request *nats.Msg) {
	t := r.transport
	headers := readHeaders(request.Header)
	limit := r.timeLimit(headers)
	envelope := headers.envelope(request.Data, r.expectation)
	ctx, cancel := context.WithTimeout(observe.Extract(t.inHand, envelope.TraceParent, envelope.TraceState), limit)
	defer cancel()
	ctx, span := t.startSpan(ctx, serving, r.subject, request.Subject, &envelope)

	var reply port.Encoded
	err := errors.New("the handler ended its goroutine") // unless it returns
	defer func() {
		if value := recover(); value != nil { // in a message's own decoder or encoder: the bus recovers handlers
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
		if _, coded := errors.AsType[*message.Error](err); err != nil && !coded {
			if t.inHand.Err() != nil {
				err = errStopping
			} else if ctx.Err() == nil {
				t.log.ErrorContext(ctx, "a request failed", "subject", r.subject, "error", err)
			}
		}
		span.End(err)
		<-t.requests
		r.respond(request, reply, err)
	}()
	switch {
	case headers.problem != nil:
		err = headers.problem
	case r.needsCaller && envelope.Caller.ID == "":
		err = errNoCaller
	default:
		reply, err = t.bus.Serve(ctx, envelope)
	}
}

func (r *responder) timeLimit(headers *headerReader) time.Duration {
	if value := headers.one(headerTimeout); value != "" {
		ms, err := strconv.ParseInt(value, 10, 64)
		if err == nil && ms > 0 {
			const longest = int64(1<<63-1) / int64(time.Millisecond)
			return time.Duration(min(ms, longest)) * time.Millisecond
		}
		headers.malformed(headerTimeout, "is not a positive number")
	}
	return r.transport.options.RequestTimeout
}

func (r *responder) respond(request *nats.Msg, reply port.Encoded, failure error) {
	if request.Reply == "" {
		return
	}
	send := func(msg *nats.Msg) error {
		msg.Subject = request.Reply
		return r.link.conn.PublishMsg(msg)
	}
	var err error
	if failure == nil {
		if err = send(encodeReply(reply)); errors.Is(err, nats.ErrMaxPayload) {
			err = send(encodeFailure(errReplySize))
		}
	} else {
		public := message.Public(failure)
		if err = send(encodeFailure(public)); errors.Is(err, nats.ErrMaxPayload) {
			err = send(encodeFailure(&message.Error{Code: public.Code, Reason: public.Reason, Text: "the error's details are too large for NATS"}))
		}
	}
	if err != nil {
		r.transport.log.Warn("a reply could not be sent", "subject", r.subject, "error", err)
	}
}
