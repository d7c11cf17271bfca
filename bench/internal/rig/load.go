package rig

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Load is a closed loop: each caller makes its next call when the last one is answered.
type Load struct {
	Callers int
	// Duration ends the load, once each caller has made a call.
	Duration time.Duration
	// Calls, if it is set, ends the load instead.
	Calls int
}

// Drive runs the load and returns the calls' latencies. The first error ends it.
func (l Load) Drive(ctx context.Context, call func(context.Context) error) (*Histogram, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		latencies Histogram
		begun     atomic.Int64
		callers   sync.WaitGroup
		start     = time.Now()
	)
	more := func(first bool) bool {
		if l.Calls > 0 {
			return begun.Add(1) <= int64(l.Calls)
		}
		return first || time.Since(start) < l.Duration
	}
	for range l.Callers {
		callers.Go(func() {
			// As in a server, callers do not contend for one context's lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for first := true; ctx.Err() == nil && more(first); first = false {
				asked := time.Since(start)
				if err := call(ctx); err != nil {
					fail(err)
					return
				}
				latencies.Add(time.Since(start) - asked)
			}
		})
	}
	callers.Wait()
	return &latencies, context.Cause(ctx)
}

// bucketsPerOctave keeps a quantile within 0.3% of the true one.
const bucketsPerOctave = 128

// Histogram counts durations in a fixed space, so that a long round does not
// grow the heap and thereby slow the collector's pace. It is safe for concurrent use.
type Histogram struct {
	buckets [64 * bucketsPerOctave]atomic.Int64
}

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) {
	h.buckets[int(math.Log2(float64(max(d, 1)))*bucketsPerOctave)].Add(1)
}

// Count returns how many durations were added.
func (h *Histogram) Count() (n int) {
	for i := range h.buckets {
		n += int(h.buckets[i].Load())
	}
	return n
}

// Quantile returns the duration that the share q of all did not exceed, or zero if there are none.
func (h *Histogram) Quantile(q float64) time.Duration {
	left := max(1, int64(math.Ceil(q*float64(h.Count()))))
	for i := range h.buckets {
		if left -= h.buckets[i].Load(); left <= 0 {
			return time.Duration(math.Exp2((float64(i) + 0.5) / bucketsPerOctave))
		}
	}
	return 0
}
