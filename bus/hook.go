package bus

import (
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/work"
)

// hookSuffix ends the name under which the deliveries of a handler's OnDead hook are stored.
const hookSuffix = "#dead"

// bindHook makes a handler's OnDead hook a recipient of its own, to which no route leads.
func (b binder) bindHook(of *binding) {
	declared, subject := of.definition, "handler "+of.Operation
	operation := of.Operation + hookSuffix
	b.found.addIf(declared.OnDead.Message != declared.Message,
		"%s: its handlers.OnDead takes a %s, but the message is a %s", subject, declared.OnDead.Message, declared.Message)
	b.found.addIf(declared.OnDead.Replaces, "%s has two handlers.OnDead: make them one", subject)
	b.found.addIf(b.queues.Abilities().FollowUps == nil, "%s: handlers.OnDead %s", subject, needsStore("FollowUpSettler"))
	b.found.addIf(b.routes.byOperation[operation] != nil, "%s: its handlers.OnDead is stored as %s, which is a handler's name too: rename that", subject, operation)
	if of.Queue == nil {
		b.found.addIf(true, "%s: a stream is never queued: remove handlers.OnDead", subject)
		return
	}

	definition := handler.Definition{
		Message: declared.Message, Handle: declared.OnDead.Handle, Transactional: true, Isolation: declared.Isolation, Timeout: declared.Timeout,
	}
	hook := &binding{definition: definition, Recipient: queue.Recipient{
		MessageName: of.MessageName, Operation: operation, Queue: of.Queue, Retry: b.options.retryRules(nil), IsHook: true,
	}}
	definition.Transactional = false
	hook.Handler = work.NewHandler(definition, of.MessageName, operation, b.options.middleware())
	hook.Handler.ImplyTransaction()
	of.OnDead, b.routes.byOperation[operation] = &hook.Recipient, hook
	b.queues.AddRecipient(&hook.Recipient)
}

// needsStore ends the refusal of a feature that takes an optional interface of package durability.
func needsStore(ability string) string {
	return "needs a store that is a durability." + ability + ", as those in PostgreSQL and SQLite are, and any decorator around it needs an Unwrap method"
}
