package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/gulobus/gulo/bench/internal/report"
	"github.com/gulobus/gulo/bench/internal/rig"
)

// A runner measures one cell.
type runner struct {
	cell
	options  options
	cluster  *rig.Cluster
	progress io.Writer
	cleanups rig.Cleanups
}

// run gives the systems their rounds in alternation, so that a slow spell of
// the machine falls on all of them, and starts each round with another.
func (r *runner) run(ctx context.Context) (results []report.Result, err error) {
	defer func() { err = errors.Join(err, r.cleanups.Close()) }()
	systems := r.systems
	if !r.options.allVariants && !r.options.short {
		if systems, err = r.bestVariants(ctx); err != nil {
			return nil, err
		}
	}
	samples := make([][]report.Sample, len(systems))
	for round := range r.rounds {
		for turn := range systems {
			i := (round + turn) % len(systems)
			sample, err := r.round(ctx, fmt.Sprint("round ", round+1), systems[i], r.load)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	for i, s := range systems {
		result := report.Result{Scenario: r.scenario, Callers: r.load.Callers, RoundTrip: r.roundTrip.Seconds() * 1000, System: s.name, Variant: s.variant}
		results = append(results, result.WithMedians(samples[i]))
	}
	return results, nil
}

// bestVariants keeps the variant of each system that is fastest in a short trial.
func (r *runner) bestVariants(ctx context.Context) (kept []system, err error) {
	trial := rig.Load{Callers: r.load.Callers, Duration: r.load.Duration / 3}
	best := map[string]float64{}
	for _, s := range r.systems {
		i := slices.IndexFunc(kept, func(k system) bool { return k.name == s.name })
		if i < 0 {
			i, kept = len(kept), append(kept, s)
		}
		if !slices.ContainsFunc(r.systems, func(other system) bool { return other.name == s.name && other.variant != s.variant }) {
			continue
		}
		sample, err := r.round(ctx, "trial", s, trial)
		if err != nil {
			return nil, err
		}
		if sample.PerSecond > best[s.name] {
			best[s.name], kept[i] = sample.PerSecond, s
		}
	}
	return kept, nil
}

func (r *runner) round(ctx context.Context, stage string, s system, load rig.Load) (sample report.Sample, err error) {
	start := time.Now()
	round := &rig.Round{Load: load, Connections: r.options.connections, RoundTrip: r.roundTrip, Cluster: r.cluster, Cell: &r.cleanups}
	pprof.Do(ctx, pprof.Labels("scenario", r.scenario, "system", s.name), func(ctx context.Context) {
		sample, err = s.measure(ctx, round)
	})
	if err = errors.Join(err, round.Close()); err != nil {
		return sample, fmt.Errorf("%s, %d callers, %s: %w", r.scenario, load.Callers, s.label(), err)
	}
	fmt.Fprintf(r.progress, "%-8s %3d callers  %-7s  %-26s %9.0f/s  p50 %7.2f ms  p99 %7.2f ms  (%.1f s)\n",
		r.scenario, load.Callers, stage, s.label(), sample.PerSecond, sample.P50, sample.P99, time.Since(start).Seconds())
	return sample, nil
}
