package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/registry"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// inbox stores brokers' messages, once for each registered handler.
type inbox struct {
	options *Options
	routes  *routes
	queues  *queue.Set
}

func (in *inbox) receive(ctx context.Context, messages []port.Incoming) error {
	if in.options.Store == nil {
		return errors.New("receiving from a broker needs a store")
	}
	// An instance that has the handler, or a further subscriber, may have started a moment ago.
	err := in.routes.instances.Load().Refresh(ctx)
	if err != nil && slices.ContainsFunc(messages, func(m port.Incoming) bool { return !in.knows(m.Envelope.Name) }) {
		return in.queues.Runner().StoreFailure(ctx, err)
	}
	var entries []durability.Entry
	for _, incoming := range messages {
		entries = append(entries, in.entriesFor(incoming)...)
	}
	if err := in.queues.Runner().Enqueue(ctx, entries); err != nil {
		return err
	}
	in.queues.Received(ctx, entries)
	return nil
}

// reroute stores a message that had no handler when it arrived, if it has one now.
func (in *inbox) reroute(ctx context.Context, envelope message.Envelope) (taken bool, err error) {
	if err := in.routes.instances.Load().Refresh(ctx); err != nil {
		return false, err
	}
	if !in.knows(envelope.Name) {
		return false, nil
	}
	return true, in.receive(ctx, []port.Incoming{{Envelope: envelope}})
}

// knows reports whether some instance takes a message, or has said that nobody needs it any more.
func (in *inbox) knows(name string) bool {
	return len(in.routes.byName[name].local()) > 0 || len(in.routes.elsewhere(name)) > 0 || in.retired(name)
}

func (in *inbox) retired(name string) bool {
	return name != "" && slices.ContainsFunc(in.routes.instances.Load().View().Operations(registry.Retired), func(operation string) bool {
		return operation == name || strings.HasPrefix(operation, name+"/")
	})
}

// entriesFor returns a broker's message as one entry for each handler, or as a dead letter.
func (in *inbox) entriesFor(incoming port.Incoming) []durability.Entry {
	envelope, failure := incoming.Envelope, incoming.Failure
	fail := func(reason string, err error) {
		if failure == nil {
			failure = &durability.Failure{Reason: reason, Error: err.Error()}
		}
	}
	encoded, err := envelope.MarshalBinary()
	if err != nil {
		fail(queue.ReasonMalformed, err)
		envelope.SentAt, envelope.ExpiresAt = time.Time{}, time.Time{}
		encoded, _ = envelope.MarshalBinary() // only its times can fail
	}
	if len(envelope.Body) > in.options.MaxMessageBytes {
		fail(refusal.BodyTooLarge, refusal.TooLarge(int64(in.options.MaxMessageBytes)))
	}

	var entries []durability.Entry
	for _, to := range in.routes.byName[envelope.Name].local() {
		entries = append(entries, newEntry(to.Queue.Name, to.Operation, envelope, encoded))
	}
	for _, to := range in.routes.elsewhere(envelope.Name) {
		entries = append(entries, newEntry(to.Queue, to.Operation, envelope, encoded))
	}
	if len(entries) == 0 && !in.retired(envelope.Name) {
		fail(queue.ReasonUnknownMessage, queue.UnknownMessage(envelope.Name))
		entries = append(entries, durability.Entry{Queue: in.queueForStrays(), Name: text.Storable(envelope.Name, text.MaxName), Envelope: encoded})
	}
	for i := range entries {
		entry := &entries[i]
		entry.MessageID = text.Storable(envelope.ID, text.MaxName)
		if entry.Group != "" && text.CheckName(entry.Group) != nil {
			entry.Group = fmt.Sprintf("%x", fingerprint.Of([]byte(entry.Group)))
		}
		if failure != nil {
			entry.Failure = new(queue.Storable(*failure))
		}
		addInboxKey(entry, envelope.ID, in.options)
	}
	return entries
}

// queueForStrays names a queue that this bus works, so that a replay of an unknown message finds a worker.
func (in *inbox) queueForStrays() string {
	if queues := in.queues.Sorted(); in.queues.Named(defaultQueue) == nil && len(queues) > 0 {
		return queues[0].Name
	}
	return defaultQueue
}

func newEntry(queue, operation string, envelope message.Envelope, encoded []byte) durability.Entry {
	return durability.Entry{Queue: queue, Name: envelope.Name, Handler: operation, MessageID: envelope.ID, Group: envelope.Group, Envelope: encoded}
}

// addInboxKey makes the store drop the entry if its handler has had one with this id. The key is stored data.
func addInboxKey(entry *durability.Entry, id string, options *Options) {
	key := fingerprint.Of([]byte(entry.Handler), []byte(id))
	entry.InboxKey, entry.InboxRetention = key[:], options.Durability.InboxRetention
}
