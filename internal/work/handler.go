package work

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Handler is a registered handler, ready to run.
type Handler struct {
	handler.Definition
	// MessageName is the wire name of its message, and Operation its own name in claims and queues.
	MessageName, Operation string
	// Guard is nil if it has no policy.
	Guard *dedup.Guard
	// Claimed, if set, adjusts what Guard is told of a call.
	Claimed func(dedup.Call) dedup.Call

	// keyHeader is the envelope header that the policy names, in lower case.
	keyHeader string
	// tracksStart says that a run knows whether middleware let its handler begin.
	tracksStart atomic.Bool
	// usageSeen says that a run has used its transaction, or has been warned about.
	usageSeen atomic.Bool
	// implied says that its author did not ask for the transaction that it has.
	implied bool

	gatherer gatherer
}

// ImplyTransaction offers the handler a transaction. Leaving that unused is then no mistake to warn of.
func (h *Handler) ImplyTransaction() {
	if !h.Transactional {
		h.Transactional, h.implied = true, true
		h.usageSeen.Store(true)
	}
}

// NewHandler wraps a definition in its own middleware, and that in the bus's, first outermost.
func NewHandler(definition handler.Definition, messageName, operation string, shared []func(handler.Func) handler.Func) *Handler {
	h := &Handler{Definition: definition, MessageName: messageName, Operation: operation}
	h.keyHeader = strings.ToLower(h.Policy.Rules().Header)
	middleware := slices.Concat(shared, h.Middleware)
	if len(middleware) > 0 {
		h.tracksStart.Store(true)
		h.Handle = h.notingStart(h.Handle)
	}
	for _, wrap := range slices.Backward(middleware) {
		h.Handle = wrap(h.Handle)
	}
	if h.Step != nil {
		h.Handle = h.Step.Around(h.Handle)
	}
	return h
}

// ClaimFor returns what Guard is told of a message and its sender's key.
func (h *Handler) ClaimFor(key string, msg message.Message) dedup.Call {
	call := dedup.Call{Key: key, Message: msg}
	if h.Claimed != nil {
		return h.Claimed(call)
	}
	return call
}

// How far middleware has let a run's handler get.
const (
	startPending uint32 = iota
	startHappened
	startRuledOut
)

var errTooLate = errors.New("middleware called the handler after it had returned an error")

func (h *Handler) notingStart(handle handler.Func) handler.Func {
	return func(ctx context.Context, msg message.Message) (any, error) {
		r := innermostRun(ctx)
		if r == nil || r.handler != h {
			h.tracksStart.Store(false) // middleware replaced the context
		} else if !r.start.CompareAndSwap(startPending, startHappened) && r.start.Load() == startRuledOut {
			return nil, errTooLate
		}
		return handle(ctx, msg)
	}
}

// ruleOutStart reports whether middleware failed before the handler began, and
// then keeps a goroutine that it left behind from beginning it.
func (r *run) ruleOutStart() bool {
	return r.handler.tracksStart.Load() && r.start.CompareAndSwap(startPending, startRuledOut)
}
