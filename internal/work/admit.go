package work

import (
	"context"
	"errors"
	"reflect"

	"github.com/gulobus/gulo/message"
)

// Admit validates and authorizes a message of the handler's own type, for a
// caller who waits. An authorizer's error without a code becomes PermissionDenied.
func (h *Handler) Admit(ctx context.Context, msg message.Message) error {
	err := h.admit(ctx, msg)
	if err == nil || isCoded(err) || ctx.Err() != nil {
		return err
	}
	return &message.Error{Code: message.PermissionDenied, Text: "permission denied", Cause: err}
}

func (h *Handler) admit(ctx context.Context, msg message.Message) error {
	err := Validate(msg)
	for i := 0; err == nil && i < len(h.Authorizers); i++ {
		err = h.Authorizers[i].Allow(ctx, msg)
	}
	return examine(err)
}

// admit leaves a queued message's error without a code as it is, to be tried
// again: it may only mean that the authorizer's database was away.
func (r *run) admit(ctx context.Context) error {
	if r.call.Delivery == nil || len(r.handler.Authorizers) == 0 {
		return r.handler.Admit(ctx, r.call.Message)
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeLimit())
	defer cancel()
	return r.handler.admit(ctx, r.call.Message)
}

var validatorType = reflect.TypeFor[message.Validator]()

// Validate calls the message's Validate method, if it has one with either kind of receiver. Its error has a code.
func Validate(msg message.Message) error {
	validator, ok := msg.(message.Validator)
	if !ok {
		value := reflect.ValueOf(msg)
		if !reflect.PointerTo(value.Type()).Implements(validatorType) {
			return nil
		}
		validator = pointerTo(value).(message.Validator)
	}
	err := examine(validator.Validate())
	if err == nil || isCoded(err) {
		return err
	}
	return message.Errorf(message.InvalidArgument, "%w", err)
}

// Convert returns msg, which is a T or a *T, as whichever of the two t is.
func Convert(msg message.Message, t reflect.Type) (message.Message, error) {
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

func isCoded(err error) bool {
	_, coded := errors.AsType[*message.Error](err)
	return coded
}
