package work

import (
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/message"
)

// Send is a message on its way to one recipient.
type Send struct {
	Envelope *message.Envelope
	// Entry is zero for an event that nobody takes.
	Entry    durability.Entry
	InMemory bool
}

// StoredEntries returns the entries of those sends that go to the store.
func StoredEntries(sends []Send) (entries []durability.Entry) {
	for _, send := range sends {
		if send.Entry.Queue != "" && !send.InMemory {
			entries = append(entries, send.Entry)
		}
	}
	return entries
}

// effects is all that a run has done and that must wait for it to succeed. A
// nested run's record joins its parent's on success, and is dropped whole on failure.
type effects struct {
	// sends has a zero Send in place of each that was withdrawn.
	sends    []Send
	byTicket map[string][]int
	// cancels has each canceled ticket, and whether any queued message had it.
	cancels map[string]bool
	// withheld drop or put back the messages in memory that were canceled.
	withheld []func(drop bool)
	// claims are those of nested runs.
	claims   []completion
	deferred deferredWrites
	// turn is set once a saga's step has its instance's turn.
	turn *turn
	// tally is how many nested runs the transaction's own tally must still count at the commit.
	tally int
	// afterwards are called when the transaction has ended, either way. Only a root has them.
	afterwards []func()
}

// completion is a claim whose work has succeeded, with the reply that it will keep.
type completion struct {
	claim claim
	reply []byte
}

// record adds to the run's effects, unless it has ended.
func (r *run) record(add func(*effects)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != running {
		return r.endedError()
	}
	if r.effects == nil {
		r.effects = &effects{}
	}
	add(r.effects)
	return nil
}

func (e *effects) addSends(sends []Send) {
	for _, send := range sends {
		if ticket := send.Entry.Ticket; ticket != "" {
			if e.byTicket == nil {
				e.byTicket = map[string][]int{}
			}
			e.byTicket[ticket] = append(e.byTicket[ticket], len(e.sends))
		}
		e.sends = append(e.sends, send)
	}
}

// addCancel withdraws the sends so far that have a ticket, and returns how many.
func (e *effects) addCancel(ticket string, foundQueued bool) int {
	if e.cancels == nil {
		e.cancels = map[string]bool{}
	}
	e.cancels[ticket] = e.cancels[ticket] || foundQueued
	withdrawn := e.byTicket[ticket]
	for _, i := range withdrawn {
		e.sends[i] = Send{}
	}
	delete(e.byTicket, ticket)
	return len(withdrawn)
}

// join takes over a nested run's effects. Its cancels go first, since the sends that it has left came after them.
func (e *effects) join(nested *effects) {
	for ticket, foundQueued := range nested.cancels {
		e.addCancel(ticket, foundQueued)
	}
	e.addSends(nested.liveSends())
	e.withheld = append(e.withheld, nested.withheld...)
	e.claims = append(e.claims, nested.claims...)
	e.tally += nested.tally
	e.deferred.add(nested.deferred.from, nested.deferred.statements...)
}

func (e *effects) liveSends() []Send {
	if len(e.cancels) == 0 {
		return e.sends
	}
	live := make([]Send, 0, len(e.sends))
	for _, send := range e.sends {
		if send.Envelope != nil {
			live = append(live, send)
		}
	}
	return live
}

// release lets the effects of a committed run out.
func (e *effects) release(queues Queues) {
	for _, nested := range e.claims {
		nested.claim.Complete(nested.reply) // nothing, if it was sealed
	}
	for _, resolve := range e.withheld {
		resolve(true)
	}
	var tickets []string
	for ticket, foundQueued := range e.cancels {
		if foundQueued {
			tickets = append(tickets, ticket)
		}
	}
	if len(tickets) > 0 {
		queues.Canceled(tickets)
	}
	queues.Announce(e.liveSends())
}

// drop undoes the effects, which may be nil, of a run that failed.
func (e *effects) drop() {
	if e == nil {
		return
	}
	for _, nested := range e.claims {
		_ = nested.claim.Fail(errRolledBack)
	}
	for _, resolve := range e.withheld {
		resolve(false)
	}
}

func (e *effects) runAfterwards() {
	if e == nil {
		return
	}
	for _, do := range e.afterwards {
		do()
	}
}
