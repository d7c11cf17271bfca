// Package cronspec says when a recurring message is due. Every instance gets the same answers.
package cronspec

import (
	"errors"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const everyHour = 1<<24 - 1

var parser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// Spec is a parsed expression in a time zone.
type Spec struct {
	schedule cron.Schedule
	location *time.Location
}

// Parse reads five fields, six with seconds first, or a descriptor such as "@daily" or "@every 90s".
func Parse(expression string, location *time.Location) (Spec, error) {
	if strings.Contains(expression, "TZ=") {
		return Spec{}, errors.New("give the time zone apart from the expression")
	}
	schedule, err := parser.Parse(expression)
	return Spec{schedule, location}, err
}

// Next returns the first occurrence after t, or the zero time if there is none within five years.
func (s Spec) Next(t time.Time) time.Time {
	switch schedule := s.schedule.(type) {
	case cron.ConstantDelaySchedule:
		// Counted from a fixed point, and not from each instance's own start.
		return t.Truncate(schedule.Delay).Add(schedule.Delay)
	case *cron.SpecSchedule:
		if schedule.Hour&everyHour != everyHour {
			return s.nextByWallClock(t)
		}
	}
	return s.schedule.Next(t.In(s.location))
}

// nextByWallClock counts on a clock that never changes, so that a time of day
// fires once on the days when the real clock repeats or skips it.
func (s Spec) nextByWallClock(t time.Time) time.Time {
	for wall := s.schedule.Next(relabel(t.In(s.location), time.UTC)); !wall.IsZero(); wall = s.schedule.Next(wall) {
		if at := s.firstReaches(wall); at.After(t) {
			return at
		}
	}
	return time.Time{}
}

// firstReaches returns when the real clock first shows wall, or jumps over it.
func (s Spec) firstReaches(wall time.Time) time.Time {
	at := relabel(wall, s.location)
	start, end := at.ZoneBounds()
	switch shown := relabel(at, time.UTC); {
	case shown.Before(wall):
		return end
	case shown.After(wall):
		return start
	}
	_, offsetBefore := start.Add(-time.Second).Zone()
	if earlier := wall.Add(-time.Duration(offsetBefore) * time.Second); earlier.Before(start) {
		return earlier.In(s.location)
	}
	return at
}

// relabel returns the time at which clocks in location show what t's clock shows.
func relabel(t time.Time, location *time.Location) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, location)
}
