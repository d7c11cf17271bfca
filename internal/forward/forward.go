package forward

import (
	"context"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
)

// Request is a bound call: the steps that only its transport can take.
type Request struct {
	// Key returns the key that the sender put in a header, or "".
	Key func(header string) (string, error)
	// Fingerprint hashes the request. It is called only if the edge's own policy replays.
	Fingerprint func() ([32]byte, error)
	// Replay takes what Respond returned for an earlier call, in place of a run.
	Replay func(stored []byte) error

	// The rest is for Forward alone.

	// Message makes the handler's message. It is nil if the handler receives a stream.
	Message func(context.Context) (message.Message, error)
	// Stream opens the ends of a streaming call, once its key is claimed.
	Stream func(context.Context) *handler.Stream
	// Respond turns the handler's reply into the response, and returns what the
	// edge's claim keeps of it. It is called at most once, before the handler's
	// commit if there is one. It is nil if the handler sends a stream.
	Respond func(reply any) (stored []byte, err error)
}

// Outcome is what became of a call. It is set beside an error too.
type Outcome struct {
	// Ran says that the handler started.
	Ran bool
	// Succeeded says that the handler's work stands, even if no response could be made of its reply.
	Succeeded bool
	// Replayed says that a policy, the edge's or the handler's, answered with a stored reply.
	Replayed bool
}

// Forward takes a bound request to the edge's handler, under the edge's claim.
// Validation and authorization come before the claim, so they run on repeats too.
func (e *Edge) Forward(ctx context.Context, request Request) (Outcome, error) {
	claim, err := e.identify(request)
	var call port.Call
	if err == nil {
		call, err = e.admit(ctx, request)
	}
	if err != nil {
		return Outcome{}, dedup.Release(e.withCode(ctx, err))
	}

	response := &response{edge: e, respond: request.Respond}
	if e.Guard != nil || e.Claimed {
		call.Edge = &port.EdgeClaim{Operation: e.Name, Encode: func(reply any) ([]byte, error) { return response.encode(ctx, reply), nil }}
	}
	claim.Transactional = e.Target.SealsInTransaction()
	var outcome Outcome
	replayed, err := e.underClaim(ctx, claim, request, func(ctx context.Context) ([]byte, error) {
		if request.Stream != nil {
			call.Stream = request.Stream(ctx)
		}
		reply, err := e.Target.Invoke(ctx, call)
		outcome = Outcome{Ran: reply.Ran, Succeeded: err == nil, Replayed: reply.Replayed}
		if err != nil {
			return nil, err
		}
		return response.encode(ctx, reply.Value), nil
	})
	outcome.Replayed = outcome.Replayed || replayed
	if err != nil {
		return outcome, err
	}
	return outcome, response.err
}

// Run is Forward for the user's own code, such as an http.Handler. work returns
// what the claim keeps. Run reports whether the request was replayed instead.
func (e *Edge) Run(ctx context.Context, request Request, work func(context.Context) ([]byte, error)) (replayed bool, err error) {
	claim, err := e.identify(request)
	if err != nil {
		return false, err
	}
	return e.underClaim(ctx, claim, request, work)
}

// identify finds the key and hashes the request at once, before any of the user's code can change it.
func (e *Edge) identify(request Request) (claim dedup.Call, err error) {
	if e.Guard == nil {
		return claim, nil
	}
	rules := e.Guard.Rules()
	claim.Key, err = request.Key(rules.Header)
	if err != nil || claim.Key == "" || rules.Kind != dedup.KindIdempotent {
		return claim, err
	}
	sum, err := request.Fingerprint()
	if err != nil && !isCoded(err) {
		err = message.Errorf(message.InvalidArgument, "the request cannot be fingerprinted: %w", err)
	}
	claim.Fingerprint = func() ([32]byte, error) { return sum, nil }
	return claim, err
}

// admit makes the message, has it validated and authorized, and finds the handler's key.
func (e *Edge) admit(ctx context.Context, request Request) (call port.Call, err error) {
	call.Admitted = true
	if request.Message != nil {
		call.Message, err = request.Message(ctx)
		if err != nil {
			return call, err
		}
		err = e.Target.Admit(ctx, call.Message)
		if err != nil {
			return call, err
		}
	}
	if e.HandlerHeader != "" {
		call.Key, err = request.Key(e.HandlerHeader)
	}
	if err == nil && e.Enqueues {
		err = e.Target.CheckKey(ctx, call.Key, call.Message)
	}
	return call, err
}

// underClaim claims the key, does the work and settles the claim, or else replays.
func (e *Edge) underClaim(ctx context.Context, claim dedup.Call, request Request, work func(context.Context) ([]byte, error)) (replayed bool, err error) {
	result, err := e.Guard.Do(ctx, claim, func(ctx context.Context) ([]byte, error) {
		stored, err := work(ctx)
		return stored, e.withCode(ctx, err) // within the claim, which may keep the code
	})
	if err != nil || !result.Replayed {
		return false, err
	}
	err = request.Replay(result.Reply)
	if err != nil {
		e.Log.WarnContext(ctx, "a stored reply could not be replayed", "operation", e.Name, "error", err)
		return false, dedup.ErrReplyUnavailable
	}
	return true, nil
}

// response calls Request.Respond once, whether the handler's commit asks first or not.
type response struct {
	edge    *Edge
	respond func(reply any) ([]byte, error)
	stored  []byte
	// err is for the caller alone. The handler has succeeded, so its claim completes.
	err error
}

func (r *response) encode(ctx context.Context, reply any) []byte {
	if respond := r.respond; respond != nil {
		r.respond = nil
		defer r.edge.Recover(ctx, &r.err)
		r.stored, r.err = respond(reply)
	}
	return r.stored
}
