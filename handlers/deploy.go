package handlers

import (
	"reflect"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Retired says that a subscriber of M is gone on purpose. Register it in place of
// the subscriber's [Event]. Once no running instance has that subscriber, it gets
// no more deliveries, and those that wait for it are discarded and counted.
// Without it, they would pile up as dead letters. An empty name retires M's
// Request or Command handler.
//
// Start-up fails if the same bus has the handler, or if its store has no registry of instances.
func Retired[M message.Message](subscriber string) Handler {
	return define[M](handler.Definition{Retired: true, IsEvent: subscriber != "", Subscriber: subscriber}, nil)
}

// StoredAs renames a subscriber without losing anything. Give [Event] the new name,
// and this option the old one: its deliveries and claims stay under that.
// Start-up fails if the handler is not a subscriber.
func StoredAs(subscriber string) Option {
	return option(func(d *handler.Definition) { d.StoredAs, d.Renamed = subscriber, true })
}

// Upgrade lets the handlers of New take messages of type Old, such as those that
// an earlier build stored or still sends. Such a message is stored and claimed under
// Old's name, so either build may handle it, and only one does. It is validated
// as an Old and as a New. Authorizers and middleware see the New.
//
// With a dedup.Scope on New's handler, Old is claimed under that scope too. Give it
// the old handler's name, and both messages share the keys that the old build stored.
//
// convert may be called more than once for a message, and must not change it.
// Upgrades chain, from a first version through a second to a third. Start-up fails
// if New has no handler, or if Old still has that handler itself.
func Upgrade[Old, New message.Message](convert func(Old) New) Handler {
	return define[Old](handler.Definition{Upgrade: &handler.Upgrade{
		To:      reflect.TypeFor[New](),
		Convert: func(msg message.Message) message.Message { return convert(msg.(Old)) },
	}}, nil)
}
