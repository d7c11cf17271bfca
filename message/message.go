// Package message holds what every part of Gulo shares: message names, the
// envelope, the caller, and errors that each transport can put into its own words.
package message

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/internal/text"
)

// Message is a value that implements [Named], carried as JSON, or a protobuf
// message, carried in its binary form. The bus refuses any other value.
//
// JSON carries exported fields only. Start-up warns of each field of a queued
// message that would not arrive as it was sent.
type Message interface{}

// Named is a message that declares its wire name. The name is part of stored
// envelopes and claim identities, so it must be a constant that never changes.
// The Go type can be renamed freely.
type Named interface {
	MessageName() string
}

// Validator is a message that checks itself. Implement it for rules that must
// hold however the message arrives. Validate runs on every transport before a
// key is claimed, so a refused request can be corrected and sent with the same
// key. An error without a code is answered as [InvalidArgument], with its text.
type Validator interface {
	Validate() error
}

// Keyed is a message that declares its own deduplication key. Implement it where
// a field, such as an invoice number, already identifies the work. The key applies
// unless the sender gives one. The key that the type's zero value gives counts
// as missing, so unset fields never make calls share a key.
type Keyed interface {
	DeduplicationKey() string
}

// Name returns the wire name of msg: its MessageName, or else a protobuf
// message's full name. It fails for any other value, and for a name that is
// empty, too long or not printable.
func Name(msg Message) (string, error) {
	t := reflect.TypeOf(msg)
	if t == nil {
		return "", errors.New("a nil message has no name")
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch zero := reflect.New(t).Interface().(type) {
	case Named:
		name := zero.MessageName()
		err := text.CheckName(name)
		if err != nil {
			return "", fmt.Errorf("the MessageName of %s %w", t, err)
		}
		return name, nil
	case proto.Message:
		return string(zero.ProtoReflect().Descriptor().FullName()), nil
	default:
		return "", fmt.Errorf("message type %s has no name: give it a MessageName() string method", t)
	}
}
