package rig

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/gulobus/gulo/bench/internal/report"
)

// Time measures work, which returns the latency of each call that it made. It
// fails if the system ends up with more connections than its budget.
func (r *Round) Time(ctx context.Context, work func() (*Histogram, error)) (report.Sample, error) {
	runtime.GC()
	before, err := r.usage(ctx)
	if err != nil {
		return report.Sample{}, err
	}
	start := time.Now()
	latencies, err := work()
	elapsed := time.Since(start)
	if err != nil {
		return report.Sample{}, err
	}
	after, err := r.usage(ctx)
	if err != nil {
		return report.Sample{}, err
	}
	if after.connections > r.Connections {
		return report.Sample{}, fmt.Errorf("it holds %d connections, and its budget is %d", after.connections, r.Connections)
	}

	calls := float64(latencies.Count())
	sample := report.Sample{
		PerSecond: calls / elapsed.Seconds(),
		P50:       latencies.Quantile(0.50).Seconds() * 1000,
		P99:       latencies.Quantile(0.99).Seconds() * 1000,
		Figures: map[string]float64{
			report.Allocations: float64(after.allocations-before.allocations) / calls,
			report.ClientCPU:   float64((after.cpu - before.cpu).Microseconds()) / calls,
		},
	}
	if r.DB != nil {
		sample.Figures[report.WALBytes] = float64(after.wal-before.wal) / calls
		sample.Figures[report.Connections] = float64(after.connections)
	}
	return sample, nil
}

type usage struct {
	allocations      uint64
	cpu              time.Duration
	wal, connections int
}

func (r *Round) usage(ctx context.Context) (usage, error) {
	var (
		memory  runtime.MemStats
		process syscall.Rusage
	)
	runtime.ReadMemStats(&memory)
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &process)
	used := usage{allocations: memory.Mallocs, cpu: time.Duration(process.Utime.Nano() + process.Stime.Nano())}
	if r.DB == nil {
		return used, err
	}
	var walErr, connectionsErr error
	used.wal, walErr = r.DB.walPosition(ctx)
	used.connections, connectionsErr = r.DB.connections(ctx)
	return used, errors.Join(err, walErr, connectionsErr)
}

// Every calls observe at once and then at each interval, until the returned
// function is called. That calls it a last time, and returns its first error.
func Every(interval time.Duration, observe func() error) (stop func() error) {
	stopping, result := make(chan struct{}), make(chan error, 1)
	go func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		err := observe()
		for last := false; err == nil && !last; err = observe() {
			select {
			case <-stopping:
				last = true
			case <-ticker.C:
			}
		}
		result <- err
	}()
	return func() error {
		close(stopping)
		return <-result
	}
}

// patience is how long Await bears with a count that does not move.
const patience = time.Minute

// Await polls until nothing is left. It fails if what is left stops falling.
func Await(ctx context.Context, what string, interval time.Duration, left func(context.Context) (int, error)) error {
	least, moved := -1, time.Now()
	for {
		n, err := left(ctx)
		switch {
		case err != nil || n <= 0:
			return err
		case least < 0 || n < least:
			least, moved = n, time.Now()
		case time.Since(moved) > patience:
			return fmt.Errorf("%d %s after %s without progress", n, what, patience)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
}
