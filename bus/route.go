package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/message"
)

// route is everywhere that one message type can go.
type route struct {
	name        string
	messageType reflect.Type
	// byShape holds the Request or Command handler under handler.Unary, and those of streams.
	byShape     map[handler.Shape]*binding
	subscribers []*binding
	relays      []*binding
	remote      func(context.Context, message.Envelope) (port.Encoded, error)
}

// binding is a handler, or a broker's relay, as this bus runs it.
type binding struct {
	handler.Definition
	name      string // the message's
	operation string
	guard     *dedup.Guard
	// keyHeader is the envelope header that the policy names, in lower case.
	keyHeader string
	queue     *queue
	relay     *port.Relay
}

// local returns the handlers here that take a queued message of this type.
func (r *route) local() []*binding {
	if h := r.byShape[handler.Unary]; h != nil {
		return append([]*binding{h}, r.subscribers...)
	}
	return r.subscribers
}

// isCommand reports whether a message that may be either is sent, and not published.
func (r *route) isCommand() bool { return r.byShape[handler.Unary] != nil }

// recipients returns those to whom a message of this type is published or sent.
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

// routeOf returns an empty route for a named message that nothing here takes.
func (b *Bus) routeOf(t reflect.Type) (*route, error) {
	if r := b.byType[t]; r != nil {
		return r, nil
	}
	name, err := nameOf(t)
	if err != nil {
		return nil, err
	}
	if r := b.byName[name]; r != nil {
		return nil, fmt.Errorf("%s is named %q, but the bus knows that message as %s", t, name, r.messageType)
	}
	return &route{name: name, messageType: t}, nil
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

// convert returns msg, which is a T or a *T, as whichever of the two t is.
func convert(msg message.Message, t reflect.Type) (message.Message, error) {
	switch value := reflect.ValueOf(msg); {
	case !value.IsValid() || (value.Kind() == reflect.Pointer && value.IsNil()):
		return nil, message.Errorf(message.InvalidArgument, "the message is nil")
	case value.Type() == t:
		return msg, nil
	case value.Kind() == reflect.Pointer:
		return value.Elem().Interface(), nil
	default:
		return pointerTo(value), nil
	}
}

func pointerTo(value reflect.Value) message.Message {
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return pointer.Interface()
}

// checkReply says why the handler's reply cannot be given to a caller who wants that type. Nil wants any.
func (h *binding) checkReply(want reflect.Type) error {
	switch {
	case want == nil || want == h.Reply:
		return nil
	case h.Reply == nil:
		return fmt.Errorf("the handler of %s is a Command, which has no reply, but a %s is expected", h.name, want)
	case want.Kind() == reflect.Interface && h.Reply.Implements(want):
		return nil
	default:
		return fmt.Errorf("the handler of %s replies with %s, but a %s is expected", h.name, h.Reply, want)
	}
}

func unimplemented(format string, args ...any) error {
	return message.Errorf(message.Unimplemented, format, args...)
}
