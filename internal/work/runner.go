// Package work is one run of a handler: its transaction, its effects, the runs
// nested in it, and its commit. [Runner.Run] is the one way to a handler,
// whatever the transport or the queue.
package work

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/deferral"
	"github.com/gulobus/gulo/internal/errmark"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/sagas"
)

// Config is what all runs on one bus share.
type Config struct {
	// Store is nil if the bus has none.
	Store durability.Store
	// ClaimsInStore says that claims are kept in Store, so that a commit can seal them.
	ClaimsInStore bool
	// Durability has its defaults filled in.
	Durability durability.Options
	Observer   *observe.Observer
	Queues     Queues
	SagaHost   sagas.Host
	// Patience ends when a stopping bus will wait no longer for the work in hand.
	Patience context.Context
}

// Queues is where a run's sends and cancels go.
type Queues interface {
	// Enqueue stores entries outside any transaction.
	Enqueue(ctx context.Context, entries []durability.Entry) error
	// Announce follows the storing of sends. It queues those that stay in memory, and wakes the workers.
	Announce(sends []Send)
	// Withhold sets aside the messages that wait in memory with a ticket, and
	// returns how many. Unless there are none, resolve must be called: it drops them or puts them back.
	Withhold(ticket string) (count int, resolve func(drop bool))
	// Canceled follows the withdrawal of messages with these tickets.
	Canceled(tickets []string)
	// WakeAfter makes a queue's worker look in the store after a delay.
	WakeAfter(queue string, delay time.Duration)
}

// Runner runs the handlers of one bus.
type Runner struct {
	Config
	// These are nil unless the store has the ability.
	sealer  durability.SealCommitter
	outages durability.OutageDetector
	grouper deferral.Grouper
	groups  *batch.Batcher[*deferral.Commit, deferral.Outcome]
	turns   *turns
}

// NewRunner returns a Runner.
func NewRunner(config Config) *Runner {
	runner := &Runner{Config: config}
	runner.sealer, _ = ability.FindReplacement[durability.SealCommitter](config.Store)
	runner.outages, _ = ability.Find[durability.OutageDetector](config.Store)
	runner.grouper, _ = ability.FindReplacement[deferral.Grouper](config.Store)
	if runner.grouper != nil {
		runner.groups = runner.newGroups()
	}
	if taker, ok := sagas.StoreOf(config.Store).(sagas.TurnTaker); ok {
		runner.turns = runner.newTurns(taker)
	}
	return runner
}

// ErrAbandoned is the failure of a handler that never returned.
var ErrAbandoned = errors.New("the handler panicked or ended its goroutine")

// Panicked logs what was recovered from a user's code, and returns the error for its caller.
func Panicked(ctx context.Context, observer *observe.Observer, operation string, value any) error {
	observer.Log.ErrorContext(ctx, "a handler panicked", "operation", operation, "panic", value, "stack", string(debug.Stack()))
	return refusal.Panicked(value)
}

// examine calls the methods of a user's error where a panic is still recovered, since those of a nil pointer may panic.
func examine(err error) error {
	if err != nil {
		_, _ = errmark.Of(err), err.Error()
	}
	return err
}

// StoreFailure words a failed call to the store, unless it was the caller who gave up.
func (runner *Runner) StoreFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return runner.unavailable(ctx, err)
}

// unavailable words a failure of this bus's own store.
func (runner *Runner) unavailable(ctx context.Context, err error) error {
	runner.noteOutage(ctx)
	return refusal.Unavailable(err)
}

// noteOutage tells the delivery that ctx serves, if any, that it has met an outage.
// Its error cannot say so, since another service's outage looks the same.
func (runner *Runner) noteOutage(ctx context.Context) {
	for r := innermostRun(ctx); r != nil; r = innermostRun(r.Context) {
		if r.runner == runner && r.call.Delivery != nil {
			r.call.Delivery.metOutage.Store(true)
		}
	}
}

// AskStore calls the store within its time limit, and words a failure as [Runner.StoreFailure] does.
func (runner *Runner) AskStore(ctx context.Context, call func(context.Context) error) error {
	err := runner.withStoreTimeout(ctx, call)
	if err != nil {
		return runner.StoreFailure(ctx, err)
	}
	return nil
}

func (runner *Runner) withStoreTimeout(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, runner.Durability.StoreTimeout)
	defer cancel()
	return call(ctx)
}
