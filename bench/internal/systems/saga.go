package systems

import (
	"context"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/saga"
)

// An instance's id is its text. Each step stores that, and publishes the next step's event.
type (
	opened   echo
	advanced echo
	closed   echo

	progress struct {
		Text  string
		Steps int
	}
)

func (opened) MessageName() string   { return "bench.opened" }
func (advanced) MessageName() string { return "bench.advanced" }
func (closed) MessageName() string   { return "bench.closed" }

const finishedTexts = `SELECT state ->> 'Text' FROM (SELECT convert_from(state, 'UTF8')::json AS state FROM gulo.sagas WHERE status = 'finished') AS finished
	WHERE state ->> 'Steps' = '3'`

// GuloSaga is a saga of three steps on PostgreSQL.
func GuloSaga(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	b, err := onPostgres(ctx, r, bus.Options{})
	if err != nil {
		return measure.Queue{}, err
	}
	type instance = saga.Instance[progress]
	steps := saga.New[progress]("steps",
		saga.Start(func(e opened) string { return e.Text }, func(ctx context.Context, s *instance, e opened) error {
			s.State = progress{e.Text, 1}
			return b.Publish(ctx, advanced(e))
		}),
		saga.On(func(e advanced) string { return e.Text }, func(ctx context.Context, s *instance, e advanced) error {
			s.State.Steps++
			return b.Publish(ctx, closed(e))
		}),
		saga.On(func(e closed) string { return e.Text }, func(_ context.Context, s *instance, _ closed) error {
			s.State = progress{r.Handle(s.State.Text), s.State.Steps + 1}
			s.Finish()
			return nil
		}),
	)
	return measure.Queue{
		Send:      func(ctx context.Context, text string) error { return b.Publish(ctx, opened{text}) },
		Unsettled: r.DB.Counter(`SELECT count(*) FROM gulo.envelopes WHERE queue = 'default' AND NOT blocked AND visible_at < now() + interval '1 hour'`),
		Rows:      func(ctx context.Context) ([]string, error) { return r.DB.Strings(ctx, finishedTexts) },
	}, start(ctx, r, b, steps.Handlers()...)
}

// DBOSSaga is a workflow of three steps, each of which stores the text as its output.
type DBOSSaga struct {
	// Await makes each caller wait for its workflow's end, and not only for its start.
	Await bool
}

// Open launches DBOS.
func (d DBOSSaga) Open(ctx context.Context, r *rig.Round) (measure.Queue, error) {
	app, _, err := newDBOS(ctx, r)
	if err != nil {
		return measure.Queue{}, err
	}
	workflow := func(ctx dbos.Context, text string) (_ string, err error) {
		for _, name := range [...]string{"open", "advance", "close"} {
			if err == nil {
				text, err = dbos.RunAsStep(ctx, func(context.Context) (string, error) { return text, nil }, dbos.WithStepName(name))
			}
		}
		return r.Handle(text), err
	}
	dbos.RegisterWorkflow(app, workflow)
	send := func(_ context.Context, text string) error {
		handle, err := dbos.RunWorkflow(app, workflow, text, dbos.WithWorkflowID(text))
		if err == nil && d.Await {
			_, err = handle.GetResult()
		}
		return err
	}
	return measure.Queue{
		Send:      send,
		Unsettled: r.DB.Counter(`SELECT count(*) FROM dbos.workflow_status WHERE status <> 'SUCCESS'`),
		// As with Gulo, the clock runs until the last end is committed.
		Rows: func(ctx context.Context) ([]string, error) {
			return r.DB.Strings(ctx, `SELECT workflow_uuid FROM dbos.workflow_status WHERE status = 'SUCCESS'`)
		},
	}, dbos.Launch(app)
}
