package work

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/batch"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// Steps for one instance line up in this process, and the first in line asks the
// store until the turn is free. Only a step inside another's transaction holds a connection meanwhile.

const (
	// queuedTurnWait is how long a queued message waits before it gives its worker to other instances.
	queuedTurnWait = 250 * time.Millisecond

	// connectionPatience is how long a step keeps its turn while it waits for a connection that a waiter for a turn may hold.
	connectionPatience = 100 * time.Millisecond

	firstTurnPause, longestTurnPause = 2 * time.Millisecond, 20 * time.Millisecond
)

// turns serves a store on which steps of different instances run at the same time.
type turns struct {
	asks *batch.Batcher[sagas.Ask, sagas.Turn]
	// waitingInTransactions counts the steps that hold a connection while their turn is busy.
	waitingInTransactions atomic.Int32

	mu    sync.Mutex
	lines map[sagas.Key]*line
}

type line struct {
	first   chan struct{}
	members int
}

func (runner *Runner) newTurns(taker sagas.TurnTaker) *turns {
	return &turns{lines: map[sagas.Key]*line{}, asks: batch.New(batch.Config[sagas.Ask, sagas.Turn]{
		Lanes: 1, Timeout: runner.Durability.StoreTimeout,
		Write: func(ctx context.Context, asks []sagas.Ask) ([]sagas.Turn, error) {
			start := runner.Observer.Now()
			taken, err := taker.TakeTurns(ctx, asks)
			runner.Observer.Store(ctx, "turn", len(asks), start, err)
			return taken, err
		},
	})}
}

// lineUp reports whether the caller got to the front before ctx ended. If so, leave must follow.
func (t *turns) lineUp(ctx context.Context, key sagas.Key) (leave func(), first bool) {
	t.mu.Lock()
	l := t.lines[key]
	if l == nil {
		l = &line{first: make(chan struct{}, 1)}
		t.lines[key] = l
	}
	l.members++
	t.mu.Unlock()
	quit := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.members--
		if l.members == 0 {
			delete(t.lines, key)
		}
	}
	select {
	case l.first <- struct{}{}:
		return func() {
			<-l.first
			quit()
		}, true
	case <-ctx.Done():
		quit()
		return nil, false
	}
}

