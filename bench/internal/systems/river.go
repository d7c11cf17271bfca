package systems

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// River is one way to set River up. Zero durations are its defaults.
type River struct {
	Workers        int
	Cooldown, Poll time.Duration
	// Analyze gives the planner statistics of the warm-up's jobs.
	Analyze bool
	// Orders makes each job insert an order, and complete itself in the same transaction.
	Orders bool
}

type riverJob struct {
	Text string `json:"text"`
}

func (riverJob) Kind() string { return "echo" }

// Open starts a client that both inserts and works jobs.
func (s River) Open(ctx context.Context, r *rig.Round) (queue measure.Queue, err error) {
	pool, err := openPool(ctx, r, 1, createOrders) // its listener takes a connection out of the pool's count
	if err != nil {
		return queue, err
	}
	driver := riverpgxv5.New(pool)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: slog.Default()})
	if err != nil {
		return queue, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return queue, err
	}

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverJob]) error {
		r.Handle(job.Args.Text)
		if !s.Orders {
			return nil
		}
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insertOrder, job.Args.Text)
			if err == nil {
				_, err = river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			}
			return err
		})
	}))
	client, err := river.NewClient(driver, &river.Config{
		FetchCooldown:     s.Cooldown,
		FetchPollInterval: s.Poll,
		Logger:            slog.Default(),
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: s.Workers}},
		Workers:           workers,
	})
	if err != nil {
		return queue, err
	}
	if err := client.Start(ctx); err != nil {
		return queue, err
	}
	r.Defer(client.Stop)

	queue.Send = func(ctx context.Context, text string) error {
		_, err := client.Insert(ctx, riverJob{Text: text}, nil)
		return err
	}
	queue.Unsettled = r.DB.Counter(`SELECT count(*) FROM river_job WHERE state <> 'completed'`)
	if s.Orders {
		queue.Rows = orders(r)
	}
	if s.Analyze {
		queue.Tune = func(ctx context.Context) error { return r.DB.Exec(ctx, `ANALYZE river_job`) }
	}
	return queue, nil
}
