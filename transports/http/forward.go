package gulohttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/transports/http/internal/edge"
)

// typedRoute is a typed endpoint bound to its handler.
type typedRoute struct {
	Endpoint
	server *Server
	name   string
	target port.Target
	body   bodyKind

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
	s := f.server
	ctx, span := f.startSpan(r)
	x := &exchange{request: r}
	defer func() {
		if value := recover(); value != nil {
			x.err = edge.Panicked(ctx, s.settings.Log, f.name, value)
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(s.options.IOTimeout)) // a writer may have none
		if x.err == nil {
			x.response.Write(w, x.replayed)
		} else {
			edge.LogFailure(ctx, s.settings.Log, f.name, x.err)
			f.answers.Fail(w, x.err, x.ran)
			edge.Linger(w, r, x.err)
		}
		endSpan(span, x)
	}()

	authenticated, err := s.settings.Authenticate(ctx, r, f.replays)
	if err == nil {
		x.body, err = readBody(w, r, f.body, s.settings.MaxBodyBytes)
	}
	if x.err = err; err == nil {
		f.bind(bindingContext{humago.NewContext(f.operation, r, unheard{}), context.WithValue(authenticated, exchangeKey{}, x), x})
	}
}

func (f *typedRoute) handle(ctx context.Context, bound any) {
	x := ctx.Value(exchangeKey{}).(*exchange)
	if err := f.call(ctx, x, bound); err != nil {
		x.err = f.coded(ctx, err)
	}
}

// call admits the message, claims the route's key and runs the handler.
func (f *typedRoute) call(ctx context.Context, x *exchange, bound any) (err error) {
	var claim dedup.Call
	if f.guard != nil {
		if claim, err = f.claimOf(x, bound); err != nil {
			return err
		}
	}
	call := port.Call{Admitted: true}
	if call.Message, err = f.input.toMessage(ctx, bound); err != nil {
		return err
	}
	if err = f.target.Admit(ctx, call.Message); err != nil {
		return err
	}
	if f.handlerHeader != "" {
		if call.Key, err = dedup.ParseKey(x.request.Header.Values(f.handlerHeader)); err != nil {
			return err
		}
	}

	// The reply is encoded once, whether the seal asks first or not.
	var (
		encoded bool
		stored  []byte
	)
	encode := func(reply any) ([]byte, error) {
		if !encoded {
			// An error here is for the caller alone. The handler has succeeded, so its claim completes.
			if x.response, x.err = f.respond(reply); x.err == nil && f.fingerprint != nil {
				stored = x.response.Encode()
			}
			encoded = true
		}
		return stored, nil
	}
	if f.guard != nil {
		call.Edge = &port.EdgeClaim{Operation: f.name, Encode: encode}
	}
	result, err := f.guard.Do(ctx, claim, func(ctx context.Context) ([]byte, error) {
		reply, err := f.target.Invoke(ctx, call)
		if x.ran, x.replayed = reply.Ran, reply.Replayed; err != nil {
			return nil, f.coded(ctx, err) // within the claim, which may keep the code
		}
		return encode(reply.Value)
	})
	if result.Replayed {
		if x.response, x.replayed = edge.DecodeResponse(result.Reply); !x.replayed {
			return dedup.ErrReplyUnavailable
		}
	}
	return err
}

// claimOf hashes the request at once, before any of the user's code can change it.
func (f *typedRoute) claimOf(x *exchange, bound any) (claim dedup.Call, err error) {
	rules := f.guard.Rules()
	if claim.Key, err = dedup.ParseKey(x.request.Header.Values(rules.Header)); err != nil || claim.Key == "" || f.fingerprint == nil {
		return claim, err
	}
	fields, err := f.fingerprint(bound)
	var body []byte
	if f.body == formBody || f.body == rawBody {
		body = edge.BodySum(x.request, x.body, rules.RejectChangedPayload)
	}
	sum := edge.Fingerprint(x.request.URL, fields[:], body)
	claim.Fingerprint = func() ([32]byte, error) { return sum, err }
	return claim, nil
}

func (f *typedRoute) respond(reply any) (response edge.Response, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("encode the reply: panic: %v", value)
		}
	}()
	if f.enqueue {
		reply = Accepted{ID: reply.(string)}
	}
	response.Status = f.status
	if f.reply != nil && edge.HasBody(f.status) {
		if response.Body, err = encodeJSON(reply); err != nil {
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

// coded applies the user's mapping. The error's chain stays whole, since its marks decide what becomes of the claim.
func (f *typedRoute) coded(ctx context.Context, err error) (mapped error) {
	if _, coded := errors.AsType[*message.Error](err); coded || f.server.options.MapError == nil {
		return err
	}
	defer func() {
		if value := recover(); value != nil {
			_, mapped = edge.Panicked(ctx, f.server.settings.Log, f.name, value), err
		}
	}()
	if public := f.server.options.MapError(err); public != nil {
		withCause := *public
		withCause.Cause = err
		return &withCause
	}
	return err
}