func (r *run) TakeTurn(ctx context.Context, ask sagas.Ask) (sagas.Turn, error) {
	for outer := r.parent; outer != nil; outer = outer.parent {
		if held := outer.heldTurn(); held != nil && held.key == ask.Key {
			return sagas.Turn{}, message.Errorf(message.FailedPrecondition, "%s: a step cannot invoke another of its own instance: send the message instead", ask.Identity)
		}
	}
	patience, try, held := r.runner.Durability.TransactionWait, r.askInNewTransaction, &turn{key: ask.Key, inTransaction: true}
	switch {
	case r.parent != nil:
		try = r.askInSavepoint
	case r.call.Delivery != nil && r.runner.turns != nil:
		ask.Receipt = r.call.Delivery.Receipts[0]
		patience, try, held.inTransaction = min(queuedTurnWait, r.timeLimit()/2), r.askUnderLease, false
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if r.parent == nil && r.runner.turns != nil {
		leave, first := r.runner.turns.lineUp(waiting, ask.Key)
		if !first {
			return sagas.Turn{}, r.gaveUpWaiting(ctx, ask)
		}
		r.AfterTransaction(leave)
	}

	for tries := 1; ; tries++ {
		answer, err := try(ctx, ask)
		switch {
		case err != nil || answer.Outcome == sagas.Missing:
			return answer, err
		case answer.Outcome == sagas.Taken:
			return answer, r.record(func(e *effects) { e.turn = held })
		}
		if tries == 1 && r.parent != nil && r.runner.turns != nil {
			r.runner.turns.waitingInTransactions.Add(1)
			defer r.runner.turns.waitingInTransactions.Add(-1)
		}
		patient := pause.For(waiting, retry.Backoff(firstTurnPause, longestTurnPause, tries))
		if !patient {
			return sagas.Turn{}, r.gaveUpWaiting(ctx, ask)
		}
	}
}

// yieldToWaiters ends a step's wait for a connection if others hold theirs while they wait for a turn, which may be its
// own. That costs its message no attempt, whereas they would have to fail their callers.
func (t *turns) yieldToWaiters(waiting context.Context, giveUp context.CancelFunc) {
	for pause.For(waiting, connectionPatience) {
		if t.waitingInTransactions.Load() > 0 {
			giveUp()
		}
	}
}

func (r *run) gaveUpWaiting(ctx context.Context, ask sagas.Ask) error {
	busy := fmt.Errorf("another step of its instance of saga %s is running", ask.Saga)
	if r.parent != nil {
		busy = fmt.Errorf("%s stayed busy: its step is slow, or waits in turn for %s, which invoked this one", ask.Identity, r.parent.handler.Operation)
	}
	switch {
	case r.call.Delivery != nil:
		return &retry.LaterError{At: time.Now().Add(retry.Backoff(queuedTurnWait, queuedTurnWait, 1)), Err: busy}
	case ctx.Err() != nil:
		return ctx.Err()
	}
	// No outage: steps that invoke each other's instances must spend their attempts.
	return refusal.Unavailable(busy)
}

func (r *run) askUnderLease(ctx context.Context, ask sagas.Ask) (sagas.Turn, error) {
	answer, err := r.runner.turns.asks.Do(ctx, ask)
	if err != nil {
		return answer, r.runner.unavailable(r, err) // even if its time ran out: waiting for the store costs no attempt
	}
	return answer, nil
}

// askInNewTransaction makes that the run's own if it gets the turn.
func (r *run) askInNewTransaction(ctx context.Context, ask sagas.Ask) (answer sagas.Turn, err error) {
	waiting, cancel := context.WithTimeout(ctx, r.runner.Durability.TransactionWait)
	defer cancel()
	whole, err := r.openTransaction(ctx, waiting)
	if err != nil {
		return answer, err
	}
	tx := whole.transaction.tx
	answer, err = r.askIn(ctx, tx, ask)
	if err != nil || answer.Outcome != sagas.Taken {
		_ = r.runner.withStoreTimeout(context.WithoutCancel(ctx), tx.Rollback)
		return answer, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.part = whole
	return answer, nil
}

func (r *run) askInSavepoint(ctx context.Context, ask sagas.Ask) (answer sagas.Turn, err error) {
	own, err := r.begin(ctx)
	if err != nil {
		return answer, err
	}
	err = own.transaction.use(func(tx durability.Tx) error {
		err := tx.Savepoint(ctx)
		if err != nil {
			return err
		}
		answer, err = r.askIn(ctx, tx, ask)
		return errors.Join(err, tx.EndSavepoint(context.WithoutCancel(ctx), err == nil && answer.Outcome == sagas.Taken))
	})
	if err == nil && answer.Outcome == sagas.Outdated { // only a new transaction can see the instance
		err = r.runner.unavailable(r, fmt.Errorf("another step of %s has run since the transaction of %s began", ask.Identity, r.root().handler.Operation))
	}
	return answer, err
}

func (r *run) askIn(ctx context.Context, tx durability.Tx, ask sagas.Ask) (answer sagas.Turn, err error) {
	keeper, err := sagas.TxOf(tx)
	if err != nil {
		return answer, err
	}
	err = r.runner.withStoreTimeout(context.WithoutCancel(ctx), func(ctx context.Context) (err error) {
		answer, err = keeper.TakeSagaTurn(ctx, ask)
		return err
	})
	if errors.Is(err, durability.ErrUnavailable) {
		err = r.runner.unavailable(r, err)
	}
	return answer, err
}
