package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// MessageState says what a queued message is doing.
type MessageState string

const (
	// MessageRunning is held by a worker.
	MessageRunning = MessageState(inspect.Running)
	// MessageRetrying has failed or was put back, and is not yet due again.
	MessageRetrying = MessageState(inspect.Retrying)
	// MessageReady is due, and waits for a worker.
	MessageReady = MessageState(inspect.Ready)
	// MessageBlocked waits for its turn in its group.
	MessageBlocked = MessageState(inspect.Blocked)
	// MessageDelayed was sent for later.
	MessageDelayed = MessageState(inspect.Delayed)
)

// QueuedMessage is one handler's copy of a stored message.
type QueuedMessage struct {
	// ID stays with it through retries, and is never used for another. MessageID is the envelope's.
	ID        int64        `json:"id"`
	MessageID string       `json:"message_id"`
	Queue     string       `json:"queue"`
	Name      string       `json:"name"`
	Handler   string       `json:"handler"`
	Group     string       `json:"group,omitempty"`
	Ticket    string       `json:"ticket,omitempty"`
	State     MessageState `json:"state"`
	// DueAt is zero while it runs.
	DueAt time.Time `json:"due_at,omitzero"`
	// Attempts, Reason and Error are those of its last failure.
	Attempts int    `json:"attempts"`
	Reason   string `json:"reason,omitempty"`
	Error    string `json:"error,omitempty"`
	// Holder is the instance that runs it, if that is in the registry.
	Holder *Instance `json:"holder,omitempty"`
}

// QueueDetail is what a queue is doing.
type QueueDetail struct {
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
	// Lists has one list for each state.
	Lists []MessageList `json:"lists"`
	// Groups are those with the most blocked messages.
	Groups []BlockedGroup `json:"groups"`
}

// MessageList counts a queue's messages in one state, and has those that are due first.
type MessageList struct {
	State    MessageState    `json:"state"`
	Count    int             `json:"count"`
	Messages []QueuedMessage `json:"messages"`
}

// BlockedGroup is a group in which messages wait for their turn.
type BlockedGroup struct {
	Group   string `json:"group"`
	Blocked int    `json:"blocked"`
	// First is the message that they wait for. It is nil until a worker has given one the turn.
	First *QueuedMessage `json:"first,omitempty"`
}

// Queue shows one queue, with up to limit items in each list. It fails with
// [ErrNotFound] for one that [Admin.Queues] does not list, and with [ErrUnsupported].
func (a *Admin) Queue(ctx context.Context, name string, limit int) (QueueDetail, error) {
	err := checkLimit(limit)
	if err == nil {
		err = a.needInspection(ctx)
	}
	if err == nil {
		err = a.needQueue(ctx, name)
	}
	if err != nil {
		return QueueDetail{}, err
	}
	detail, err := a.describeQueue(ctx, name, limit)
	if err != nil {
		return QueueDetail{}, fmt.Errorf("read the queue %q: %w", name, err)
	}
	return detail, nil
}

func (a *Admin) describeQueue(ctx context.Context, name string, limit int) (QueueDetail, error) {
	detail := QueueDetail{Queue: name, Groups: []BlockedGroup{}}
	known, err := a.readRegistered(ctx)
	if err != nil {
		return detail, err
	}
	detail.Paused = known.paused[name]
	counts, err := a.inspection.CountStates(ctx, name)
	if err != nil {
		return detail, err
	}
	for _, state := range inspect.States {
		var rows []inspect.Row
		if counts[state] > 0 {
			rows, err = a.inspection.Rows(ctx, inspect.Query{Filter: durability.DeadFilter{Queue: name}, State: state}, limit)
			if err != nil {
				return detail, err
			}
		}
		detail.Lists = append(detail.Lists, MessageList{MessageState(state), max(counts[state], len(rows)), each(rows, known.messageOf)})
	}
	if counts[inspect.Blocked] > 0 {
		detail.Groups, err = a.blockedGroups(ctx, name, limit, known)
	}
	return detail, err
}

func (a *Admin) blockedGroups(ctx context.Context, queue string, limit int, known registered) ([]BlockedGroup, error) {
	groups, err := a.inspection.BlockedGroups(ctx, queue, limit)
	var rows []inspect.Row
	if len(groups) > 0 {
		names := each(groups, func(g inspect.Group) string { return g.Name })
		rows, err = a.inspection.Rows(ctx, inspect.Query{Filter: durability.DeadFilter{Queue: queue}, FirstOf: names}, limit)
	}
	firsts := map[string]*QueuedMessage{}
	for _, row := range rows {
		firsts[row.Group] = new(known.messageOf(row))
	}
	return each(groups, func(g inspect.Group) BlockedGroup { return BlockedGroup{g.Name, g.Waiting, firsts[g.Name]} }), err
}

