// Package dedup makes a repeated request take effect once.
//
// A client gives each request a key, and sends the same key with every retry. A
// [Policy] says what such a repeat gets: a refusal under [Deduplicated], or the
// first reply under [Idempotent]. It goes on a handler, an HTTP route or an RPC,
// and most programs need nothing else from this package.
//
// The [Engine] enforces every policy in the same way. Before the work starts, it
// writes a claim on the key to a [Store]. The claim has a lease, which the engine
// renews while the work runs, so that it lapses if the process dies. Afterwards
// the engine settles the claim: success keeps the key, and failure frees it.
package dedup

import (
	"reflect"
	"time"

	"github.com/gulobus/gulo/message"
)

// DefaultHeader carries the key unless a policy or a transport names another header.
const DefaultHeader = "Idempotency-Key"

// Policy says how an operation treats a key that it has seen. The zero Policy is [Off].
type Policy struct {
	rules   Rules
	keyType reflect.Type
	keyFrom func(message.Message) string
	// scoped tells an empty Scope, which is refused, from none.
	scoped bool
}

// Deduplicated refuses a repeat with [ErrDuplicate], whatever its payload. Use
// it where the sender needs no reply, as with a webhook or a queued message. Its
// default window is Durability.DeduplicationWindow, 24 hours.
func Deduplicated(options ...Option) Policy {
	policy := Policy{rules: Rules{Kind: KindDeduplicated}}
	for _, option := range options {
		option.apply(&policy)
	}
	return policy
}

// Idempotent answers a repeat with the first successful reply. Use it where a
// client that lost the answer needs it, such as the id of its order. The same key
// with another payload is a distinct request, unless [RejectChangedPayload] is
// given. Its default window is the transport's, or else 1 hour.
func Idempotent(options ...IdempotentOption) Policy {
	policy := Policy{rules: Rules{Kind: KindIdempotent}}
	for _, option := range options {
		option.apply(&policy)
	}
	return policy
}

// Off guards nothing. It exempts one RPC from its service's policy.
func Off() Policy { return Policy{} }

// Rules returns the policy as it was declared, with defaults left unset.
func (p Policy) Rules() Rules { return p.rules }

// Kind tells the policies apart.
type Kind string

// The kinds of [Off], [Deduplicated] and [Idempotent].
const (
	KindOff          Kind = ""
	KindDeduplicated Kind = "deduplicated"
	KindIdempotent   Kind = "idempotent"
)

// Rules describes a policy. Each field is set by the option of that name.
type Rules struct {
	Kind                 Kind
	Window               time.Duration
	Header               string
	Optional             bool
	RejectChangedPayload bool
	AtMostOnce           bool
	// KeyFromMessage is set by [KeyFrom].
	KeyFromMessage bool
	// Scope is empty while keys are stored under the operation's own name.
	Scope         string
	AcrossCallers bool
	// Wait is zero while a repeat does not wait.
	Wait          time.Duration
	Detach        bool
	SealedByRoute bool
}

// IdempotentOption adjusts an [Idempotent] policy.
type IdempotentOption interface{ apply(*Policy) }

// Option adjusts either policy.
type Option interface {
	IdempotentOption
	forEitherPolicy()
}

type option func(*Policy)

func (o option) apply(p *Policy) { o(p) }
func (option) forEitherPolicy()  {}

// Window sets how long a finished key is remembered, counted from completion.
// Choose longer than your clients retry: after it, the same key runs again. Zero
// is the policy's default, and start-up refuses a negative window.
func Window(window time.Duration) Option {
	return option(func(p *Policy) { p.rules.Window = window })
}

// Header names the HTTP header, gRPC metadata or envelope header that carries
// the key, in any letter case. The default is the transport's, or else [DefaultHeader].
func Header(name string) Option {
	return option(func(p *Policy) { p.rules.Header = name })
}

// Optional lets a call without a key run unguarded, at the cost of no query. By
// default it is refused with [ErrKeyMissing].
func Optional() Option {
	return option(func(p *Policy) { p.rules.Optional = true })
}

// AtMostOnce prefers a lost effect to a doubled one. Once the handler has
// started, only an error marked with [Release] frees the key. After any other
// failure, or a crash, repeats get [ErrOutcomeUnknown] for one window, or until
// an operator decides. By default a failure or a crash lets a retry run.
func AtMostOnce() Option {
	return option(func(p *Policy) { p.rules.AtMostOnce = true })
}

// KeyFrom takes the key from the message alone, ignoring any that the sender
// gives. It is for handlers' policies. The key that M's zero value gives counts
// as missing, so unset fields never make calls share a key.
func KeyFrom[M message.Message](key func(M) string) Option {
	return option(func(p *Policy) {
		p.rules.KeyFromMessage = true
		p.keyType = reflect.TypeFor[M]()
		p.keyFrom = func(msg message.Message) string { return key(msg.(M)) }
	})
}

// Scope stores keys under name instead of the operation's own name. Use it when
// you rename a route, an RPC or a message: give the old name, as the manifest
// showed it, and live keys stay live. Under [Idempotent] the path and the payload
// must be unchanged too, since both are in the fingerprint.
//
// Operations with one scope share their keys, so a call to one is a repeat of a
// call to the other. Start-up refuses a blank name, and one scope on two
// subscribers of an event. A call that would be a repeat of the route or handler
// that makes it fails with an error that names both.
func Scope(name string) Option {
	return option(func(p *Policy) { p.rules.Scope, p.scoped = name, true })
}

// AcrossCallers makes all callers of a tenant share their keys, so that invoice
// 42 is paid once whoever asks. By default each caller's keys are its own.
//
// Under [Idempotent], one caller then gets the reply that was stored for
// another, so authorize the call: that runs on repeats too. Turning the option
// on or off makes every live key new.
func AcrossCallers() Option {
	return option(func(p *Policy) { p.rules.AcrossCallers = true })
}

// Wait makes a repeat wait up to limit for the call that is running, on any
// instance, and then answers it as a repeat of that call. If that call fails,
// one waiter runs and the others go on waiting. Use it for clients that do not
// retry. By default, and at the limit, the answer is [ErrInFlight].
//
// Waiters hold no database connection. A process keeps 16,384 of them, or
// Durability.MaxWaitingCalls if that is more, and answers further ones at once.
// Nor does a queued message wait, or a call from a transactional handler,
// since they would hold a worker or a transaction.
func Wait(limit time.Duration) Option {
	return option(func(p *Policy) { p.rules.Wait = limit })
}

// Detach lets the work go on when its client hangs up, so that the client's
// retry finds the reply. By default the work's context is canceled then.
//
// A deadline still cancels it, whether the server set it or a gRPC client sent
// it. So do a lost claim, a stop, and a context that is canceled with a cause.
// Give detached work a timeout. A call without a key is not detached.
func Detach() Option {
	return option(func(p *Policy) { p.rules.Detach = true })
}

// SealedByRoute declares that a route or an RPC seals its own claim, by calling
// the store's Seal or SQLSeal before it commits. Sealing works without it. With
// it, the manifest states the stronger guarantee, start-up refuses a store that
// cannot seal, and the first call that succeeds without a seal is logged.
func SealedByRoute() Option {
	return option(func(p *Policy) { p.rules.SealedByRoute = true })
}

// RejectChangedPayload refuses a known key that comes with another payload,
// with [ErrKeyReused]. Use it wherever money moves. By default such a call is a
// distinct request, and runs.
func RejectChangedPayload() IdempotentOption {
	return option(func(p *Policy) { p.rules.RejectChangedPayload = true })
}
