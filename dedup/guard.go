package dedup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/net/http/httpguts"

	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/message"
)

const defaultIdempotentWindow = time.Hour

// Operation is something that a policy can guard.
type Operation struct {
	// Name scopes keys, and is part of every claim's identity: under a new name, live keys run again.
	Name string
	// Message is the type of Call.Message. It is nil at a transport's edge, where a key comes only from a header.
	Message reflect.Type
	// Stream says that the operation has no single request and reply to replay.
	Stream bool
	// Header and IdempotentWindow, if set, are a transport's defaults for policies that give none.
	Header           string
	IdempotentWindow time.Duration
}

// Guard enforces one policy on one operation. A nil Guard just runs the work.
type Guard struct {
	engine    *Engine
	operation string
	// scope is the name that its keys are stored under.
	scope       string
	rules       Rules
	messageKey  func(message.Message) string
	fingerprint fingerprint.Func
}

// Guard binds a policy to an operation, or says why the operation cannot honour
// it. It returns nil for [Off]. A nil Engine stands for deduplication that is
// turned off, and accepts no other policy.
func (e *Engine) Guard(operation Operation, policy Policy) (*Guard, error) {
	if policy.rules.Kind == KindOff {
		return nil, nil
	}
	g := &Guard{engine: e, operation: operation.Name, scope: cmp.Or(policy.rules.Scope, operation.Name), rules: policy.rules}
	g.rules.Header = cmp.Or(g.rules.Header, operation.Header, DefaultHeader)
	if g.rules.Kind == KindIdempotent {
		g.rules.Window = cmp.Or(g.rules.Window, operation.IdempotentWindow, defaultIdempotentWindow)
	} else if e != nil {
		g.rules.Window = cmp.Or(g.rules.Window, e.options.Window)
	}

	problems := g.problems(operation, policy)
	if g.rules.Kind == KindIdempotent && operation.Message != nil {
		var err error
		if g.fingerprint, err = fingerprint.For(operation.Message); err != nil {
			problems = append(problems, "an Idempotent policy cannot fingerprint the message: "+err.Error())
		}
	}
	if len(problems) > 0 {
		return nil, errors.New(strings.Join(problems, "; and "))
	}
	if operation.Message != nil {
		g.messageKey = messageKey(policy, operation.Message)
	}
	return g, nil
}

func (g *Guard) problems(operation Operation, policy Policy) (problems []string) {
	check := func(wrong bool, format string, args ...any) {
		if wrong {
			problems = append(problems, fmt.Sprintf(format, args...))
		}
	}
	check(g.engine == nil, "its policy needs deduplication, which takes both Durability.EnableMessageDeduplication and a store")
	check(g.rules.Window < 0, "its window is %s: make it positive", g.rules.Window)
	check(policy.scoped && strings.TrimSpace(g.rules.Scope) == "", "its dedup.Scope is blank: give it the name that its keys are stored under")
	check(!httpguts.ValidHeaderFieldName(g.rules.Header), "%q cannot be the name of a header", g.rules.Header)
	check(operation.Stream && g.rules.Kind == KindIdempotent, "a stream cannot be replayed: use dedup.Deduplicated instead of dedup.Idempotent")
	check(policy.keyType != nil && operation.Message == nil,
		"its key can only come from a header or metadata: to read a request's field with dedup.KeyFrom, put the policy on a handler of one message, with handlers.Dedup")
	check(policy.keyType != nil && operation.Message != nil && policy.keyType != operation.Message,
		"its dedup.KeyFrom takes a %s, but the message is a %s", policy.keyType, operation.Message)
	return problems
}

// Rules returns the policy with its defaults filled in.
func (g *Guard) Rules() Rules {
	if g == nil {
		return Rules{}
	}
	return g.rules
}

// Call is one request to a guarded operation. Its caller is the context's.
type Call struct {
	// Key is the sender's key, if it gave one.
	Key string
	// Message is set if the operation has a message type.
	Message message.Message
	// Fingerprint is called in place of hashing Message, only where the policy compares payloads.
	Fingerprint func() ([32]byte, error)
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
func (g *Guard) Do(ctx context.Context, call Call, work func(context.Context) ([]byte, error)) (Result, error) {
	if g == nil {
		reply, err := work(ctx)
		return Result{Reply: reply}, err
	}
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

// CheckKey returns [ErrKeyMissing] or [ErrKeyInvalid] if [Guard.Do] would refuse
// the call for its key. Use it to refuse a message before it is queued. It asks
// nothing of the store, and a nil Guard accepts every call.
func (g *Guard) CheckKey(call Call) error {
	if g == nil {
		return nil
	}
	_, err := g.key(call)
	return err
}

// begin returns a claim to run under, or a repeat's answer, or neither for a call that may run unguarded.
func (g *Guard) begin(ctx context.Context, call Call) (c *claim, result Result, err error) {
	observer := g.engine.observer
	var span observe.Span
	if observer.Tracing() {
		_, span = observer.Start(ctx, "claim "+g.operation, trace.SpanKindInternal, attribute.String("gulo.operation", g.operation))
	}
	c, result, err = g.decide(ctx, call)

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
	return c, result, err
}

func (g *Guard) decide(ctx context.Context, call Call) (*claim, Result, error) {
	key, err := g.key(call)
	if err != nil || key == "" {
		return nil, Result{}, err
	}
	// The message is hashed before the handler can change it.
	sum, err := g.payload(call)
	if err != nil {
		return nil, Result{}, message.Errorf(message.InvalidArgument, "the request cannot be fingerprinted: %w", err)
	}
	c := newClaim(ctx, g, key, sum)
	record, err := g.engine.acquire(c)
	if err != nil {
		return nil, Result{}, err
	}
	if record == nil {
		return c, Result{}, nil
	}
	result, err := g.answer(*record, c.fingerprint)
	return nil, result, err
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
func (g *Guard) answer(record Record, fingerprint []byte) (Result, error) {
	switch {
	case len(fingerprint) > 0 && len(record.Fingerprint) > 0 && !bytes.Equal(fingerprint, record.Fingerprint):
		return Result{}, ErrKeyReused
	case record.State == StateRunning:
		return Result{}, g.inFlight(nil)
	case record.State == StateUnknown:
		return Result{}, ErrOutcomeUnknown
	case record.State == StateFailed:
		var kept message.Error
		if json.Unmarshal(record.Reply, &kept) != nil {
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
