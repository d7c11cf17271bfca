package broker

import (
	"fmt"
	"reflect"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

// Findings collects the problems of one part of a transport's configuration.
type Findings struct {
	of  string
	all *[]error
}

// FindingsOf returns findings that are added to all, each under the name of a part such as "NATS options".
func FindingsOf(part string, all *[]error) Findings { return Findings{part, all} }

// Add notes err, unless it is nil.
func (f Findings) Add(err error) {
	if err != nil {
		*f.all = append(*f.all, fmt.Errorf("%s: %w", f.of, err))
	}
}

// AddIf notes a problem if wrong is true.
func (f Findings) AddIf(wrong bool, format string, args ...any) {
	if wrong {
		f.Add(fmt.Errorf(format, args...))
	}
}

// Describe checks that the bus can take what the listener brings, and returns the listener's
// entry in the manifest. only is the one type that it takes, or nil, and name is that type's.
func (l *Listener) Describe(b port.Bus, kind manifest.Kind, only reflect.Type, found Findings) (operation manifest.Operation, name string) {
	found.AddIf(b.Store() == nil, "the bus has no store for what it receives: set bus.Options.Store, or add postgres.Module or sqlite.Module")
	operation = manifest.Operation{Kind: kind, Name: l.Name(), Guarantee: manifest.Unguarded}
	if only == nil {
		return operation, ""
	}
	err := b.Handles(only)
	if err != nil {
		found.Add(err)
		return operation, ""
	}
	name = NameOf(only)
	target, err := b.Target(only, nil, handler.Unary)
	if err != nil { // an event, whose subscribers each have an entry
		operation.Handler = name
		return operation, name
	}
	return target.Describe(kind, l.Name(), dedup.Rules{}, target.Rules().Header), name
}

// NameOf returns the wire name of a type that the bus has accepted.
func NameOf(messageType reflect.Type) string {
	name, _ := message.Name(reflect.Zero(messageType).Interface())
	return name
}
