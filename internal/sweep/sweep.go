// Package sweep frees the space of rows that have outlived their retention.
package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/setting"
)

const (
	// batchSize keeps each delete short, so that it holds no lock for long.
	batchSize    = 1000
	batchTimeout = 30 * time.Second
)

// Batch deletes up to limit rows, and returns how many.
type Batch func(ctx context.Context, limit int) (int, error)

// All deletes batch after batch until the backlog is gone, and returns how many
// rows that was. progress, if set, is given the running total.
func All(ctx context.Context, batch Batch, progress func(deleted int)) (deleted int, err error) {
	for {
		limited, cancel := context.WithTimeout(ctx, batchTimeout)
		n, err := batch(limited, batchSize)
		cancel()
		if deleted += n; progress != nil {
			progress(deleted)
		}
		if err != nil || n < batchSize {
			return deleted, err
		}
	}
}

// Sweeper sweeps on a timer. Any number may run on one store.
type Sweeper struct {
	part     string
	batch    Batch
	interval time.Duration
	observer *observe.Observer

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a Sweeper of the named part of a store. A zero interval is the default.
func New(part string, batch Batch, interval time.Duration, observer *observe.Observer) *Sweeper {
	return &Sweeper{part: part, batch: batch, interval: cmp.Or(interval, setting.SweepInterval), observer: observer, stop: func() {}}
}

// Start sweeps in the background until Stop.
func (s *Sweeper) Start() {
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() {
		// The first pause is random, so that instances which start together do
		// not sweep together, and short-lived ones still sweep now and then.
		for pause := rand.N(s.interval); ; pause = s.interval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				s.sweep(ctx)
			}
		}
	})
}

func (s *Sweeper) sweep(ctx context.Context) {
	defer func() {
		if value := recover(); value != nil {
			s.observer.Log.Error("a sweep panicked, and will be tried again", "part", s.part, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
		}
	}()
	start := s.observer.Now()
	deleted, err := All(ctx, s.batch, nil)
	s.observer.Sweep(ctx, s.part, deleted, start)
	if err != nil && ctx.Err() == nil {
		s.observer.Log.Warn("a sweep failed, and will be tried again", "part", s.part, "error", err)
	}
}

// Stop interrupts a sweep under way, and waits for it.
func (s *Sweeper) Stop() {
	s.stop()
	s.running.Wait()
}
