package dedup

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

// Call is one request to a guarded operation. Its caller is the context's.
type Call struct {
	// Key is the sender's key, if it gave one.
	Key string
	// Message is set if the operation has a message type.
	Message message.Message
	// Fingerprint is called in place of hashing Message, only where the policy compares payloads.
	Fingerprint func() ([32]byte, error)
	// Queued says that a worker makes the call, and will make it again after
	// [ErrInFlight]. No client waits for it, so [Wait] and [Detach] do not apply.
	Queued bool
	// Transactional is for the bus. It says that the work is a handler whose
	// transaction seals the claim, which the store may therefore lose in a crash.
	Transactional bool
}

// Result is the success of a guarded call.
type Result struct {
	// Reply is what the work returned, now or the first time.
	Reply []byte
	// Replayed says that the work did not run.
	Replayed bool
}

// Do runs work unless the call is a repeat, in which case it returns the stored
// reply or a refusal. It settles the claim before it returns: an error or a
// panic frees the key, and success keeps it with the reply. If the reply is nil
// or too large, repeats under an Idempotent policy get [ErrReplyUnavailable].
//
// A panic in work is passed on. One in a key function or a fingerprint is
// logged and returned as an Internal error, and one in the store as [ErrStoreUnavailable].
func (g *Guard) Do(ctx context.Context, call Call, work func(context.Context) ([]byte, error)) (Result, error) {
	if g == nil {
		reply, err := work(ctx)
		return Result{Reply: reply}, err
	}
	if g.rules.SealedByRoute {
		work = expectingSeal(ctx, work)
	}
	if single := g.joinedKey(ctx, call); single != "" {
		return g.doJoined(ctx, call, single, work)
	}
	return g.do(ctx, call, work)
}

func (g *Guard) do(ctx context.Context, call Call, work func(context.Context) ([]byte, error)) (Result, error) {
	c, result, err := g.begin(ctx, call)
	switch {
	case err != nil || result.Replayed:
		return result, err
	case c == nil:
		result.Reply, err = work(ctx)
	default:
		result.Reply, err = c.run(work)
	}
	return result, err
}

// expectingSeal wraps the work of a call made in outer, to warn if it succeeds under a claim that it has not sealed.
func expectingSeal(outer context.Context, work func(context.Context) ([]byte, error)) func(context.Context) ([]byte, error) {
	return func(ctx context.Context) ([]byte, error) {
		reply, err := work(ctx)
		if c, claimed := ctx.Value(ambient.ClaimKey{}).(*claim); err == nil && claimed && c != outer.Value(ambient.ClaimKey{}) {
			c.warnIfUnsealed()
		}
		return reply, err
	}
}

// CheckKey returns [ErrKeyMissing] or [ErrKeyInvalid] if [Guard.Do] would refuse
// the call for its key. Use it to refuse a message before it is queued. It asks
// nothing of the store, and a nil Guard accepts every call.
func (g *Guard) CheckKey(call Call) (err error) {
	if g == nil {
		return nil
	}
	defer g.recoverHook(context.Background(), &err)
	_, err = g.key(call)
	return err
}

// begin returns a claim to run under, or a repeat's answer, or neither for a call that may run unguarded.
func (g *Guard) begin(ctx context.Context, call Call) (c *claim, result Result, err error) {
	observer := g.engine.observer
	var span observe.Span
	if observer.Tracing() {
		_, span = observer.Start(ctx, "claim "+g.operation, trace.SpanKindInternal, attribute.String("gulo.operation", g.operation))
	}
	c, result, err = g.claimOrAnswer(ctx, call)
	reported := false
	defer func() {
		if c != nil && !reported { // a meter or a tracer has panicked
			_ = c.Fail(Release(errAbandoned))
			c.cancel(nil)
		}
	}()

	outcome := "UNGUARDED"
	switch {
	case err != nil:
		outcome = observe.Reason(err)
	case result.Replayed:
		outcome = "REPLAYED"
	case c != nil:
		outcome = "CLAIMED"
	}
	observer.Claim(ctx, g.operation, outcome)
	span.Set("gulo.outcome", outcome)
	if outcome == refusal.StoreUnavailable {
		span.End(err)
	} else {
		span.End(nil) // a refusal is the guard working
	}
	reported = true
	return c, result, err
}

