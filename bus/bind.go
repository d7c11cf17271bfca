package bus

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

type declaredRelay struct {
	messageType reflect.Type
	relay       port.Relay
}

type declaredRemote struct {
	messageType reflect.Type
	call        func(context.Context, message.Envelope) (port.Encoded, error)
}

// binder turns declarations into routes and queues, and notes what is wrong with them.
type binder struct {
	options *Options
	engine  *dedup.Engine
	routes  *routes
	queues  *queue.Set
	found   *problems
}

func (b binder) bind(declared declarations) {
	var upgrades, retired []handler.Definition
	for _, h := range declared.handlers {
		switch definition := handler.Opaque(h).Definition(); {
		case definition == nil:
			b.found.addIf(true, "a zero handlers.Handler was registered: make one with handlers.Request, Command or Event")
		case definition.Upgrade != nil:
			upgrades = append(upgrades, *definition)
		case definition.Retired:
			retired = append(retired, *definition)
		default:
			b.bindHandler(*definition, nil)
		}
	}
	for _, definition := range retired {
		b.retire(definition)
	}
	b.bindUpgrades(upgrades)
	for _, relay := range declared.relays {
		b.bindRelay(relay)
	}
	for _, remote := range declared.remotes {
		b.bindRemote(remote)
	}
	for name, options := range b.options.Queues {
		b.checkFlow(name, options)
	}
	for _, r := range b.routes.byName {
		slices.SortFunc(r.subscribers, func(x, y *binding) int { return cmp.Compare(x.Operation, y.Operation) })
	}
}

// operationOf returns the name under which a handler's claims and deliveries are stored.
func operationOf(messageName string, definition handler.Definition) string {
	if suffix := cmp.Or(definition.StoredAs, definition.Subscriber, string(definition.Shape)); suffix != "" || definition.IsEvent {
		return messageName + "/" + suffix
	}
	return messageName
}

// bindHandler returns nil if it could not bind. keyedBy, if set, is the handler of a newer message, from which the key is read.
func (b binder) bindHandler(definition handler.Definition, keyedBy *binding) *binding {
	r, err := b.routes.add(definition.Message)
	if err != nil {
		b.found.add("handler of "+definition.Message.String(), err)
		return nil
	}
	operation := operationOf(r.name, definition)
	subject := "handler " + operation
	if b.routes.byOperation[operation] != nil {
		if step := definition.Step; step != nil {
			subject = "saga " + step.Saga + ": " + subject
		}
		b.found.add(subject, errors.New("it is registered twice: a message has one Request or Command handler, and an event's subscribers each need a name of their own"))
		return nil
	}
	b.checkHandler(definition, operation)

	h := &binding{definition: definition, Recipient: queue.Recipient{
		MessageName: r.name, Operation: operation, Retry: b.options.retryRules(definition.Retry),
		Handler: work.NewHandler(definition, r.name, operation, b.options.middleware()),
	}}
	guarded := dedup.Operation{Name: operation, Stream: definition.Shape != handler.Unary}
	if !definition.Shape.ReceivesStream() {
		guarded.Message = definition.Message
	}
	if keyedBy != nil {
		guarded = keyedBy.guardedForOlder(operation)
	}
	h.Handler.Guard, err = b.engine.Guard(guarded, definition.Policy)
	b.found.add(subject, err)

	b.routes.byOperation[operation] = h
	switch {
	case !definition.Step.Routed():
		r.sagaOnly = append(r.sagaOnly, h)
	case definition.IsEvent:
		r.subscribers = append(r.subscribers, h)
	default:
		r.byShape[definition.Shape] = h
	}
	if definition.Shape == handler.Unary {
		b.assignQueue(h, cmp.Or(definition.Queue, defaultQueue))
	}
	if definition.Batch != nil {
		b.bindBatch(h)
	}
	if definition.Step != nil {
		b.bindStep(h)
	}
	if definition.OnDead != nil {
		b.bindHook(h)
	}
	return h
}

