package gulonats

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
)

// What requests and replies add to the wire format.
const (
	headerTimeout  = "Gulo-Timeout-Ms"
	headerError    = "Gulo-Error"
	headerReplayed = "Idempotent-Replayed"
)

// failureBody is the body of a reply whose Gulo-Error header names a code.
type failureBody struct {
	Reason       string              `json:"reason,omitempty"`
	Text         string              `json:"text"`
	Violations   []message.Violation `json:"violations,omitempty"`
	RetryAfterMs int64               `json:"retry_after_ms,omitempty"`
}

func encodeReply(reply port.Encoded) *nats.Msg {
	msg := &nats.Msg{Header: nats.Header{broker.HeaderVersion: {broker.FormatVersion}}, Data: reply.Body}
	if reply.ContentType != "" {
		msg.Header.Set(broker.HeaderContentType, reply.ContentType)
	}
	if reply.Replayed {
		msg.Header.Set(headerReplayed, "true")
	}
	return msg
}

func encodeFailure(failure *message.Error) *nats.Msg {
	body, _ := json.Marshal(failureBody{ // strings and numbers always encode
		Reason: failure.Reason, Text: failure.Text, Violations: failure.Violations,
		RetryAfterMs: max(failure.RetryAfter+time.Millisecond-1, 0).Milliseconds(),
	})
	msg := encodeReply(port.Encoded{Body: body, ContentType: codec.JSON})
	msg.Header.Set(headerError, failure.Code.String())
	return msg
}

func decodeReply(subject string, msg *nats.Msg) (port.Encoded, error) {
	headers := broker.ReadHeaders(broker.Header(msg.Header))
	if headers.One(broker.HeaderVersion) == "" {
		// A stream's acknowledgement is JSON too, and must not pass for a handler's success.
		return port.Encoded{}, fmt.Errorf("the answer on %s has no %s header: does a stream cover the subject?", subject, broker.HeaderVersion)
	}
	headers.CheckVersion()
	code := headers.One(headerError)
	reply := port.Encoded{Body: msg.Data, ContentType: headers.One(broker.HeaderContentType), Replayed: headers.One(headerReplayed) == "true"}
	if headers.Problem() != nil {
		return port.Encoded{}, fmt.Errorf("the answer on %s cannot be read: %s", subject, headers.Problem().Text)
	}
	if code == "" {
		return reply, nil
	}
	var body failureBody
	_ = json.Unmarshal(msg.Data, &body) // the code alone is an answer
	return port.Encoded{}, &message.Error{
		Code: codeNamed(code), Reason: body.Reason, Text: cmp.Or(body.Text, "the remote handler failed"),
		Violations: body.Violations, RetryAfter: time.Duration(body.RetryAfterMs) * time.Millisecond,
	}
}

func codeNamed(name string) message.Code {
	for code := message.Canceled; code <= message.Unauthenticated; code++ {
		if code.String() == name {
			return code
		}
	}
	return message.Unknown
}
