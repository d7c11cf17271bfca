package sagas

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Record is what Gulo keeps for an instance beside its state. Its JSON form is stored data.
type Record struct {
	// Caller is the ID of the caller whose message started it, by which an erasure finds it.
	Caller string `json:"caller,omitempty"`
	// Erased says that an operator has erased its state, so that no step can run.
	Erased bool `json:"erased,omitempty"`
	// Reason is why it was aborted.
	Reason string `json:"reason,omitempty"`
	// Timers holds the ID of each timer's message, by its name. A timer that is not here was canceled.
	Timers map[string]string `json:"timers,omitempty"`
	// TimerDead says that one of them was a dead letter at the last review.
	TimerDead bool `json:"timer_dead,omitempty"`
	// Undos have not been sent. The newest is last.
	Undos []Undo `json:"undos,omitempty"`
	// Parked says that it has parked messages, and Backlog that some which it released may still be queued.
	Parked  bool `json:"parked,omitempty"`
	Backlog bool `json:"backlog,omitempty"`
	// Polls counts the reviews in a row that found a command under way.
	Polls int `json:"polls,omitempty"`
	// TraceParent is the span of its last step.
	TraceParent string `json:"traceparent,omitempty"`
}

// Undo is a command that is ready to be stored, so that a build which lacks its type can send it.
type Undo struct {
	Name      string        `json:"name"`
	MessageID string        `json:"message_id"`
	Group     string        `json:"group,omitempty"`
	At        time.Time     `json:"at,omitzero"`
	Delay     time.Duration `json:"delay,omitempty"`
	Envelope  []byte        `json:"envelope"`
	To        []Recipient   `json:"to"`
}

// Recipient is a handler or a relay.
type Recipient struct {
	Queue   string `json:"queue"`
	Handler string `json:"handler"`
}

// ReadRecord decodes a stored record. A placeholder has none.
func ReadRecord(stored []byte) (record Record, err error) {
	if len(stored) > 0 {
		err = json.Unmarshal(stored, &record)
	}
	return record, err
}

const maxDetailBytes = 500

// Draft is an instance during a turn, with all that will be stored when that ends.
type Draft struct {
	Identity
	Record Record
	Change Change
	// Entries are the timers, undos and reviews to store.
	Entries []durability.Entry
}

// NewDraft begins with a turn that was taken. Its change would leave the instance as it is.
func NewDraft(key Key, turn Turn) (*Draft, error) {
	d := &Draft{Identity: turn.Identity, Change: Change{Key: key, Token: turn.Token, Status: turn.Status, Queue: turn.Queue, KeepFor: KeepAsBefore}}
	var err error
	d.Record, err = ReadRecord(turn.Record)
	if err != nil {
		return nil, fmt.Errorf("%s: decode its record: %w", d.Identity, err)
	}
	return d, nil
}

// Done returns the change, with the record in it.
func (d *Draft) Done() *Change {
	d.Change.Record, _ = json.Marshal(&d.Record) // a send has checked its times
	return &d.Change
}

// Note adds to the history.
func (d *Draft) Note(event Event) {
	event.At, event.Detail = time.Now().UTC().Truncate(time.Millisecond), text.Storable(event.Detail, maxDetailBytes)
	line, _ := json.Marshal(&event) // strings and the present time always encode
	d.Change.History = append(append(d.Change.History, line...), '\n')
}

// SetTimer replaces the timer of that name, if there is one.
func (d *Draft) SetTimer(envelope message.Envelope, after time.Duration) error {
	encoded, err := envelope.MarshalBinary()
	if err != nil {
		return err
	}
	d.CancelTimer(envelope.Name)
	if d.Record.Timers == nil {
		d.Record.Timers = map[string]string{}
	}
	d.Record.Timers[envelope.Name] = envelope.ID
	d.Entries = append(d.Entries, d.entry(LinkTimer, envelope, d.Saga+TimerSuffix, encoded, after))
	return nil
}

