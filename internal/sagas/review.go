package sagas

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/message"
)

// ReviewedAtOnce is how many items of each list a review looks at. It bounds the dead letters in its memory.
const ReviewedAtOnce = 8

// Nothing tells an instance that a command was handled, since its worker may know nothing of sagas. So an undo polls.
const (
	firstPoll   = 10 * time.Millisecond
	longestPoll = time.Minute
)

// ReasonNeverStarted is the reason of a parked message's dead letter.
const ReasonNeverStarted = "SAGA_NOT_STARTED"

// Review moves an instance on as far as what it waits for allows. It returns the troubles that are new.
func (d *Draft) Review(pending Pending) (fresh []Item) {
	d.Record.TimerDead = false
	for _, trouble := range pending.Troubles {
		if trouble.Link == LinkTimer && !slices.Contains(slices.Collect(maps.Values(d.Record.Timers)), trouble.MessageID) {
			d.Change.Resolved = append(d.Change.Resolved, trouble.Letter) // it was canceled
			continue
		}
		d.Record.TimerDead = d.Record.TimerDead || trouble.Link == LinkTimer
		if !trouble.Noted {
			fresh = append(fresh, trouble)
			d.Change.Noted = append(d.Change.Noted, trouble.Letter)
			d.Note(Event{Kind: EventDead, Message: trouble.Name, MessageID: trouble.MessageID, Detail: trouble.Error})
		}
	}
	var next time.Duration
	var again bool
	switch d.Change.Status {
	case Unstarted:
		next, again = d.expireParked(pending.Parked)
	case Undoing:
		next, again = d.undoNext(pending)
	case Running, Finished, Aborted:
	}
	switch {
	case len(fresh)+len(d.Change.Resolved) == ReviewedAtOnce:
		d.ReviewAfter(0)
	case again:
		d.ReviewAfter(next)
	}
	return fresh
}

func (d *Draft) expireParked(parked []Item) (next time.Duration, again bool) {
	if len(parked) == 0 {
		d.Record.Parked = false
		return 0, false
	}
	soonest := slices.MinFunc(parked, ByDue).DueIn
	if soonest <= 0 {
		d.Change.Expire = &durability.Failure{
			Reason: ReasonNeverStarted,
			Error:  fmt.Sprintf("the message waited in vain for its instance of saga %s to start: replay it once that has", d.Saga),
		}
	}
	return soonest, true
}

func (d *Draft) undoNext(pending Pending) (next time.Duration, again bool) {
	polls := d.Record.Polls
	d.Record.Polls = 0
	switch {
	case pending.CommandDead:
		return 0, false // whatever becomes of the letter brings a review
	case len(pending.Commands) > 0:
		if due := slices.MaxFunc(pending.Commands, ByDue).DueIn; due > 0 {
			return min(due+firstPoll, longestPoll), true
		}
		d.Record.Polls = polls + 1
		return min(firstPoll<<min(polls+1, 20), longestPoll), true
	case len(d.Record.Undos) == 0:
		d.Change.Status = Aborted
		d.Note(Event{Kind: EventUndone})
		return 0, false
	}
	last := len(d.Record.Undos) - 1
	undo := d.Record.Undos[last]
	d.Record.Undos = d.Record.Undos[:last]
	for _, to := range undo.To {
		d.Entries = append(d.Entries, durability.Entry{
			Queue: to.Queue, Name: undo.Name, Handler: to.Handler, MessageID: undo.MessageID, Envelope: undo.Envelope,
			Group: undo.Group, At: undo.At, Delay: undo.Delay, Ticket: d.Change.Key.Ticket(LinkCommand),
		})
	}
	d.Note(Event{Kind: EventUndo, Message: undo.Name, MessageID: undo.MessageID})
	return firstPoll, true
}

// ByDue orders items, soonest first.
func ByDue(a, b Item) int { return cmp.Compare(a.DueIn, b.DueIn) }

// letterHeader holds the ID of the dead letter that a takeover is a copy of.
const letterHeader = "gulo-saga-letter"

// Resolve ends a trouble, and removes its dead letter. An undo may have been waiting for that.
func (d *Draft) Resolve(letters ...int64) {
	d.Change.Resolved = append(d.Change.Resolved, letters...)
	d.ReviewAfter(0)
}

// HandOver sends a copy of a dead letter to its OnDead step. It leaves one that cannot be read to an operator.
func (d *Draft) HandOver(letter durability.DeadLetter) {
	var envelope message.Envelope
	err := envelope.UnmarshalBinary(letter.Envelope)
	if err != nil {
		return
	}
	if envelope.Headers == nil {
		envelope.Headers = map[string]string{}
	}
	envelope.ExpiresAt, envelope.Headers[letterHeader] = time.Time{}, strconv.FormatInt(letter.ID, 10)
	encoded, _ := envelope.MarshalBinary() // its times were read from this very form
	d.Entries = append(d.Entries, d.entry(LinkTakeover, envelope, d.Saga+TakeoverSuffix, encoded, 0))
}

// LetterOf returns the ID of the dead letter that [Draft.HandOver] copied, or 0.
func LetterOf(envelope message.Envelope) int64 {
	letter, _ := strconv.ParseInt(envelope.Headers[letterHeader], 10, 64)
	return letter
}
