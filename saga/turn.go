package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// turn is the time in which one message has its instance to itself.
type turn struct {
	*sagas.Draft
	saga *definition
	run  sagas.Run
	host sagas.Host
	// delivery is zero for a message that was invoked.
	delivery sagas.Delivery
	state    []byte

	// step is the one chosen to run, and requests what it asked for.
	step     *step
	requests Requests
	// ran says that the middleware let the step start, and failure how it ended, whatever the middleware made of that.
	ran     bool
	failure error
}

// takeTurn returns nil if the instance is missing. For a message with its instance's ticket, ask needs no key.
func (d *definition) takeTurn(ctx context.Context, ask sagas.Ask) (*turn, error) {
	run := ctx.Value(ambient.HandlingKey{}).(sagas.Run)
	delivery, queued := run.Queued()
	if ask.ID == "" {
		ask.Key, _, _ = sagas.ParseTicket(delivery.Ticket)
	} else {
		ask.Key, ask.Creates = ask.Identity.Key(), ask.Creates || queued
	}
	ask.Saga, ask.Queue = d.name, d.queue
	taken, err := run.TakeTurn(ctx, ask)
	if err != nil || taken.Outcome == sagas.Missing {
		return nil, err
	}
	draft, err := sagas.NewDraft(ask.Key, taken)
	if err != nil {
		return nil, err
	}
	draft.Change.Queue = d.queue
	return &turn{Draft: draft, saga: d, run: run, host: run.Host(), delivery: delivery, state: taken.State}, nil
}

func (t *turn) end(ctx context.Context) error {
	t.Change.KeepFor = t.saga.keepFor(t.Change.Status)
	change := t.Done()
	if len(t.requests.Undos) > 0 {
		err := checkSize(t.Identity, "its undos take", len(change.Record))
		if err != nil {
			return err
		}
	}
	return t.run.EndTurn(ctx, change, t.Entries)
}

// around is a handler's whole run, with the middleware and the step in next.
func (r *receiver) around(next handler.Func) handler.Func {
	return func(ctx context.Context, msg message.Message) (any, error) {
		t, event, err := r.prepare(ctx, msg)
		switch {
		case err != nil || t == nil:
			return nil, errmark.With(err, errmark.NoEffect)
		case t.step == nil && event.Kind == "":
			return nil, t.end(ctx)
		}
		envelope, _ := message.EnvelopeFrom(ctx)
		event.Message, event.MessageID = r.messageName, envelope.ID
		t.Record.TraceParent, event.TraceID = t.host.Observer().SagaStep(ctx, t.Saga, t.ID, t.Record.TraceParent)
		if t.step != nil {
			err = t.runThrough(ctx, next, msg, &event)
			if err != nil {
				return nil, err
			}
		}
		t.Note(event)
		err = t.grant(ctx)
		if err != nil {
			return nil, err
		}
		return nil, t.end(ctx)
	}
}

// runThrough fails if the step did, even if middleware hides it: its sends would commit without its state and undos.
func (t *turn) runThrough(ctx context.Context, next handler.Func, msg message.Message, event *sagas.Event) error {
	if t.Record.Erased {
		return errmark.With(handlers.Permanent(fmt.Errorf("%s: its state has been erased, so no step can run", t.Identity)), errmark.NoEffect)
	}
	before := t.Change.Status
	if event.Kind == sagas.EventStarted {
		t.Change.Status, t.Record.Caller = sagas.Running, message.CallerFrom(ctx).ID
	}
	_, err := next(context.WithValue(ctx, turnKey{}, t), msg)
	err = cmp.Or(err, t.failure)
	switch {
	case err != nil:
		return err
	case !t.ran:
		t.Change.Status, event.Kind, event.Detail = before, sagas.EventIgnored, "middleware did not run its step"
	case event.Kind == sagas.EventStarted:
		t.Release()
	case event.Kind == sagas.EventTakeover && before == sagas.Finished && t.requests.Aborted:
		// Its commit would remove the letter, and nothing would be undone.
		return handlers.Permanent(fmt.Errorf("%s has finished, so its OnDead step cannot abort it", t.Identity))
	case event.Kind == sagas.EventTakeover:
		envelope, _ := message.EnvelopeFrom(ctx)
		t.Resolve(sagas.LetterOf(envelope))
	}
	event.Sent = t.run.SentCommands()
	return nil
}

type turnKey struct{}

var errPanicked = errors.New("the step panicked")

// runStep is what the middleware wraps.
func runStep(ctx context.Context, msg message.Message) error {
	t := ctx.Value(turnKey{}).(*turn)
	if t.ran { // what the first run sent cannot be taken back
		t.failure = cmp.Or(t.failure, fmt.Errorf("%s: middleware ran a step twice: leave retries to handlers.Retry", t.Identity))
		return t.failure
	}
	t.ran, t.failure = true, errPanicked
	t.Change.State, t.requests, t.failure = t.step.run(ctx, t.Draft, t.state, msg)
	return t.failure
}