// CancelTimer does nothing if no timer has that name.
func (d *Draft) CancelTimer(name string) {
	if id, set := d.Record.Timers[name]; set {
		delete(d.Record.Timers, name)
		d.Change.Cancels = append(d.Change.Cancels, Cancel{d.Change.Key.Ticket(LinkTimer), id})
		if d.Record.TimerDead { // a review removes the letter, if it was this one's
			d.Record.TimerDead = false
			d.ReviewAfter(0)
		}
	}
}

// FireTimer reports whether a timer's message is still wanted, and forgets it.
func (d *Draft) FireTimer(messageID string) bool {
	for name, id := range d.Record.Timers {
		if id == messageID {
			delete(d.Record.Timers, name)
			return true
		}
	}
	return false
}

// AddUndo takes a command's entries. An instance that was aborted already sends it too.
func (d *Draft) AddUndo(entries []durability.Entry) {
	first := &entries[0]
	undo := Undo{Name: first.Name, MessageID: first.MessageID, Group: first.Group, At: first.At, Delay: first.Delay, Envelope: first.Envelope}
	for _, entry := range entries {
		undo.To = append(undo.To, Recipient{entry.Queue, entry.Handler})
	}
	d.Record.Undos = append(d.Record.Undos, undo)
	if d.Change.Status == Aborted {
		d.Change.Status = Undoing
		d.ReviewAfter(0)
	}
}

// Finish ends a running instance.
func (d *Draft) Finish() {
	d.end(Finished)
	d.Record.Undos = nil
	d.Note(Event{Kind: EventFinished})
}

// Abort ends a running instance, and leaves the undos to reviews.
func (d *Draft) Abort(reason string) {
	d.end(Undoing)
	d.Record.Reason = text.Storable(reason, maxDetailBytes)
	d.Note(Event{Kind: EventAborted, Detail: reason})
	d.ReviewAfter(0)
}

func (d *Draft) end(status Status) {
	d.Change.Status = status
	for name := range d.Record.Timers {
		d.CancelTimer(name)
	}
}

// Park sets aside the queued message that is being handled, until [Draft.Release] or its expiry.
func (d *Draft) Park(sequence int64, limit time.Duration) {
	d.Change.Park, d.Change.ParkFor = sequence, limit
	if !d.Record.Parked {
		d.Record.Parked = true
		d.ReviewAfter(limit)
	}
}

// Release puts the parked messages back in the queue, in order.
func (d *Draft) Release() {
	if d.Record.Parked {
		d.Record.Parked, d.Record.Backlog, d.Change.Release = false, true, true
		d.cancelReviews()
	}
}

// Requeue puts the queued message that is being handled behind those that were released.
func (d *Draft) Requeue(sequence int64) { d.Change.Park, d.Change.Release = sequence, true }

// ReviewAfter asks for a review. It takes the place of those that wait, so that they never multiply.
func (d *Draft) ReviewAfter(delay time.Duration) {
	d.cancelReviews()
	envelope := message.Envelope{ID: uuid.Must(uuid.NewV7()).String(), Name: ReviewName, SentAt: time.Now()}
	encoded, _ := envelope.MarshalBinary() // the present time always encodes
	d.Entries = append(d.Entries, d.entry(LinkReview, envelope, d.Saga, encoded, delay))
}

func (d *Draft) cancelReviews() {
	d.Change.Cancels = append(d.Change.Cancels, Cancel{Ticket: d.Change.Key.Ticket(LinkReview)})
}

func (d *Draft) entry(link Link, envelope message.Envelope, subscriber string, encoded []byte, delay time.Duration) durability.Entry {
	return durability.Entry{
		Queue: d.Change.Queue, Name: envelope.Name, Handler: envelope.Name + "/" + subscriber, MessageID: envelope.ID,
		Envelope: encoded, Ticket: d.Change.Key.Ticket(link), Delay: max(delay, 0),
	}
}
