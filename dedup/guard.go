package dedup

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/message"
)

const defaultIdempotentWindow = time.Hour

// Operation is something that a policy can guard: a handler, a route or an RPC.
// Only a transport, or code that guards work of its own, needs to describe one.
type Operation struct {
	// Name is part of every claim's identity, unless the policy has a [Scope]: under a new name, live keys run again.
	Name string
	// Message is the type of Call.Message. It is nil at a transport's edge, where a key comes only from a header.
	Message reflect.Type
	// Stream says that the operation has no single request and reply to replay.
	Stream bool
	// Header and IdempotentWindow, if set, are a transport's defaults for policies that give none.
	Header           string
	IdempotentWindow time.Duration
}

// Guard enforces one policy on one operation. Get one from [Engine.Guard] at
// start-up, and share it among calls. A nil Guard just runs the work.
type Guard struct {
	engine    *Engine
	operation string
	// scope is the name that its keys are stored under.
	scope       string
	rules       Rules
	messageKey  func(message.Message) string
	fingerprint fingerprint.Func

	warnedUnsealed atomic.Bool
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
	rival := e.reserveScope(g.scope, operation)
	if rival != "" {
		problems = append(problems, fmt.Sprintf(
			"it stores its keys under %q, as %s does, so only one of them would get each message: give each its own dedup.Scope", g.scope, rival))
	}
	if g.rules.Kind == KindIdempotent && operation.Message != nil {
		var err error
		g.fingerprint, err = fingerprint.For(operation.Message)
		if err != nil {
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
	check(g.rules.Wait < 0, "its dedup.Wait is %s: make it positive", g.rules.Wait)
	check(g.rules.SealedByRoute && operation.Message != nil,
		"dedup.SealedByRoute is for a route or an RPC: a handler's claim is sealed by handlers.Transactional()")
	check(g.rules.SealedByRoute && g.engine != nil && g.engine.seals == nil,
		"dedup.SealedByRoute needs its claims in PostgreSQL or SQLite, and any decorator around that store needs an Unwrap method")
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
