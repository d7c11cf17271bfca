package admin

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// turnPatience is how long a change waits for a step of its instance to end.
const turnPatience = time.Minute

// AbortSaga does what a step's Abort does: it ends a running instance, and its undos follow
// on the program's own instances. It waits for a step that is running. Aborting twice is
// no error. It fails with the code FailedPrecondition if the instance has finished or has not started.
func (a *Admin) AbortSaga(ctx context.Context, ref SagaRef, reason string) error {
	return a.changeSaga(ctx, "abort", ref, func(_ sagas.Store, draft *sagas.Draft) error {
		switch status := draft.Change.Status; status {
		case sagas.Running:
			draft.Abort(reason)
		case sagas.Unstarted, sagas.Finished:
			return message.Errorf(message.FailedPrecondition, "%s cannot be aborted, since it is %s", draft.Identity, status)
		case sagas.Undoing, sagas.Aborted:
		}
		return nil
	})
}

// SkipSagaLetters lets a stuck instance go on as if those of its troubles had been handled,
// and deletes their dead letters. Use it once you have done their work by hand, or know
// that none is needed. It skips all or none, and fails with [ErrNotFound] if one is not among the
// instance's [SagaDetail.Troubles]. To run a letter again instead, use [Admin.ReplayDead].
func (a *Admin) SkipSagaLetters(ctx context.Context, ref SagaRef, letters ...int64) error {
	letters = slices.Compact(slices.Sorted(slices.Values(letters)))
	return a.changeSaga(ctx, "skip", ref, func(store sagas.Store, draft *sagas.Draft) error {
		pending, err := store.Pending(ctx, draft.Change.Key, listedMessages)
		if err != nil {
			return err
		}
		for _, letter := range letters {
			i := slices.IndexFunc(pending.Troubles, func(trouble sagas.Item) bool { return trouble.Letter == letter })
			if i < 0 {
				return fmt.Errorf("dead letter %d was %w among the troubles of %s", letter, ErrNotFound, draft.Identity)
			}
			draft.Note(sagas.Event{Kind: sagas.EventSkipped, Message: pending.Troubles[i].Name, MessageID: pending.Troubles[i].MessageID})
		}
		draft.Resolve(letters...)
		return nil
	})
}

var errTurnBusy = errors.New("one of its steps is running")

// changeSaga commits what change does to an instance, in a turn of its own.
func (a *Admin) changeSaga(ctx context.Context, action string, ref SagaRef, change func(sagas.Store, *sagas.Draft) error) error {
	store, err := a.sagaStore(ctx)
	if err != nil {
		return err
	}
	subject := sagas.Identity(ref).String()
	if ref.Tenant != "" {
		subject += fmt.Sprintf(", tenant %q", ref.Tenant)
	}
	return a.auditedOne(ctx, action, subject, func() error {
		return a.awaitTurn(ctx, ref, func(draft *sagas.Draft) error { return change(store, draft) })
	})
}

func (a *Admin) awaitTurn(ctx context.Context, ref SagaRef, change func(*sagas.Draft) error) error {
	waiting, cancel := context.WithTimeout(ctx, turnPatience)
	defer cancel()
	for {
		err := a.tryChangeSaga(waiting, ref, change)
		if !errors.Is(err, errTurnBusy) && !errors.Is(err, durability.ErrFenced) {
			return err
		}
		patient := pause.For(waiting, 20*time.Millisecond)
		if !patient {
			return fmt.Errorf("%s was not changed: %w", sagas.Identity(ref), errors.Join(err, ctx.Err()))
		}
	}
}

func (a *Admin) tryChangeSaga(ctx context.Context, ref SagaRef, change func(*sagas.Draft) error) error {
	tx, err := a.store.Begin(ctx, sql.LevelReadCommitted)
	if err != nil {
		return err
	}
	entries, err := changeInTurn(ctx, tx, ref, change)
	if err != nil {
		ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = tx.Rollback(ending) // the cause says more
		return err
	}
	return tx.Commit(ctx, durability.Seal{Entries: entries})
}

func changeInTurn(ctx context.Context, tx durability.Tx, ref SagaRef, change func(*sagas.Draft) error) ([]durability.Entry, error) {
	keeper, err := sagas.TxOf(tx)
	if err != nil {
		return nil, err
	}
	key := sagas.Identity(ref).Key()
	turn, err := keeper.TakeSagaTurn(ctx, sagas.Ask{Key: key})
	switch {
	case err != nil:
		return nil, err
	case turn.Outcome == sagas.Missing:
		return nil, sagaNotFound(ref)
	case turn.Outcome != sagas.Taken:
		return nil, errTurnBusy
	}
	draft, err := sagas.NewDraft(key, turn)
	if err == nil {
		err = change(draft)
	}
	if err != nil {
		return nil, err
	}
	return draft.Entries, keeper.SaveSaga(ctx, draft.Done())
}
