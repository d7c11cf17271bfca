package gulohttp

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// typedRoute is a typed endpoint bound to its handler.
type typedRoute struct {
	Endpoint
	server   *Server
	settings *edge.Settings
	name     string
	edge     *forward.Edge
	target   port.Target
	body     bodyKind

	operation *huma.Operation
	bind      func(huma.Context)

	guard *dedup.Guard
	// fingerprint is set if the route's own policy replays.
	fingerprint fingerprint.Func
	// handlerHeader carries the key of the handler's policy, and is empty if that needs none.
	handlerHeader string
	replays       bool
}

// ServeHTTP authenticates the request and binds it. Huma then calls handle.
func (f *typedRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, span := f.startSpan(r)
	x := &exchange{request: r, incoming: f.settings.Receive(w, r, f.edge), err: http.ErrAbortHandler} // unless Serve returns
	defer func() { f.endSpan(span, x) }()

	x.err = x.incoming.Serve(ctx, func(ctx context.Context) error {
		x.body, x.err = readBody(w, r, f.body, f.settings.MaxBodyBytes)
		if x.err == nil {
			f.bind(bindingContext{humago.NewContext(f.operation, r, discardingWriter{}), context.WithValue(ctx, exchangeKey{}, x), x})
		}
		return x.err
	})

	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(f.server.options.IOTimeout)) // a writer may have none
	if x.err != nil {
		f.answers.Fail(w, x.err, x.ran)
		edge.Linger(w, r, x.err)
		return
	}
	x.response.Write(w, x.replayed)
}

// handle forwards what Huma has bound, which is valid only until it returns.
func (f *typedRoute) handle(ctx context.Context, bound any) {
	x := ctx.Value(exchangeKey{}).(*exchange)
	outcome, err := f.edge.Forward(ctx, forward.Request{
		Key:         func(header string) (string, error) { return x.incoming.Key(ctx, header) },
		Fingerprint: func() ([32]byte, error) { return f.hash(x, bound) },
		Message:     func(ctx context.Context) (message.Message, error) { return f.input.toMessage(ctx, bound) },
		Respond: func(reply any) (stored []byte, err error) {
			x.response, err = f.respond(reply)
			if err != nil || f.fingerprint == nil || len(x.response.Body) > f.settings.Engine.MaxReplyBytes() {
				return nil, err
			}
			return x.response.Encode(), nil
		},
		Replay: func(stored []byte) error {
			var readable bool
			x.response, readable = edge.DecodeResponse(stored)
			if !readable {
				return edge.ErrUnknownFormat
			}
			return nil
		},
	})
	x.ran, x.replayed, x.err = outcome.Ran, outcome.Replayed, err
}

func (f *typedRoute) hash(x *exchange, bound any) ([32]byte, error) {
	fields, err := f.fingerprint(bound)
	var body []byte
	if f.body == formBody || f.body == rawBody {
		body = edge.BodySum(x.request, x.body, f.guard.Rules().RejectChangedPayload)
	}
	return edge.Fingerprint(x.request.URL, fields[:], body), err
}

func (f *typedRoute) respond(reply any) (response edge.Response, err error) {
	if f.enqueue {
		reply = Accepted{ID: reply.(string)}
	}
	response.Status = f.status
	if f.reply != nil && edge.HasBody(f.status) {
		response.Body, err = encodeJSON(reply)
		if err != nil {
			return response, fmt.Errorf("encode the reply: %w", err)
		}
		response.Body = append(response.Body, '\n')
		response.Fields = append(response.Fields, edge.Field{Name: "Content-Type", Value: "application/json"})
	}
	if f.location != nil {
		response.Fields = append(response.Fields, edge.Field{Name: "Location", Value: f.location(reply)})
	}
	return response, nil
}
