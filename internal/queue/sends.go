package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/internal/work"
)

var _ work.Queues = (*Set)(nil)

// Enqueue stores entries, in one write with those of other callers.
func (s *Set) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if s.sends.Waiting() >= s.config.Durability.MaxWaitingCalls {
		return errors.New("too many sends are waiting for the store")
	}
	_, err := s.sends.Do(ctx, entries)
	return err
}

func (s *Set) writeEntries(ctx context.Context, sends [][]durability.Entry) ([]struct{}, error) {
	entries, start := slices.Concat(sends...), s.config.Observer.Now()
	err := s.config.Store.Enqueue(ctx, entries)
	s.config.Observer.Store(ctx, "enqueue", len(entries), start, err)
	return make([]struct{}, len(sends)), err
}

func entryBytes(entries []durability.Entry) (total int) {
	for _, entry := range entries {
		total += len(entry.Envelope)
	}
	return total
}

// Announce follows the storing of sends. It queues those that stay in memory, and wakes the workers.
func (s *Set) Announce(sends []work.Send) {
	for _, send := range sends {
		entry := send.Entry
		if entry.Queue == "" {
			s.watchers.tell(port.Event{Kind: port.Unheard, Envelope: *send.Envelope})
			continue
		}
		event := port.Event{Kind: port.Queued, Envelope: *send.Envelope, Operation: entry.Handler, Ticket: entry.Ticket, Due: entry.At}
		wait := entry.Delay
		if wait > 0 {
			event.Due = time.Now().Add(wait)
		} else if !event.Due.IsZero() {
			wait = time.Until(event.Due)
		}
		s.watchers.tell(event)

		if send.InMemory {
			q := s.queues[entry.Queue]
			q.memory.Add(entry)
			q.local.wakeAfter(wait)
		} else {
			s.WakeAfter(entry.Queue, wait)
		}
	}
}

// Received follows the storing of a broker's messages, some of which may be dead letters.
func (s *Set) Received(ctx context.Context, entries []durability.Entry) {
	observer := s.config.Observer
	for _, entry := range entries {
		if entry.Failure == nil {
			s.WakeAfter(entry.Queue, 0)
			continue
		}
		envelope := inspect.Row{Entry: entry}.Head()
		about := &ambient.Trail{Context: observe.Resume(ctx, &envelope), Given: observe.SubjectOf(&envelope)}
		observer.Log.WarnContext(about, "a message became a dead letter", "reason", entry.Failure.Reason, "error", entry.Failure.Error)
		observer.Delivery(ctx, entry.Queue, entry.Handler, string(port.Dead))
		s.activity.count(entry.Queue, port.Dead)
	}
}

// Withhold sets aside the messages that wait in memory with a ticket, until resolve drops them or puts them back.
func (s *Set) Withhold(ticket string) (count int, resolve func(drop bool)) {
	var resolvers []func(bool)
	for _, q := range s.queues {
		if q.memory == nil {
			continue
		}
		withheld, resolveOne := q.memory.Withhold(ticket)
		if withheld > 0 {
			count += withheld
			resolvers = append(resolvers, func(drop bool) {
				resolveOne(drop)
				q.local.wakeAfter(0)
			})
		}
	}
	return count, func(drop bool) {
		for _, resolveOne := range resolvers {
			resolveOne(drop)
		}
	}
}

// Canceled follows the withdrawal of messages with these tickets.
func (s *Set) Canceled(tickets []string) {
	for _, ticket := range tickets {
		s.watchers.tell(port.Event{Kind: port.Canceled, Ticket: ticket})
	}
	s.WakeAll() // a group may be free to move on
}
