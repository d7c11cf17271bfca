package console

import (
	"fmt"
	"math"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/display"
)

// A chart is drawn in a box of 600 by 100, which the page stretches.
const (
	columnWidth = 10
	chartHeight = 100.0
	// thinnestBar keeps one dead letter visible beside thousands of successes.
	thinnestBar = 3.0
)

// chart stacks how deliveries ended, in columns of equal time.
type chart struct {
	Sum counts
	// Series holds each column's total.
	*display.Series
	columns [display.SeriesColumns]counts
}

type counts struct{ Handled, Retried, Dead int }

func (c *counts) add(minute durability.Activity) {
	c.Handled += minute.Handled
	c.Retried += minute.Retried
	c.Dead += minute.Dead
}

// column is one stack, with its bars from the bottom up.
type column struct {
	X     int
	Label string
	Bars  []bar
}

type bar struct {
	Class     string
	Y, Height float64
}

func newChart(now time.Time, span time.Duration) *chart {
	return &chart{Series: display.NewSeries(now, span)}
}

func (c *chart) add(minute durability.Activity) {
	i := c.Column(minute.Minute)
	c.columns[i].add(minute)
	c.Values[i] += minute.Handled + minute.Retried + minute.Dead
	c.Sum.add(minute)
}

// clockOf begins the label of a column.
func clockOf(series *display.Series, column int) string {
	return series.Start.Add(time.Duration(column) * series.Step).UTC().Format("15:04 UTC: ")
}

// Columns lays out the columns that are not empty.
func (c *chart) Columns() (columns []column) {
	scale := (chartHeight - 2*thinnestBar) / float64(c.Peak())
	for i, n := range c.columns {
		if n == (counts{}) {
			continue
		}
		stack := column{X: i*columnWidth + 1, Label: fmt.Sprintf("%s%s handled, %s retried, %s dead",
			clockOf(c.Series, i), display.Count(n.Handled), display.Count(n.Retried), display.Count(n.Dead))}
		top := chartHeight
		for _, part := range []struct {
			class string
			count int
		}{{"handled", n.Handled}, {"retried", n.Retried}, {"dead", n.Dead}} {
			if part.count > 0 {
				height := math.Round(max(float64(part.count)*scale, thinnestBar))
				top -= height
				stack.Bars = append(stack.Bars, bar{part.class, top, height})
			}
		}
		columns = append(columns, stack)
	}
	return columns
}
