package gulonats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const apiPrefix = jetstream.DefaultAPIPrefix

// link is one connection, which may be down.
type link struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	denials *denials
	timeout time.Duration
	// owned is false for the user's connection, which is never closed.
	owned bool
}

// down says why the link, which may be nil, cannot be used now.
func (l *link) down() error {
	switch {
	case l == nil:
		return errors.New("the connection to NATS has not been made")
	case !l.conn.IsConnected():
		return fmt.Errorf("the connection to NATS is %s", strings.ToLower(l.conn.Status().String()))
	default:
		return nil
	}
}

func (l *link) close() {
	if l.owned {
		l.conn.Close()
	}
}

func (l *link) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err := l.conn.FlushWithContext(ctx)
	if err != nil {
		return fmt.Errorf("the server does not answer: %w", err)
	}
	return nil
}

// ask runs a request to subject within the link's time limit.
func (l *link) ask(ctx context.Context, subject string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	return l.denials.explain(ctx, subject, request)
}

// api calls the JetStream API in its own JSON. The client's types would drop
// the settings that they do not know, and an update would then reset them.
// A failure that the server reports is a *jetstream.APIError.
func api[Response any](ctx context.Context, l *link, operation string, request json.RawMessage) (response Response, err error) {
	err = l.down()
	if err != nil {
		return response, err
	}
	var reply *nats.Msg
	err = l.ask(ctx, apiPrefix+operation, func(ctx context.Context) (err error) {
		reply, err = l.conn.RequestWithContext(ctx, apiPrefix+operation, request)
		return err
	})
	if errors.Is(err, nats.ErrNoResponders) {
		return response, jetstream.ErrJetStreamNotEnabled
	}
	if err != nil {
		return response, err
	}
	var failure struct{ Error *jetstream.APIError }
	err = errors.Join(json.Unmarshal(reply.Data, &failure), json.Unmarshal(reply.Data, &response))
	if failure.Error != nil {
		return response, failure.Error
	}
	return response, err
}

// toJSON takes a value made of strings, numbers and times, which always encodes.
func toJSON[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value)
	return encoded
}
