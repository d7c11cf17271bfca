package systems

import (
	"context"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// DBOS runs a workflow without steps, whose id is the key.
func DBOS(ctx context.Context, r *rig.Round) (measure.Service, error) {
	app, _, err := newDBOS(ctx, r)
	if err != nil {
		return measure.Service{}, err
	}
	call, err := launchDBOS(app, func(_ dbos.Context, text string) (string, error) { return r.Handle(text), nil })
	return measure.Service{Call: call, Stored: r.DB.Counter(`SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'`)}, err
}

// DBOSSealed runs a workflow with one transaction. That uses the system
// database's own pool, which lets DBOS checkpoint the step in the same commit.
func DBOSSealed(ctx context.Context, r *rig.Round) (measure.Service, error) {
	app, pool, err := newDBOS(ctx, r, createOrders)
	if err != nil {
		return measure.Service{}, err
	}
	source, err := dbos.NewDataSource(app, pool)
	if err != nil {
		return measure.Service{}, err
	}
	call, err := launchDBOS(app, func(ctx dbos.Context, text string) (string, error) {
		return dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (string, error) {
			_, err := tx.Exec(ctx, insertOrder, text)
			return r.Handle(text), err
		}, dbos.WithStepName("order"))
	})
	return ordering(r, call), err
}

func newDBOS(ctx context.Context, r *rig.Round, tables ...string) (dbos.Context, *pgxpool.Pool, error) {
	pool, err := openPool(ctx, r, 0, tables...) // its listener borrows from the pool
	if err != nil {
		return nil, nil, err
	}
	app, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", ApplicationVersion: "1", SystemDBPool: pool, Logger: slog.Default()})
	if err != nil {
		return nil, nil, err
	}
	r.DeferClose(func() error { return dbos.Shutdown(app, 30*time.Second) })
	return app, pool, nil
}

func launchDBOS(app dbos.Context, workflow dbos.Workflow[string, string]) (measure.Call, error) {
	dbos.RegisterWorkflow(app, workflow)
	return func(_ context.Context, key, text string) (string, error) {
		handle, err := dbos.RunWorkflow(app, workflow, text, dbos.WithWorkflowID(key))
		if err != nil {
			return "", err
		}
		return handle.GetResult()
	}, dbos.Launch(app)
}
