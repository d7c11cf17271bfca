package saga

import (
	"context"
	"reflect"

	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// Start declares a step that begins an instance when an M is published. id says which
// instance: it must be 1 to 255 bytes of printable text, or the message becomes a dead
// letter. A second start for an id runs no step, and shows in the instance's history.
//
// A saga has at least one. Its options, and those of every other step, are a handler's, and [AsCommand].
func Start[M message.Message, S any](id func(M) string, run func(context.Context, *Instance[S], M) error, options ...handlers.Option) Option {
	return newStep(startStep, id, run, options)
}

// On declares a step of a running instance. A message that comes before the
// instance's [Start] is parked until then, and one that comes after its end goes to
// [Late]. A message type has at most one Start or On.
func On[M message.Message, S any](id func(M) string, run func(context.Context, *Instance[S], M) error, options ...handlers.Option) Option {
	return newStep(onStep, id, run, options)
}

// Late declares the step for a message whose instance has ended, such as a payment
// that must be refunded. Without one, such a message only shows in the history. Where
// M also has a [Start] or an [On], the two share one handler, and so their options and ids.
func Late[M message.Message, S any](id func(M) string, run func(context.Context, *Instance[S], M) error, options ...handlers.Option) Option {
	return newStep(lateStep, id, run, options)
}

// Timer declares the step for a message that [Instance.After] has set. It never runs on an instance that has ended.
func Timer[M message.Message, S any](run func(context.Context, *Instance[S], M) error, options ...handlers.Option) Option {
	return newStep(timerStep, nil, run, options)
}

// OnDead declares the step that takes over when an M becomes a dead letter: a command or
// an undo that the instance sent, or a message for one of its steps. The letter is removed
// when the step commits. Without one, the instance is stuck until an operator acts.
//
// It also runs on an instance that has ended, but not on one that has never started.
func OnDead[M message.Message, S any](run func(context.Context, *Instance[S], M) error, options ...handlers.Option) Option {
	return newStep(takeoverStep, nil, run, options)
}

// AsCommand makes a [Start], [On] or [Late] step the one handler of its message, which is then
// sent or invoked, and not published. An invoked message is never parked: before its
// instance's start, it fails with FailedPrecondition. On any other handler it does nothing.
func AsCommand() handlers.Option { return asCommand{handlers.Use()} }

type asCommand struct{ handlers.Option }

// stepKind is the name of the function that declared a step.
type stepKind string

const (
	startStep    stepKind = "Start"
	onStep       stepKind = "On"
	lateStep     stepKind = "Late"
	timerStep    stepKind = "Timer"
	takeoverStep stepKind = "OnDead"
)

func (k stepKind) link() sagas.Link {
	switch k {
	case timerStep:
		return sagas.LinkTimer
	case takeoverStep:
		return sagas.LinkTakeover
	case startStep, onStep, lateStep:
	}
	return sagas.LinkStep
}

// step is one declared step, with its types erased.
type step struct {
	kind           stepKind
	message, state reflect.Type
	options        []handlers.Option
	// lacksFunction says that it was given a nil one.
	lacksFunction bool

	id func(message.Message) string
	// run returns the state to store, and what else the step asked for.
	run func(ctx context.Context, draft *sagas.Draft, state []byte, msg message.Message) ([]byte, Requests, error)
	// newHandler returns a subscriber, or a command's handler if that name is empty.
	newHandler func(subscriber string, handle func(context.Context, message.Message) error, options []handlers.Option) handlers.Handler
}

func (s step) apply(d *definition) { d.steps = append(d.steps, s) }

func newStep[M message.Message, S any](kind stepKind, id func(M) string, run func(context.Context, *Instance[S], M) error, options []handlers.Option) step {
	return step{
		kind: kind, message: reflect.TypeFor[M](), state: reflect.TypeFor[S](), options: options,
		lacksFunction: run == nil || (id == nil && kind.link() == sagas.LinkStep),
		id:            func(msg message.Message) string { return id(msg.(M)) },
		run: func(ctx context.Context, draft *sagas.Draft, stored []byte, msg message.Message) ([]byte, Requests, error) {
			instance := &Instance[S]{ID: draft.ID, status: Status(draft.Change.Status)}
			state, err := changeState(draft.Identity, stored, &instance.State, func() error { return run(ctx, instance, msg.(M)) })
			return state, instance.requests, err
		},
		newHandler: func(subscriber string, handle func(context.Context, message.Message) error, options []handlers.Option) handlers.Handler {
			typed := func(ctx context.Context, msg M) error { return handle(ctx, msg) }
			if subscriber == "" {
				return handlers.Command(typed, options...)
			}
			return handlers.Event(subscriber, typed, options...)
		},
	}
}
