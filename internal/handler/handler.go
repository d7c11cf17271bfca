// Package handler is a registered handler with its types erased, as the bus runs it.
package handler

import (
	"context"
	"database/sql"
	"iter"
	"reflect"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// Shape says whether messages and replies come singly or in streams.
type Shape string

// The shapes. Those of streams are part of claim identities.
const (
	Unary        Shape = ""
	ClientStream Shape = "client-stream"
	ServerStream Shape = "server-stream"
	BidiStream   Shape = "bidi-stream"
)

// ReceivesStream reports whether messages arrive through a [Stream].
func (s Shape) ReceivesStream() bool { return s == ClientStream || s == BidiStream }

// Func is handlers.Func. A handler that receives a stream gets a nil message.
type Func = func(context.Context, message.Message) (any, error)

// Definition is all that a registration said.
type Definition struct {
	Shape Shape
	// Subscriber names an event's handler.
	Subscriber string
	IsEvent    bool
	// StoredAs replaces Subscriber in what is stored, if Renamed is set.
	StoredAs string
	Renamed  bool
	// Retired and Upgrade are set in place of Handle.
	Retired bool
	Upgrade *Upgrade
	// Reply is nil for a command or an event.
	Message, Reply reflect.Type
	Handle         Func

	Policy        dedup.Policy
	Transactional bool
	Isolation     sql.IsolationLevel
	Authorizers   []Authorizer
	Timeout       time.Duration
	Queue         string
	Middleware    []func(Func) Func
	Retry         []retry.Rule
	OnDead        *DeadHook
	// Batch is set if Handle also takes what Batch.Collect returns.
	Batch *Batch
	// Step is set for a saga's handler.
	Step *Step
}

// Batch says how many queued messages a handler takes at once, and how long the first waits for the others.
type Batch struct {
	Size    int
	Wait    time.Duration
	Collect func([]message.Message) message.Message
}

// DeadHook handles a message that the bus has given up on. It finds the error with [DeliveryFrom].
type DeadHook struct {
	// Replaces says that the handler was given another before it.
	Replaces bool
	Message  reflect.Type
	Handle   Func
}

// Upgrade turns a Definition's Message into a newer type.
type Upgrade struct {
	To      reflect.Type
	Convert func(message.Message) message.Message
}

// Authorizer decides whether the context's caller may send a message of one type.
type Authorizer struct {
	Message reflect.Type
	Allow   func(context.Context, message.Message) error
}

// Opaque carries a Definition through the public API without showing it.
type Opaque struct{ definition *Definition }

// Hide wraps a Definition.
func Hide(definition *Definition) Opaque { return Opaque{definition} }

// Definition returns nil for the zero Opaque.
func (o Opaque) Definition() *Definition { return o.definition }

// Stream is the open ends of a streaming call. An end that its shape lacks is nil.
type Stream struct {
	Receive iter.Seq2[any, error]
	Send    func(any) error
}

// StreamKey finds the *Stream in a streaming handler's context.
type StreamKey struct{}
