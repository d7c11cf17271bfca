package display

import (
	"slices"
	"strings"
	"time"
)

// SeriesColumns is how many columns a chart has.
const SeriesColumns = 60

// Series is a value over the last span of time, in columns of equal length.
type Series struct {
	Start  time.Time
	Step   time.Duration
	Values [SeriesColumns]int
}

// NewSeries returns an empty series whose last column holds now.
func NewSeries(now time.Time, span time.Duration) *Series {
	step := span / SeriesColumns
	return &Series{Step: step, Start: now.Truncate(step).Add(step - span)}
}

// Column puts a time beyond either end, as the store's clock may give, in the nearest column.
func (s *Series) Column(at time.Time) int {
	return min(max(int(at.Sub(s.Start)/s.Step), 0), SeriesColumns-1)
}

// Raise makes the column of a time at least value.
func (s *Series) Raise(at time.Time, value int) {
	s.Values[s.Column(at)] = max(s.Values[s.Column(at)], value)
}

// Peak returns the highest value.
func (s *Series) Peak() int { return slices.Max(s.Values[:]) }

// Sparkline draws the series with one character for each column.
func (s *Series) Sparkline() string {
	var line strings.Builder
	heights, peak := []rune("·▁▂▃▄▅▆▇█"), max(s.Peak(), 1)
	for _, value := range s.Values {
		line.WriteRune(heights[(max(value, 0)*(len(heights)-1)+peak-1)/peak])
	}
	return line.String()
}
