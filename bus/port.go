package bus

import (
	"context"
	"fmt"
	"reflect"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/work"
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

func (p busPort) Route(msg reflect.Type, relay port.Relay) {
	p.bus.declare("a route", func(d *declarations) { d.relays = append(d.relays, declaredRelay{msg, relay}) })
}

func (p busPort) RouteInvoke(msg reflect.Type, call func(context.Context, message.Envelope) (port.Encoded, error)) {
	p.bus.declare("a route", func(d *declarations) { d.remotes = append(d.remotes, declaredRemote{msg, call}) })
}

func (p busPort) Engine() *dedup.Engine           { return p.bus.Engine() }
func (p busPort) Observer() *observe.Observer     { return p.bus.observer }
func (p busPort) Store() durability.Store         { return p.bus.options.Store }
func (p busPort) Ready() bool                     { return p.bus.life.current() == phaseReady }
func (p busPort) Drain(ctx context.Context) error { return p.bus.drain(ctx) }
func (p busPort) Queues() port.Queues             { return p.bus.queues }
func (p busPort) SagaHost() sagas.Host            { return p.bus.sagas }

func (p busPort) Handles(msg reflect.Type) error {
	route, err := p.bus.routes.of(msg)
	if err != nil || len(route.local()) > 0 {
		return err
	}
	for _, name := range p.bus.routes.retired {
		if name == route.name {
			return nil
		}
	}
	return queue.UnknownMessage(route.name)
}

func (p busPort) Receive(ctx context.Context, messages []port.Incoming) error {
	if err := p.bus.life.enter(); err != nil {
		return err
	}
	defer p.bus.life.leave()
	return p.bus.inbox.receive(ctx, messages)
}

func (p busPort) Serve(ctx context.Context, envelope message.Envelope) (port.Encoded, error) {
	b := p.bus
	if err := b.life.enter(); err != nil {
		return port.Encoded{}, err
	}
	defer b.life.leave()
	route := b.routes.byName[envelope.Name]
	if route == nil || !route.isCommand() {
		return port.Encoded{}, queue.UnknownMessage(envelope.Name)
	}
	if len(envelope.Body) > b.options.MaxMessageBytes {
		return port.Encoded{}, refusal.TooLarge(int64(b.options.MaxMessageBytes))
	}
	h := route.byShape[handler.Unary].Handler
	msg, err := codec.New(h.Message, envelope.Body, envelope.ContentType)
	if err != nil {
		return port.Encoded{}, message.Errorf(message.InvalidArgument, "the body is not a valid %s: %w", route.name, err)
	}
	result, err := b.runner.Run(message.WithCaller(ctx, envelope.Caller), h, work.Call{Message: msg, Envelope: &envelope})
	if err != nil {
		return port.Encoded{}, err
	}
	reply := port.Encoded{Replayed: result.Replayed}
	if h.Reply == nil {
		return reply, nil
	}
	reply.Body, reply.ContentType, err = codec.Encode(result.Reply)
	if err != nil {
		return port.Encoded{}, fmt.Errorf("encode the reply of %s: %w", route.name, err)
	}
	return reply, nil
}
