package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// routes knows where every message goes. Start fills it in, and afterwards only the registry's view changes.
type routes struct {
	byType      map[reflect.Type]*route
	byName      map[string]*route
	byOperation map[string]*binding
	// retired holds the operations that are gone on purpose, with the names of their messages.
	retired map[string]string
	// instances holds nil where the store has no registry.
	instances atomic.Pointer[registry.Registry]
}

func newRoutes() *routes {
	return &routes{
		byType: map[reflect.Type]*route{}, byName: map[string]*route{},
		byOperation: map[string]*binding{}, retired: map[string]string{},
	}
}

// route is everywhere on this instance that one message type can go.
type route struct {
	name        string
	messageType reflect.Type
	// byShape holds the Request or Command handler under handler.Unary, and those of streams.
	byShape     map[handler.Shape]*binding
	subscribers []*binding
	relays      []*binding
	// sagaOnly are timers and the like, which take only what their saga addresses to them.
	sagaOnly []*binding
	remote   func(context.Context, message.Envelope) (port.Encoded, error)
}

// binding is a handler, or a broker's relay, as this bus runs it. A stream's has no Queue.
type binding struct {
	queue.Recipient
	// brokerLimit is a relay's port.Relay.MaxBytes.
	brokerLimit func() int
	// definition is a handler as it was registered, before middleware wrapped it.
	definition handler.Definition
	// upgradesTo is the operation of the handler that this one passes an older message on to.
	upgradesTo string
}

// of returns an empty route for a named message that nothing here takes.
func (rs *routes) of(t reflect.Type) (*route, error) {
	if r := rs.byType[t]; r != nil {
		return r, nil
	}
	name, err := nameOf(t)
	if err != nil {
		return nil, err
	}
	if r := rs.byName[name]; r != nil {
		return nil, fmt.Errorf("%s is named %q, but the bus knows that message as %s", t, name, r.messageType)
	}
	return &route{name: name, messageType: t}, nil
}

// add returns the route of a message type, and makes it known.
func (rs *routes) add(t reflect.Type) (*route, error) {
	r, err := rs.of(t)
	if err == nil && rs.byName[r.name] == nil {
		r.byShape = map[handler.Shape]*binding{}
		rs.byName[r.name], rs.byType[valueType(t)], rs.byType[reflect.PointerTo(valueType(t))] = r, r, r
	}
	return r, err
}

// elsewhere returns the registered handlers of a message that this instance lacks.
func (rs *routes) elsewhere(messageName string) (foreign []registry.Handler) {
	for _, taker := range rs.instances.Load().View().Takers(messageName) {
		if rs.byOperation[taker.Operation] == nil {
			foreign = append(foreign, taker)
		}
	}
	return foreign
}

// local returns the handlers here that take a queued message of this type. r may be nil.
func (r *route) local() []*binding {
	switch {
	case r == nil:
		return nil
	case r.isCommand():
		return append([]*binding{r.byShape[handler.Unary]}, r.subscribers...)
	}
	return r.subscribers
}

// isCommand reports whether a message that may be either is sent, and not published.
func (r *route) isCommand() bool { return r.byShape[handler.Unary] != nil }

// recipients returns those here to whom a message of this type is published or sent.
func (r *route) recipients(publish bool) ([]*binding, error) {
	switch {
	case publish && r.isCommand() && len(r.subscribers) == 0:
		return nil, unimplemented("%s has a Request or Command handler, and no subscriber: use Send", r.name)
	case publish:
		return slices.Concat(r.subscribers, r.relays), nil
	case len(r.relays) > 0:
		return r.relays, nil
	}
	h, err := r.handler(handler.Unary)
	return []*binding{h}, err
}

func (r *route) handler(shape handler.Shape) (*binding, error) {
	switch h := r.byShape[shape]; {
	case h != nil:
		return h, nil
	case shape != handler.Unary:
		return nil, unimplemented("%s has no %s handler: register one", r.name, shape)
	case len(r.subscribers) > 0:
		return nil, unimplemented("%s has subscribers, but no Request or Command handler: use Publish", r.name)
	default:
		return nil, unimplemented("%s has no handler: register one with handlers.Request or handlers.Command", r.name)
	}
}

// replier returns the handler of a shape, if its reply can be given to a caller who wants that type. Nil wants any.
func (r *route) replier(shape handler.Shape, want reflect.Type) (*work.Handler, error) {
	bound, err := r.handler(shape)
	if err != nil {
		return nil, err
	}
	switch h := bound.Handler; {
	case want == nil || want == h.Reply:
		return h, nil
	case h.Reply == nil:
		return nil, fmt.Errorf("the handler of %s is a Command, which has no reply, but a %s is expected", r.name, want)
	case want.Kind() == reflect.Interface && h.Reply.Implements(want):
		return h, nil
	default:
		return nil, fmt.Errorf("the handler of %s replies with %s, but a %s is expected", r.name, h.Reply, want)
	}
}

func nameOf(t reflect.Type) (string, error) {
	switch {
	case t == nil:
		return "", errors.New("the message is nil")
	case t.Kind() == reflect.Interface:
		return "", fmt.Errorf("message type %s is an interface: use a concrete type", t)
	}
	return message.Name(reflect.Zero(t).Interface())
}

// valueType makes T and *T one message type.
func valueType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func unimplemented(format string, args ...any) error {
	return message.Errorf(message.Unimplemented, format, args...)
}
