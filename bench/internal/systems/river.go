package systems

import (
	"context"
	"log/slog"
	"time"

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
}

type riverJob struct {
	Text string `json:"text"`
}

func (riverJob) Kind() string { return "echo" }

// Open starts a client that both inserts and works jobs.
func (s River) Open(ctx context.Context, r *rig.Round) (queue measure.Queue, err error) {
	pool, err := openPool(ctx, r, 1) // its listener takes a connection out of the pool's count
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
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverJob]) error {
		r.Handle(job.Args.Text)
		return nil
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
	if s.Analyze {
		queue.Tune = func(ctx context.Context) error { return r.DB.Exec(ctx, `ANALYZE river_job`) }
	}
	return queue, nil
}
