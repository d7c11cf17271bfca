package gulorabbit

import (
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
)

// maxShortString is the most bytes of a name, a routing key or a property. A longer one would end the connection.
const maxShortString = 255

func (t attached) Check() (operations []manifest.Operation, errs []error) {
	t.checkOptions(broker.FindingsOf("RabbitMQ options", &errs))
	for _, r := range t.relays {
		found := broker.FindingsOf("RabbitMQ route to "+r.to.String(), &errs)
		found.AddIf(r.to == address{}, "it needs an exchange, or a queue's name as its key")
		checkAddress(found, r.to)
	}
	for i, l := range t.listeners {
		found := broker.FindingsOf("RabbitMQ listener "+l.Name(), &errs)
		found.AddIf(slices.ContainsFunc(t.listeners[:i], func(other *listener) bool { return other.Name() == l.Name() }),
			"it is declared twice: give each listener a queue of its own")
		l.check(found)
		operation, name := l.Describe(t.bus, manifest.KindRabbitMQ, l.messageType, found)
		operations, l.expected.Name = append(operations, operation), name
	}
	return operations, errs
}

func (t *Transport) checkOptions(found broker.Findings) {
	o := t.options
	// No part of the URL is quoted, nor the parser's error, since they may hold the password.
	found.AddIf(!isServerURL(o.URL), "URL must be like amqp://user:password@host:5672/vhost, with any of @ / ? # %% and spaces in its parts percent-encoded")
	found.AddIf(o.Timeout < 0, "Timeout cannot be negative")
	found.AddIf(t.hasZeroEndpoint, "a zero Endpoint was given: make one with Route or Listen")
	for i, exchange := range o.Exchanges {
		checkName(found, "exchange", exchange.Name)
		found.AddIf(slices.ContainsFunc(o.Exchanges[:i], func(other Exchange) bool { return other.Name == exchange.Name }),
			"exchange %s is listed twice", exchange.Name)
	}
}

func isServerURL(raw string) bool {
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Hostname() == "" || (parsed.User == nil && strings.Contains(raw, "@")) {
		return false
	}
	_, err = amqp.ParseURI(raw)
	return err == nil
}

func (l *listener) check(found broker.Findings) {
	checkName(found, "queue", l.Endpoint)
	for _, binding := range l.bindings {
		found.AddIf(binding.exchange == "", "the default exchange leads to every queue by its name, and takes no Bind: remove it")
		checkAddress(found, binding)
	}
	found.AddIf(l.prefetch < 1 || l.prefetch > math.MaxUint16, "its Prefetch must be from 1 to %d", math.MaxUint16)
	found.AddIf(l.existing && (len(l.bindings) > 0 || l.inOrder),
		"an Existing queue is never changed: remove Bind and InOrder, and set them where it is managed")
}

func checkAddress(found broker.Findings, a address) {
	if a.exchange != "" {
		checkName(found, "exchange", a.exchange)
	}
	found.AddIf(len(a.key) > maxShortString, "a routing key is longer than %d bytes", maxShortString)
}

func checkName(found broker.Findings, of, name string) {
	if err := text.CheckName(name); err != nil {
		found.Add(fmt.Errorf("the name of %s %q %w", of, name, err))
	}
}