// registered is what the registry adds to a queue's messages. It is empty on a store without one.
type registered struct {
	instances []Instance
	paused    map[string]bool
}

func (a *Admin) readRegistered(ctx context.Context) (registered, error) {
	_, snapshot, err := a.readRegistry(ctx)
	if errors.Is(err, ErrNoRegistry) {
		return registered{}, nil
	}
	if err != nil {
		return registered{}, err
	}
	known := registered{instances: describeDeployment(snapshot).Instances, paused: map[string]bool{}}
	for _, queue := range snapshot.Paused {
		known.paused[queue] = true
	}
	return known, nil
}

func (known registered) messageOf(row inspect.Row) QueuedMessage {
	m := QueuedMessage{
		ID: row.ID, MessageID: row.MessageID, Queue: row.Queue, Name: row.Name, Handler: row.Handler, Group: row.Group, Ticket: row.Ticket,
		State: MessageState(row.State),
	}
	if row.Failure != nil {
		m.Attempts, m.Reason, m.Error = row.Failure.Attempts, row.Failure.Reason, row.Failure.Error
	}
	if m.State != MessageRunning {
		m.DueAt = row.At.UTC()
		return m
	}
	for _, instance := range known.instances {
		if inspect.IsTokenOf(row.Token, instance.ID) {
			m.Holder = &instance
		}
	}
	return m
}

// Message returns a queued message with its envelope, or fails with [ErrNotFound]. If
// the envelope cannot be decoded, its Body holds the stored bytes.
func (a *Admin) Message(ctx context.Context, id int64) (QueuedMessage, message.Envelope, error) {
	row, err := a.queuedRow(ctx, id)
	var known registered
	if err == nil {
		known, err = a.readRegistered(ctx)
	}
	if err != nil {
		return QueuedMessage{}, message.Envelope{}, err
	}
	return known.messageOf(row), deadLetterOf(durability.DeadLetter{Entry: row.Entry}).Envelope, nil
}

func (a *Admin) queuedRow(ctx context.Context, id int64) (inspect.Row, error) {
	err := a.needInspection(ctx)
	if err != nil {
		return inspect.Row{}, err
	}
	row, found, err := a.wholeRow(ctx, inspect.Queued, id)
	switch {
	case err != nil:
		return row, fmt.Errorf("read queued message %d: %w", id, err)
	case !found:
		return row, fmt.Errorf("queued message %d was %w: it has been handled, has died, or was canceled", id, ErrNotFound)
	}
	return row, nil
}

// RunMessage makes a delayed or retrying message due now. It still waits for its turn in
// its group, and for a pause to end. One that is due or running already is no error. It fails with [ErrNotFound],
// and with the code FailedPrecondition for one that has expired, which a worker would only drop.
func (a *Admin) RunMessage(ctx context.Context, id int64) error {
	row, err := a.queuedRow(ctx, id)
	if err != nil {
		return err
	}
	if hasExpired(row.Head()) {
		return message.Errorf(message.FailedPrecondition, "queued message %d has expired, so it would be dropped and not run", id)
	}
	_, err = a.audited(ctx, "run", describeRow(row), func() (int, error) {
		changed, err := a.inspection.RunNow(ctx, id)
		if !changed {
			return 0, err
		}
		return 1, err
	})
	return err
}

// CancelMessage deletes a queued message for good, and lets its group move on. One that a saga waits for becomes a dead
// letter instead, so that its instance shows as stuck. It fails with [ErrNotFound], and with the code FailedPrecondition while the message runs.
func (a *Admin) CancelMessage(ctx context.Context, id int64) error {
	row, err := a.queuedRow(ctx, id)
	if err != nil {
		return err
	}
	var failure *durability.Failure
	if _, _, linked := sagas.ParseTicket(row.Ticket); linked {
		failure = &durability.Failure{Reason: "CANCELED", Error: "an operator canceled it"}
	}
	return a.auditedOne(ctx, "cancel", describeRow(row), func() error {
		canceled, err := a.inspection.Cancel(ctx, id, failure)
		if canceled || err != nil {
			return err
		}
		_, err = a.queuedRow(ctx, id)
		if err != nil {
			return err
		}
		return message.Errorf(message.FailedPrecondition, "queued message %d is running, and cannot be canceled: pause its queue to keep it from a retry", id)
	})
}

func describeRow(row inspect.Row) string {
	return fmt.Sprintf("message %s for %s, on queue %s", row.MessageID, row.Handler, row.Queue)
}
