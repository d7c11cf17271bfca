package bus

import (
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// InvokeOption adjusts one call that runs its handler at once.
type InvokeOption interface{ applyToInvoke(invocation) invocation }

// SendOption adjusts one Send or Publish.
type SendOption interface{ applyToSend(*sending) }

// CallOption adjusts either.
type CallOption interface {
	InvokeOption
	SendOption
}

// invocation is one call. Options take and return it by value, which keeps it off the heap.
type invocation struct {
	work.Call
	replayed *bool
}

type (
	sendOption     func(*sending)
	envelopeOption func(*message.Envelope)
	keyOption      string
	replayedOption struct{ replayed *bool }
)

func (o sendOption) applyToSend(s *sending)     { o(s) }
func (o envelopeOption) applyToSend(s *sending) { o(&s.envelope) }
func (o keyOption) applyToSend(s *sending)      { s.envelope.Key = string(o) }

func (o envelopeOption) applyToInvoke(call invocation) invocation {
	if call.Envelope == nil {
		call.Envelope = &message.Envelope{Key: call.Key}
	}
	o(call.Envelope)
	return call
}

func (o keyOption) applyToInvoke(call invocation) invocation {
	call.Key = string(o)
	if call.Envelope != nil {
		call.Envelope.Key = call.Key
	}
	return call
}

func (o replayedOption) applyToInvoke(call invocation) invocation {
	call.replayed = o.replayed
	return call
}

// Key gives the deduplication key for the handler's policy, in place of the
// message's own. A message that a handler sends never inherits that handler's key.
func Key(key string) CallOption { return keyOption(key) }

// Header adds a header to the envelope. Its name is put in lower case.
func Header(name, value string) CallOption {
	return envelopeOption(func(e *message.Envelope) {
		if e.Headers == nil {
			e.Headers = map[string]string{}
		}
		e.Headers[strings.ToLower(name)] = value
	})
}

// Correlation sets the envelope's correlation ID. The default is that of the
// message being handled, or else the X-Request-Id of the request being served,
// or else the new message's own ID.
func Correlation(id string) CallOption {
	return envelopeOption(func(e *message.Envelope) { e.CorrelationID = id })
}

// Replayed sets *replayed to whether the reply was a stored one, so that the handler did not run.
func Replayed(replayed *bool) InvokeOption { return replayedOption{replayed} }

// Delay holds the message back for that long after it is stored, by the store's clock.
func Delay(delay time.Duration) SendOption {
	return sendOption(func(s *sending) { s.delay, s.at = max(delay, 0), time.Time{} })
}

// At holds the message back until a time. One in the past is due at once.
func At(at time.Time) SendOption {
	return sendOption(func(s *sending) { s.delay, s.at = 0, at })
}

// ExpireAt discards the message instead of starting an attempt after that time. By default it never expires.
func ExpireAt(at time.Time) SendOption {
	return sendOption(func(s *sending) { s.envelope.ExpiresAt = at })
}

// Group makes the message wait for those sent to its queue before it with the
// same group, through their delays and retries and across instances. Other
// groups run in parallel. A dead letter lets its group move on. An empty group is none.
// Where the bus has a store, such a message is stored even if its queue is InMemory.
func Group(group string) SendOption {
	return sendOption(func(s *sending) { s.envelope.Group = group })
}

// Ticket names the message for [Bus.Cancel]. Many messages may share a ticket.
func Ticket(ticket string) SendOption {
	return sendOption(func(s *sending) { s.ticket = ticket })
}

// Through stores the message in the caller's own transaction, so that it is
// delivered if and only if that commits. A store's Outbox method makes one. A
// transactional handler needs none.
func Through(outbox durability.Outbox) SendOption {
	return sendOption(func(s *sending) { s.outbox = outbox })
}
