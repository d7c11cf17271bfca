package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// WriteTables writes the results, and then each ratio beside its target, as Markdown.
func WriteTables(w io.Writer, results []Result) error {
	rates := [][]string{{"scenario", "callers", "system", "per second", "slowest to fastest round", "p50 ms", "p99 ms", "allocations", "gulo is", "also"}}
	ratios := [][]string{{"scenario", "callers", "figure", "beside", "reached", "target", "met"}}
	for _, cell := range cells(results) {
		scenario, callers := cell[0].title(), strconv.Itoa(cell[0].Callers)
		subject, compared := fastest(cell, Subject)
		for _, r := range cell {
			var ratio string
			if compared && r.System != Subject {
				ratio = times(subject.PerSecond / r.PerSecond)
			}
			rates = append(rates, []string{
				scenario, callers, r.Label(), number(r.PerSecond), spread(r.Rounds), number(r.P50), number(r.P99), number(r.Figures[Allocations]), ratio, extras(r),
			})
		}
		for _, o := range judge(cell) {
			ratios = append(ratios, append([]string{scenario, callers, o.figure, o.peer}, o.verdict()...))
		}
	}
	text := markdown(rates)
	if len(ratios) > 1 {
		text += "\n" + markdown(ratios)
	}
	_, err := io.WriteString(w, text)
	return err
}

func (o outcome) verdict() []string {
	reached, unit := number(o.reached), ""
	if o.peer != "" {
		reached, unit = times(o.reached), "x"
	}
	bound, met := "at least "+number(o.atLeast), "NO"
	if o.atMost != 0 {
		bound = "at most " + number(o.atMost)
	}
	if o.met() {
		met = "yes"
	}
	return []string{reached, bound + unit, met}
}

func times(ratio float64) string { return fmt.Sprintf("%.2fx", ratio) }

func spread(rates []float64) string {
	if len(rates) < 2 {
		return ""
	}
	return number(slices.Min(rates)) + " to " + number(slices.Max(rates))
}

// extras lists the figures that are particular to a scenario. JSON lines have the others too.
func extras(r Result) string {
	var listed []string
	for _, name := range slices.Sorted(maps.Keys(r.Figures)) {
		if !slices.Contains([]string{Allocations, ClientCPU, WALBytes, Connections}, name) {
			listed = append(listed, name+" "+number(r.Figures[name]))
		}
	}
	return strings.Join(listed, "; ")
}

func markdown(rows [][]string) string {
	widths, rule := make([]int, len(rows[0])), make([]string, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], len(text))
			rule[i] = strings.Repeat("-", widths[i])
		}
	}
	var table strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, text := range row {
			fmt.Fprintf(&table, "| %-*s ", widths[i], text)
		}
		table.WriteString("|\n")
	}
	return table.String()
}
