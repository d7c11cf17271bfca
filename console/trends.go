package console

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/display"
)

// trends are the small charts of depth and age. Each is nil where the store keeps no levels.
type trends struct{ Depth, Age *trend }

// trend charts one value, with the highest of each column's minutes.
type trend struct {
	*display.Series
	Title string
	word  func(int) string
}

// readTrends takes "" for all queues together.
func (c *console) readTrends(ctx context.Context, queue string, span time.Duration) (trends, error) {
	levels, err := c.Admin.Levels(ctx, span)
	if errors.Is(err, admin.ErrUnsupported) {
		return trends{}, nil
	}
	now := time.Now()
	depth := &trend{display.NewSeries(now, span), "Depth", display.Count}
	age := &trend{display.NewSeries(now, span), "Oldest age", func(seconds int) string { return display.Span(time.Duration(seconds) * time.Second) }}
	depthAt := map[int64]int{}
	for _, level := range levels {
		if queue == "" || level.Queue == queue {
			depthAt[level.Minute.Unix()] += level.Ready
			depth.Raise(level.Minute, depthAt[level.Minute.Unix()])
			age.Raise(level.Minute, int(level.OldestAge/time.Second))
		}
	}
	return trends{depth, age}, err
}

// Summary words the peak.
func (t *trend) Summary() string {
	if t.Peak() == 0 {
		return "nothing waited"
	}
	return "peak: " + t.word(t.Peak())
}

// Columns lays out the columns that are not empty.
func (t *trend) Columns() (columns []column) {
	for i, value := range t.Values {
		if value > 0 {
			height := math.Round(max(float64(value)*chartHeight/float64(t.Peak()), thinnestBar))
			columns = append(columns, column{X: i*columnWidth + 1, Label: clockOf(t.Series, i) + t.word(value), Bars: []bar{{"level", chartHeight - height, height}}})
		}
	}
	return columns
}
