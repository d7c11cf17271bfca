// Package message holds what every part of Gulo shares: message names, the
// envelope, the caller, and errors that each transport can put into its own words.
package message

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/internal/text"
)

// Message is a value that implements [Named], carried as JSON, or a protobuf
// message, carried in its binary form.
type Message interface{}

// Named is a message that declares its wire name. The name is part of stored
// envelopes and claim identities, so it must be a constant that never changes.
// The Go type can be renamed freely.
type Named interface {
	MessageName() string
}

// Validator is a message that checks itself. Validate runs on every transport
// before a key is claimed. An error without a code is answered as
// [InvalidArgument], with its text.
type Validator interface {
	Validate() error
}

// Keyed is a message that declares its own deduplication key, which applies
// unless the sender gives one. The key that the type's zero value gives counts
// as missing, so unset fields never make calls share a key.
type Keyed interface {
	DeduplicationKey() string
}

// Name returns the wire name of msg: its MessageName, or else a protobuf
// message's full name. It fails for any other value.
func Name(msg Message) (string, error) {
	t := reflect.TypeOf(msg)
	if t == nil {
		return "", fmt.Errorf("a nil message has no name")
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch zero := reflect.New(t).Interface().(type) {
	case Named:
		name := zero.MessageName()
		if err := text.CheckName(name); err != nil {
			return "", fmt.Errorf("the MessageName of %s %w", t, err)
		}
		return name, nil
	case proto.Message:
		return string(zero.ProtoReflect().Descriptor().FullName()), nil
	default:
		return "", fmt.Errorf("message type %s has no name: give it a MessageName() string method", t)
	}
}
