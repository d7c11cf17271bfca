// Package report turns rounds into medians, ratios, tables and a chart.
package report

import (
	"math"
	"slices"
	"strconv"
)

// The names of figures.
const (
	PerSecond   = "per_second"
	P99         = "p99_ms"
	Allocations = "allocs_per_call"
	ClientCPU   = "go_cpu_us_per_call" // of the whole process: callers, servers and handlers
	WALBytes    = "wal_bytes_per_call"
	Connections = "connections"
	SendRate    = "sends_per_second"
	Messages    = "messages"
	PeakMemory  = "peak_mib"
	LiveHeap    = "live_heap_mib"
	LiveKeys    = "live_keys"
	KeyBytes    = "bytes_per_key"
	TableSize   = "table_mib"
	LateGrowth  = "late_growth"  // the table's largest size over its largest in the first two thirds
	Retained    = "windows_kept" // the keys left at the end, over those made in one window
)

// Sample is one round, or the median of several.
type Sample struct {
	PerSecond float64            `json:"per_second"`
	P50       float64            `json:"p50_ms"`
	P99       float64            `json:"p99_ms"`
	Figures   map[string]float64 `json:"figures,omitempty"`
	Sizes     []Size             `json:"sizes,omitempty"`
}

// Size is a table's size, indexes included, at one moment of a round.
type Size struct {
	Second float64 `json:"second"`
	MiB    float64 `json:"mib"`
}

func (s Sample) figure(name string) float64 {
	switch name {
	case PerSecond:
		return s.PerSecond
	case P99:
		return s.P99
	default:
		return s.Figures[name]
	}
}

// Result is one system's outcome in one cell, and one line of JSON.
type Result struct {
	Scenario string `json:"scenario"`
	Callers  int    `json:"callers"`
	// RoundTrip is the delay that was added to each round trip to the database.
	RoundTrip float64 `json:"rtt_ms,omitempty"`
	System    string  `json:"system"`
	Sample
	// Variant names the system's settings, if it has several.
	Variant string `json:"variant,omitempty"`
	// Rounds holds each round's rate, in order.
	Rounds []float64 `json:"rounds"`
}

// title is the scenario's name, with the database's distance.
func (r Result) title() string {
	if r.RoundTrip == 0 {
		return r.Scenario
	}
	return r.Scenario + ", " + number(r.RoundTrip) + " ms away"
}

// Label is the system's name, with its variant.
func (r Result) Label() string {
	if r.Variant == "" {
		return r.System
	}
	return r.System + "/" + r.Variant
}

// WithMedians returns r with the median of each figure, and the last round's sizes.
func (r Result) WithMedians(rounds []Sample) Result {
	median := func(of func(Sample) float64) float64 {
		values := make([]float64, len(rounds))
		for i, round := range rounds {
			values[i] = of(round)
		}
		slices.Sort(values)
		return shorten((values[(len(values)-1)/2] + values[len(values)/2]) / 2)
	}
	last := rounds[len(rounds)-1]
	r.Sample = Sample{
		PerSecond: median(func(s Sample) float64 { return s.PerSecond }),
		P50:       median(func(s Sample) float64 { return s.P50 }),
		P99:       median(func(s Sample) float64 { return s.P99 }),
		Figures:   map[string]float64{},
	}
	for name := range last.Figures {
		r.Figures[name] = median(func(s Sample) float64 { return s.Figures[name] })
	}
	for _, size := range last.Sizes {
		r.Sizes = append(r.Sizes, Size{shorten(size.Second), shorten(size.MiB)})
	}
	r.Rounds = nil
	for _, round := range rounds {
		r.Rounds = append(r.Rounds, shorten(round.PerSecond))
	}
	return r
}

// shorten keeps the whole part of a number, or three significant digits.
func shorten(x float64) float64 {
	if x >= 100 {
		return math.Round(x)
	}
	short, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64) // it parses what it formatted
	return short
}

// number writes x with commas between its thousands.
func number(x float64) string {
	text := strconv.FormatFloat(shorten(x), 'f', -1, 64)
	for i := len(text) - 3; x >= 100 && i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// cells groups results by scenario, distance and callers, in order of appearance.
func cells(results []Result) (groups [][]Result) {
	for _, r := range results {
		i := slices.IndexFunc(groups, func(g []Result) bool { return g[0].title() == r.title() && g[0].Callers == r.Callers })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], r)
	}
	return groups
}
