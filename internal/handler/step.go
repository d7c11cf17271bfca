package handler

import (
	"context"
	"reflect"

	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// Step is what the bus must know of a saga's handler.
type Step struct {
	Saga string
	// Link is sagas.LinkStep for a handler that sends and publishes lead to. Any other gets only what its saga addresses to it.
	Link sagas.Link
	// Around takes the instance's turn and ends it. It wraps the middleware, which so sees only the steps that run.
	Around func(Func) Func
	// Locate finds the instance that a message is for. It is set for sagas.LinkStep.
	Locate func(context.Context, message.Message) (sagas.Identity, error)

	// The handler of reviews, of which each saga has one, carries these for the whole saga.
	Problems []error
	State    reflect.Type
}

// Routed reports whether sends and publishes lead to a handler. s is nil for one that is no saga's.
func (s *Step) Routed() bool { return s == nil || s.Link == sagas.LinkStep }

// Has reports whether s, which may be nil, has that link.
func (s *Step) Has(link sagas.Link) bool { return s != nil && s.Link == link }
