package edge

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// Incoming is one request, as its route's hooks see it.
type Incoming struct {
	settings *Settings
	edge     *forward.Edge
	caller   func(*http.Request) (message.Caller, error)
	w        http.ResponseWriter
	request  *http.Request

	body    []byte
	hasBody bool
	// key is what Settings.Key found, which the route's policy and its handler's both ask for.
	key string
}

// Receive begins a request to an edge.
func (s *Settings) Receive(w http.ResponseWriter, r *http.Request, e *forward.Edge) *Incoming {
	return &Incoming{settings: s, edge: e, caller: s.Caller, w: w, request: r}
}

// Serve is the edge's Serve, with the route's Verify between authentication and handle.
func (in *Incoming) Serve(ctx context.Context, handle func(context.Context) error) error {
	var identify func(context.Context) (message.Caller, error)
	if in.caller != nil {
		identify = func(context.Context) (message.Caller, error) { return in.caller(in.request) }
	}
	return in.edge.Serve(ctx, forward.WithID(in.request.Header[forward.HeaderRequestID]), identify, func(ctx context.Context) error {
		err := in.verify(ctx)
		if err != nil {
			return err
		}
		return handle(ctx)
	})
}

// verify also keeps the body for Key, since binding will use it up.
func (in *Incoming) verify(ctx context.Context) error {
	if in.settings.Verify == nil && in.settings.Key == nil {
		return nil
	}
	body, err := in.readBody()
	if err != nil || in.settings.Verify == nil {
		return err
	}
	err = in.settings.Verify(in.forHook(ctx), body)
	if err != nil {
		return in.edge.Unauthenticated(ctx, err)
	}
	return nil
}

// readBody returns the raw body, and leaves it in the request to be read again.
func (in *Incoming) readBody() (_ []byte, err error) {
	if !in.hasBody {
		in.body, err = ReadBody(in.w, in.request, in.settings.MaxBodyBytes)
		if err != nil {
			return nil, err
		}
		in.request.Body, in.hasBody = io.NopCloser(bytes.NewReader(in.body)), true
	}
	return in.body, nil
}

// forHook returns a copy of the request, whose body or form a hook can read without taking it from the route.
func (in *Incoming) forHook(ctx context.Context) *http.Request {
	r := in.request.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(in.body))
	return r
}

var errKeyMissing = &message.Error{Code: message.InvalidArgument, Reason: refusal.KeyMissing, Text: "this operation needs an idempotency key, and the request holds none"}

// Key returns the key that the route's hook finds, or else the one in a header.
func (in *Incoming) Key(ctx context.Context, header string) (string, error) {
	if in.settings.Key == nil {
		return dedup.ParseKey(in.request.Header.Values(header))
	}
	if in.key != "" {
		return in.key, nil
	}
	key, err := in.settings.Key(in.forHook(ctx), in.body)
	_, coded := errors.AsType[*message.Error](err)
	switch {
	case coded:
		return "", err
	case err != nil:
		return "", Refuse(message.InvalidArgument, refusal.KeyInvalid, "the idempotency key cannot be read: %w", err)
	case strings.TrimSpace(key) == "" && in.edge.NeedsKey():
		return "", errKeyMissing // the guard's own words would name a header
	}
	in.key = key
	return key, nil
}
