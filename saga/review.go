package saga

import (
	"context"
	"errors"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/queue"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// review asks a saga to look at what an instance waits for. It is how undos are sent,
// parked messages expire and dead letters reach their OnDead steps. Its ticket names the instance.
type review struct{}

func (review) MessageName() string { return sagas.ReviewName }

func (d *definition) reviewHandler(problems []error) handlers.Handler {
	unreached := func(context.Context, review) error { return errors.ErrUnsupported }
	// A review is no work of the user's, so it passes the middleware by.
	around := func(handler.Func) handler.Func {
		return func(ctx context.Context, _ message.Message) (any, error) { return nil, d.review(ctx) }
	}
	// The bus's rules are meant for the user's handlers, and may allow a single attempt.
	h := handlers.Event(d.name, unreached, handlers.Retry(handlers.RetryRule{}))
	return d.complete(h, &handler.Step{Link: sagas.LinkReview, Around: around, Problems: problems, State: d.state})
}

func (d *definition) review(ctx context.Context) error {
	t, err := d.takeTurn(ctx, sagas.Ask{})
	if err != nil || t == nil {
		return err
	}
	var pending sagas.Pending
	err = t.host.AskStore(ctx, func(ctx context.Context) (err error) {
		pending, err = t.host.Sagas().Pending(ctx, t.Change.Key, sagas.ReviewedAtOnce)
		return err
	})
	if err != nil {
		return err
	}
	var letters []int64
	for _, trouble := range t.Review(pending) {
		if t.mayTakeOver(trouble) {
			letters = append(letters, trouble.Letter)
			continue
		}
		t.host.Observer().Log.Warn("a saga's instance is stuck: see gulo sagas show", "saga", t.Saga, "id", t.ID, "tenant", t.Tenant,
			"message", trouble.Name, "message_id", trouble.MessageID, "error", trouble.Error)
	}
	err = t.handOver(ctx, letters)
	if err != nil {
		return err
	}
	return t.end(ctx)
}

func (t *turn) mayTakeOver(trouble sagas.Item) bool {
	own := trouble.Link == sagas.LinkTakeover || trouble.Link == sagas.LinkReview
	return !own && !trouble.Discarded && trouble.Reason != queue.ReasonMalformed && t.Change.Status != sagas.Unstarted &&
		t.host.Handles(sagas.TakeoverOperation(t.Saga, trouble.Name))
}

func (t *turn) handOver(ctx context.Context, ids []int64) error {
	if len(ids) == 0 {
		return nil
	}
	return t.host.AskStore(ctx, func(ctx context.Context) error {
		letters, err := t.host.Store().DeadLetters(ctx, durability.DeadFilter{IDs: ids}, len(ids))
		for i := len(letters) - 1; i >= 0; i-- {
			t.HandOver(letters[i])
		}
		return err
	})
}
