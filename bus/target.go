package bus

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// target is where a route or an RPC leads.
type target struct {
	bus *Bus
	// run is what a call executes, and handlers are those that get the message, now or from a queue.
	run      *work.Handler
	handlers []*work.Handler
	seals    bool
}

func (p busPort) Target(msg, reply reflect.Type, shape handler.Shape) (port.Target, error) {
	route, err := p.bus.routes.of(msg)
	if err != nil {
		return nil, err
	}
	h, err := route.replier(shape, reply)
	if err != nil {
		return nil, err
	}
	return &target{bus: p.bus, run: h, handlers: []*work.Handler{h}, seals: h.Transactional && p.bus.runner.ClaimsInStore}, nil
}

func (p busPort) Enqueuer(msg reflect.Type) (port.Target, error) {
	b := p.bus
	route, err := b.routes.of(msg)
	if err != nil {
		return nil, err
	}
	publish := !route.isCommand()
	recipients, err := route.recipients(publish)
	if err != nil {
		return nil, err
	}
	if len(recipients) == 0 {
		return nil, fmt.Errorf("nothing takes %s: register a handler, or route it to a broker", route.name)
	}
	// Sending from within a run of its own lets the seal commit with the stored message.
	enqueue := handler.Definition{Message: route.messageType, Handle: func(ctx context.Context, msg message.Message) (any, error) {
		request, _ := message.EnvelopeFrom(ctx)
		s := &sending{publish: publish, envelope: message.Envelope{Key: request.Key}}
		err := b.sender.send(ctx, msg, s, nil)
		return s.envelope.ID, errmark.With(err, errmark.NoEffect)
	}}
	t := &target{bus: b, run: work.NewHandler(enqueue, route.name, route.name+"/enqueue", nil), seals: b.runner.ClaimsInStore}
	for _, to := range recipients {
		t.seals = t.seals && !to.Queue.InMemory()
		if to.Handler != nil {
			t.handlers = append(t.handlers, to.Handler)
		}
	}
	return t, nil
}

func (t *target) Operation() string {
	if len(t.handlers) == 1 {
		return t.handlers[0].Operation
	}
	return t.run.MessageName
}

func (t *target) SealsInTransaction() bool { return t.seals && t.run.Transactional }

// guarded returns the first handler that has a policy, or nil.
func (t *target) guarded() *work.Handler {
	if i := slices.IndexFunc(t.handlers, func(h *work.Handler) bool { return h.Policy.Rules().Kind != dedup.KindOff }); i >= 0 {
		return t.handlers[i]
	}
	return nil
}

func (t *target) Rules() dedup.Rules {
	h := t.guarded()
	if h == nil {
		return dedup.Rules{}
	}
	declared := h.Policy.Rules()
	rules := cmp.Or(h.Guard.Rules(), declared) // a policy that failed its check has no guard
	rules.Header = declared.Header
	return rules
}

func (t *target) NeedsKey() bool {
	return slices.ContainsFunc(t.handlers, func(h *work.Handler) bool {
		rules := h.Policy.Rules()
		declaresKey := !h.Shape.ReceivesStream() && reflect.PointerTo(valueType(h.Message)).Implements(reflect.TypeFor[message.Keyed]())
		return rules.Kind != dedup.KindOff && !rules.Optional && !rules.KeyFromMessage && !declaresKey
	})
}

func (t *target) Describe(kind manifest.Kind, name string, edge dedup.Rules, header string) manifest.Operation {
	edge.SealedByRoute = false // only a handler's commit can seal it
	operation := port.Describe(kind, name, edge, t.seals)
	if h := t.guarded(); h != nil {
		rules := t.Rules()
		rules.Header = cmp.Or(header, rules.Header, dedup.DefaultHeader)
		inner := port.Describe(kind, name, rules, h.Transactional && t.bus.runner.ClaimsInStore)
		inner.Policy.OnHandler = true
		if operation.Policy == nil {
			operation = inner
		} else if operation.Guarantee == manifest.AtLeastOnce {
			operation.Guarantee = inner.Guarantee
		}
	}
	operation.Handler = t.Operation()
	return operation
}

func (t *target) Admit(ctx context.Context, msg message.Message) error {
	return t.askEach(ctx, msg, func(h *work.Handler, msg message.Message) error { return h.Admit(ctx, msg) })
}

func (t *target) CheckKey(ctx context.Context, key string, msg message.Message) error {
	return t.askEach(ctx, msg, func(h *work.Handler, msg message.Message) error {
		return h.Guard.CheckKey(h.ClaimFor(key, msg))
	})
}

// askEach shows each handler the message as its own type, until one objects.
func (t *target) askEach(ctx context.Context, msg message.Message, ask func(*work.Handler, message.Message) error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = work.Panicked(ctx, t.bus.observer, t.Operation(), value)
		}
	}()
	for _, h := range t.handlers {
		converted, err := work.Convert(msg, h.Message)
		if err == nil {
			err = ask(h, converted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *target) Invoke(ctx context.Context, call port.Call) (port.Reply, error) {
	if err := t.bus.life.enterFrom(ctx); err != nil {
		return port.Reply{}, errmark.With(err, errmark.NoEffect)
	}
	defer t.bus.life.leave()
	if !call.Admitted && !t.run.Shape.ReceivesStream() {
		if err := t.Admit(ctx, call.Message); err != nil {
			return port.Reply{}, errmark.With(err, errmark.NoEffect)
		}
	}
	result, err := t.bus.runner.Run(ctx, t.run, work.Call{Message: call.Message, Key: call.Key, Stream: call.Stream, Admitted: true, Edge: call.Edge})
	return port.Reply{Value: result.Reply, Replayed: result.Replayed, Ran: result.Stage == work.Running}, err
}
