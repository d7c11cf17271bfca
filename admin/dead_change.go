package admin

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
	"github.com/gulobus/gulo/internal/inspect"
)

// deadBatch keeps each step of a replay or discard short, so that it holds no lock for long.
const deadBatch = 500

// ReplayDead moves the dead letters that match, oldest first, to the ends of
// their queues with no attempts spent, and returns how many, after an error too.
// It leaves those that have [DeadLetter.Expired], which a worker would only drop, and those
// that die while it runs, so it always ends. progress, if set, is given the running total.
func (a *Admin) ReplayDead(ctx context.Context, filter durability.DeadFilter, progress func(done int)) (int, error) {
	return a.drain(ctx, "replay", a.replayUnexpired, filter, progress)
}

// DiscardDead deletes the dead letters that match, for good, expired or not. In all else it is like [Admin.ReplayDead].
func (a *Admin) DiscardDead(ctx context.Context, filter durability.DeadFilter, progress func(done int)) (int, error) {
	return a.drain(ctx, "discard", func(ctx context.Context, ids []int64) (int, error) {
		return a.store.DiscardDead(ctx, durability.DeadFilter{IDs: ids}, len(ids))
	}, filter, progress)
}

func (a *Admin) drain(
	ctx context.Context, verb string, step func(context.Context, []int64) (int, error), filter durability.DeadFilter, progress func(int),
) (int, error) {
	subject := describeFilter(filter)
	filter, err := a.untilNow(ctx, filter)
	if err != nil {
		return 0, err
	}
	return a.audited(ctx, verb, subject, func() (done int, err error) {
		report := func() {
			if progress != nil {
				progress(done)
			}
		}
		ids, err := a.deadIDs(ctx, filter, math.MaxInt, report)
		if err != nil {
			return 0, fmt.Errorf("list dead letters: %w", err)
		}
		slices.Reverse(ids)
		for batch := range slices.Chunk(ids, deadBatch) {
			n, err := step(ctx, batch)
			done += n
			if err != nil {
				return done, fmt.Errorf("%s dead letters: %w", verb, err)
			}
			report()
		}
		return done, nil
	})
}

func (a *Admin) replayUnexpired(ctx context.Context, ids []int64) (int, error) {
	expired := map[int64]bool{}
	query := inspect.Query{Place: inspect.Dead, Filter: durability.DeadFilter{IDs: ids}, Holding: [][]byte{inspect.ExpiryTag}, EnvelopeBytes: 16 << 10}
	for page, err := range a.pages(ctx, query) {
		if err != nil {
			return 0, err
		}
		for _, row := range page {
			envelope, err := a.envelopeOf(ctx, inspect.Dead, row)
			if err != nil {
				return 0, err
			}
			expired[row.ID] = hasExpired(envelope)
		}
	}
	ids = slices.DeleteFunc(ids, func(id int64) bool { return expired[id] })
	if len(ids) == 0 {
		return 0, nil
	}
	return a.store.ReplayDead(ctx, durability.DeadFilter{IDs: ids}, len(ids))
}

// describeFilter words a filter for the audit.
func describeFilter(f durability.DeadFilter) string {
	at := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return display.Time(t)
	}
	var parts []string
	for _, part := range [][2]string{
		{"ids", strings.Trim(fmt.Sprint(f.IDs), "[]")}, {"queue", f.Queue}, {"message", f.Name}, {"handler", f.Handler}, {"reason", f.Reason},
		{"cause", f.Cause}, {"error", f.Error}, {"error containing", f.ErrorContains}, {"since", at(f.Since)}, {"until", at(f.Until)},
	} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+display.Clip(200, part[1]))
		}
	}
	if parts == nil {
		return "all dead letters"
	}
	return "dead letters: " + strings.Join(parts, ", ")
}