// prepare takes the turn, and chooses the step to run and the event to note. There may be neither.
func (r *receiver) prepare(ctx context.Context, msg message.Message) (t *turn, event sagas.Event, err error) {
	var ask sagas.Ask
	if r.link == sagas.LinkStep {
		ask.Creates = r.starts()
		ask.Identity, err = r.locate(ctx, msg)
		if err != nil {
			return nil, event, err
		}
	}
	t, err = r.saga.takeTurn(ctx, ask)
	switch {
	case err != nil:
	case r.link == sagas.LinkStep && (t == nil || t.Change.Status == sagas.Unstarted && t.delivery.Sequence == 0 && !r.starts()):
		err = message.Errorf(message.FailedPrecondition, "%s has not started", ask.Identity)
	case t == nil: // it was swept
	case r.link == sagas.LinkTimer:
		if t.FireTimer(t.delivery.MessageID) {
			t.step, event.Kind = r.main, sagas.EventTimer
		}
	case r.link == sagas.LinkTakeover:
		event, err = r.chooseTakeover(ctx, t)
	default:
		event, err = r.chooseStep(ctx, t)
	}
	return t, event, err
}

func (r *receiver) starts() bool { return r.main != nil && r.main.kind == startStep }

func (r *receiver) chooseStep(ctx context.Context, t *turn) (event sagas.Event, err error) {
	if t.Record.Backlog && t.delivery.Sequence != 0 && t.delivery.Group != t.Change.Key.Group() {
		err = t.host.AskStore(ctx, func(ctx context.Context) (err error) {
			t.Record.Backlog, err = t.host.Sagas().HasBacklog(ctx, t.Change.Key, t.Change.Queue)
			return err
		})
		if err != nil || t.Record.Backlog {
			t.Requeue(t.delivery.Sequence) // it must not overtake those that came before it
			return event, err
		}
	}
	switch status := t.Change.Status; {
	case status == sagas.Unstarted && r.starts():
		t.step, event.Kind = r.main, sagas.EventStarted
	case status == sagas.Unstarted:
		event.Kind = sagas.EventParked
		t.Park(t.delivery.Sequence, t.saga.parkFor)
	case status.Ended() && r.late != nil:
		t.step, event.Kind = r.late, sagas.EventLate
	case status.Ended():
		event.Kind, event.Detail = sagas.EventIgnored, "the instance has ended"
	case r.starts():
		event.Kind, event.Detail = sagas.EventIgnored, "the instance has started already"
	case r.main == nil:
		event.Kind, event.Detail = sagas.EventIgnored, "it has only a Late step"
	default:
		t.step, event.Kind = r.main, sagas.EventHandled
	}
	return event, nil
}

// chooseTakeover runs no step if an operator has dealt with the letter meanwhile.
func (r *receiver) chooseTakeover(ctx context.Context, t *turn) (event sagas.Event, err error) {
	envelope, _ := message.EnvelopeFrom(ctx)
	letter, open := sagas.LetterOf(envelope), false
	err = t.host.AskStore(ctx, func(ctx context.Context) (err error) {
		open, err = t.host.Sagas().HasTrouble(ctx, letter)
		return err
	})
	if open {
		t.step, event.Kind = r.main, sagas.EventTakeover
	}
	return event, err
}

// grant applies what the step asked for.
func (t *turn) grant(ctx context.Context) error {
	asked, running := &t.requests, t.Change.Status == sagas.Running
	if asked.Finished && asked.Aborted {
		return handlers.Permanent(fmt.Errorf("%s: a step called both Finish and Abort", t.Identity))
	}
	for i, command := range asked.Undos {
		entries, err := t.host.Address(ctx, command, asked.undoOptions[i])
		if err != nil {
			return fmt.Errorf("%s: its undo %T: %w", t.Identity, command, err)
		}
		if t.Change.Status != sagas.Finished {
			t.AddUndo(entries)
		}
	}
	switch {
	case !running:
	case asked.Finished:
		t.Finish()
	case asked.Aborted:
		t.Abort(asked.Reason)
	default:
		return t.setTimers(ctx)
	}
	return nil
}

func (t *turn) setTimers(ctx context.Context) error {
	for _, msg := range t.requests.Canceled {
		name, err := message.Name(msg)
		if err != nil {
			return fmt.Errorf("%s: cancel a timer: %w", t.Identity, err)
		}
		t.CancelTimer(name)
	}
	for _, timer := range t.requests.Timers {
		envelope, err := t.host.Envelop(ctx, timer.Message)
		if err == nil && !t.host.Handles(sagas.TimerOperation(t.Saga, envelope.Name)) {
			err = errors.New("no step takes it: add a saga.Timer")
		}
		if err == nil {
			err = t.SetTimer(envelope, timer.After)
		}
		if err != nil {
			return fmt.Errorf("%s: its timer %T: %w", t.Identity, timer.Message, err)
		}
	}
	return nil
}
