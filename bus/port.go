package bus

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

func init() {
	port.Of = func(b any) port.Bus { return busPort{b.(*Bus)} }
}

// busPort is what transports see of a bus.
type busPort struct{ bus *Bus }

func (p busPort) Attach(transport port.Transport) {
	p.bus.declare("a transport", func(d *declarations) { d.transports = append(d.transports, transport) })
}

func (p busPort) Engine() *dedup.Engine               { return p.bus.deduplicator.Engine() }
func (p busPort) Observer() *observe.Observer         { return p.bus.observer }
func (p busPort) Store() durability.Store             { return p.bus.store }
func (p busPort) Ready() bool                         { return p.bus.phase.Load() == phaseReady }
func (p busPort) Wake()                               { p.bus.wakeAll() }
func (p busPort) Watch(watch func(port.Event)) func() { return p.bus.watchers.add(watch) }

func (p busPort) RunScheduled(ctx context.Context) (err error) {
	for _, q := range p.bus.queues {
		if q.memory != nil {
			q.memory.RunScheduled()
		}
	}
	if p.bus.store != nil {
		_, err = p.bus.store.RunScheduled(ctx)
	}
	p.bus.wakeAll()
	return err
}

func (p busPort) Target(msg, reply reflect.Type, shape handler.Shape) (port.Target, error) {
	route, err := p.bus.routeOf(msg)
	if err != nil {
		return nil, err
	}
	h, err := route.handler(shape)
	if err != nil {
		return nil, err
	}
	if err := h.checkReply(reply); err != nil {
		return nil, err
	}
	return &target{bus: p.bus, run: h, handlers: []*binding{h}, seals: h.Transactional && p.bus.sharesStore}, nil
}

func (p busPort) Enqueuer(msg reflect.Type) (port.Target, error) {
	b := p.bus
	route, err := b.routeOf(msg)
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
	sender := &binding{name: route.name, operation: route.name + "/enqueue"}
	sender.Message = route.messageType
	sender.Handle = func(ctx context.Context, msg message.Message) (any, error) {
		request, _ := message.EnvelopeFrom(ctx)
		s := &sending{publish: publish, envelope: message.Envelope{Key: request.Key}}
		err := b.send(ctx, msg, s, nil)
		return s.envelope.ID, errmark.With(err, errmark.NoEffect)
	}
	return &target{
		bus: b, run: sender,
		handlers: slices.DeleteFunc(slices.Clone(recipients), func(h *binding) bool { return h.relay != nil }),
		seals:    b.sharesStore && !slices.ContainsFunc(recipients, func(h *binding) bool { return h.queue.memory != nil }),
	}, nil
}

// target is where a route or an RPC leads.
type target struct {
	bus *Bus
	// run is what a call executes, and handlers are those that get the message, now or from a queue.
	run      *binding
	handlers []*binding
	seals    bool
}

func (t *target) Operation() string {
	if len(t.handlers) == 1 {
		return t.handlers[0].operation
	}
	return t.run.name
}

// guarded returns the first handler that has a policy, or nil.
func (t *target) guarded() *binding {
	if i := slices.IndexFunc(t.handlers, func(h *binding) bool { return h.Policy.Rules().Kind != dedup.KindOff }); i >= 0 {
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
	rules := cmp.Or(h.guard.Rules(), declared) // a policy that failed its check has no guard
	rules.Header = declared.Header
	return rules
}

func (t *target) NeedsKey() bool {
	return slices.ContainsFunc(t.handlers, func(h *binding) bool {
		rules := h.Policy.Rules()
		declaresKey := !h.Shape.ReceivesStream() && reflect.PointerTo(valueType(h.Message)).Implements(reflect.TypeFor[message.Keyed]())
		return rules.Kind != dedup.KindOff && !rules.Optional && !rules.KeyFromMessage && !declaresKey
	})
}

func (t *target) Describe(kind manifest.Kind, name string, edge dedup.Rules, header string) manifest.Operation {
	operation := port.Describe(kind, name, edge, t.seals)
	if h := t.guarded(); h != nil {
		rules := t.Rules()
		rules.Header = cmp.Or(header, rules.Header, dedup.DefaultHeader)
		inner := port.Describe(kind, name, rules, h.Transactional && t.bus.sharesStore)
		if inner.Policy.OnHandler = true; operation.Policy == nil {
			operation = inner
		} else if operation.Guarantee == manifest.AtLeastOnce {
			operation.Guarantee = inner.Guarantee
		}
	}
	operation.Handler = t.Operation()
	return operation
}

func (t *target) Admit(ctx context.Context, msg message.Message) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = t.bus.panicked(ctx, t.Operation(), value)
		}
	}()
	for _, h := range t.handlers {
		converted, err := convert(msg, h.Message)
		if err == nil {
			err = h.admit(ctx, converted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *target) Invoke(ctx context.Context, call port.Call) (port.Reply, error) {
	if err := t.bus.enterFrom(ctx); err != nil {
		return port.Reply{}, errmark.With(err, errmark.NoEffect)
	}
	defer t.bus.leave()
	if !call.Admitted && !t.run.Shape.ReceivesStream() {
		if err := t.Admit(ctx, call.Message); err != nil {
			return port.Reply{}, errmark.With(err, errmark.NoEffect)
		}
	}
	r := &run{handler: t.run, msg: call.Message, stream: call.Stream, admitted: true, seal: call.Edge}
	r.key = call.Key
	if err := t.bus.dispatch(ctx, r); err != nil {
		return port.Reply{Ran: r.started}, err
	}
	return port.Reply{Value: r.reply, Replayed: r.replayed, Ran: r.started}, nil
}