func (b binder) checkHandler(h handler.Definition, operation string) {
	found, subject := b.found, "handler "+operation
	if err := text.CheckName(h.Subscriber); h.IsEvent && err != nil {
		found.add(subject, fmt.Errorf("the subscriber's name %w", err))
	}
	if err := text.CheckName(h.StoredAs); h.Renamed && err != nil {
		found.add(subject, fmt.Errorf("the name in handlers.StoredAs %w", err))
	}
	found.addIf(h.Renamed && !h.IsEvent, "%s: handlers.StoredAs is for subscribers: to rename a message, use handlers.Upgrade", subject)
	found.addIf(len(operation) > text.MaxName, "%s: its name and its message's are over %d bytes together: shorten them", subject, text.MaxName)
	found.addIf(h.Transactional && b.options.Store == nil,
		"%s: it is transactional, but the bus has no SQL store: set Options.Store, or add postgres.Module or sqlite.Module", subject)
	found.addIf(h.Isolation != sql.LevelDefault && !h.Transactional && h.Step == nil, "%s: handlers.Isolation needs handlers.Transactional", subject)
	found.addIf(h.Timeout < 0, "%s: its timeout is negative", subject)
	found.addIf(h.Shape != handler.Unary && (h.Queue != "" || len(h.Retry) > 0), "%s: a stream is never queued: remove handlers.Queue and handlers.Retry", subject)
	found.addIf(h.Policy.Rules().Kind == dedup.KindIdempotent && h.Reply != nil && h.Reply.Kind() == reflect.Interface,
		"%s: its reply is the interface %s, which a replay could not restore: use a concrete type", subject, h.Reply)
	for _, authorizer := range h.Authorizers {
		found.addIf(authorizer.Message != h.Message, "%s: its handlers.Authorize takes a %s, but the message is a %s", subject, authorizer.Message, h.Message)
	}
	for _, rule := range h.Retry {
		found.add(subject, checkRule(rule))
	}
}

func (b binder) retire(definition handler.Definition) {
	name, err := nameOf(definition.Message)
	if err != nil {
		b.found.add("handlers.Retired of "+definition.Message.String(), err)
		return
	}
	operation := operationOf(name, definition)
	if err := text.CheckName(operation); err != nil {
		b.found.addIf(true, "the name of retired handler %q %w", operation, err)
	}
	b.found.addIf(b.routes.byOperation[operation] != nil, "handler %s is both registered and retired: remove one", operation)
	b.routes.retired[operation] = name
}

func (b binder) bindRelay(declared declaredRelay) {
	r, err := b.routes.add(declared.messageType)
	if err != nil {
		b.found.add("route of "+declared.messageType.String(), err)
		return
	}
	relay := declared.relay
	h := &binding{brokerLimit: relay.MaxBytes, Recipient: queue.Recipient{
		MessageName: r.name, Operation: r.name + ">" + relay.Queue, Retry: b.options.retryRules(nil), Relay: relay.Deliver,
	}}
	b.found.addIf(b.routes.byOperation[h.Operation] != nil, "%s is routed to %s twice", r.name, relay.Queue)
	b.assignQueue(h, relay.Queue)
	b.routes.byOperation[h.Operation], r.relays = h, append(r.relays, h)
}

func (b binder) bindRemote(declared declaredRemote) {
	r, err := b.routes.add(declared.messageType)
	if err != nil {
		b.found.add("remote route of "+declared.messageType.String(), err)
		return
	}
	b.found.addIf(r.remote != nil, "%s has two remote routes", r.name)
	r.remote = declared.call
}

func (b binder) assignQueue(h *binding, name string) {
	if err := text.CheckName(name); err != nil {
		b.found.addIf(true, "the name of queue %q %w", name, err)
	}
	h.Queue = b.queues.Add(name, b.options.Queues[name].internal())
	b.queues.AddRecipient(&h.Recipient)
}