// claimOrAnswer is begin without its telemetry.
func (g *Guard) claimOrAnswer(ctx context.Context, call Call) (*claim, Result, error) {
	asking, err := g.claimFor(ctx, call)
	if err != nil || asking == nil {
		return nil, Result{}, err
	}
	owner := asking
	record, err := g.engine.acquire(asking)
	if record != nil && record.State == StateRunning && g.rules.Wait > 0 && !asking.payloadDiffers(record) && asking.mayWait(call) {
		owner, record, err = g.engine.await(asking, record)
	}
	switch {
	case err != nil:
		return nil, Result{}, err
	case record == nil:
		return owner, Result{}, nil
	}
	result, err := g.answer(asking, record)
	return nil, result, err
}

// claimFor returns the claim that a call will ask for, or nil if it may run unguarded.
func (g *Guard) claimFor(ctx context.Context, call Call) (_ *claim, err error) {
	defer g.recoverHook(ctx, &err)
	key, err := g.key(call)
	if err != nil || key == "" {
		return nil, err
	}
	ambient.TrailFrom(ctx).NoteKey(key)
	// The message is hashed before the handler can change it.
	sum, err := g.payload(call)
	if err != nil {
		return nil, message.Errorf(message.InvalidArgument, "the request cannot be fingerprinted: %w", err)
	}
	c := newClaim(ctx, g, key, sum)
	c.detaches = g.rules.Detach && !fromQueue(ctx, call)
	c.unflushed = g.maySkipFlush(ctx, call)
	err = c.checkNesting()
	if err != nil {
		return nil, err
	}
	return c, nil
}

// recoverHook, when deferred, turns a panic in the user's key function or marshaller into an error.
func (g *Guard) recoverHook(ctx context.Context, err *error) {
	if value := recover(); value != nil {
		g.engine.observer.Log.ErrorContext(ctx, "finding a call's key or fingerprint panicked",
			"operation", g.operation, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
		*err = refusal.Panicked(value)
	}
}

// key returns "" only where the policy lets a call run without one.
func (g *Guard) key(call Call) (string, error) {
	key := call.Key
	if g.messageKey != nil && (g.rules.KeyFromMessage || strings.TrimSpace(key) == "") {
		key = g.messageKey(call.Message)
	}
	key, err := cleanKey(key)
	if err != nil || key != "" || g.rules.Optional {
		return key, err
	}
	source := "in the " + g.rules.Header + " header"
	if g.rules.KeyFromMessage {
		source = "in the fields of its message"
	}
	return "", refuse(message.InvalidArgument, refusal.KeyMissing, "this operation needs an idempotency key, "+source)
}

// payload returns the call's fingerprint, or nil if the policy compares none.
func (g *Guard) payload(call Call) ([]byte, error) {
	switch {
	case g.rules.Kind != KindIdempotent:
		return nil, nil
	case call.Fingerprint != nil:
		sum, err := call.Fingerprint()
		return sum[:], err
	case g.fingerprint != nil:
		sum, err := g.fingerprint(call.Message)
		return sum[:], err
	default:
		return nil, nil
	}
}

// answer words what a repeat gets from the claim that holds its key.
func (g *Guard) answer(repeat *claim, record *Record) (Result, error) {
	switch {
	case repeat.payloadDiffers(record):
		return Result{}, ErrKeyReused
	case record.State == StateRunning:
		return Result{}, g.inFlight(nil)
	case record.State == StateUnknown:
		return Result{}, ErrOutcomeUnknown
	case record.State == StateFailed:
		var kept message.Error
		err := json.Unmarshal(record.Reply, &kept)
		if err != nil {
			return Result{}, ErrOutcomeUnknown
		}
		return Result{}, Keep(&kept)
	case g.rules.Kind == KindDeduplicated:
		return Result{}, ErrDuplicate
	case record.State == StateReplied:
		return Result{Reply: record.Reply, Replayed: true}, nil
	default:
		return Result{}, ErrReplyUnavailable
	}
}

func (g *Guard) inFlight(cause error) error {
	if g.rules.Kind == KindDeduplicated {
		return refusal.Running(message.AlreadyExists, cause)
	}
	return refusal.Running(message.Aborted, cause)
}
