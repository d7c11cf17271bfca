// Package cronspec says when a recurring message is due. Every instance gets the same answers.
package cronspec

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const everyHour = 1<<24 - 1

var parser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// Spec is a parsed expression in a time zone. Get one from [Parse]: the zero value is not usable.
type Spec struct {
	schedule cron.Schedule
	location *time.Location
	warning  string
}

// Parse reads five fields, six with seconds first, or a descriptor such as
// "@daily" or "@every 90s". Sunday is 0, 7 or "sun". Its error names the part that is wrong.
func Parse(expression string, location *time.Location) (Spec, error) {
	if strings.Contains(expression, "TZ=") {
		return Spec{}, errors.New("give the time zone apart from the expression")
	}
	schedule, err := parser.Parse(withSundayAsZero(expression))
	if err != nil {
		return Spec{}, err
	}
	spec := Spec{schedule: schedule, location: location}
	if interval, ok := schedule.(cron.ConstantDelaySchedule); ok {
		asked, _ := time.ParseDuration(strings.TrimPrefix(expression, "@every ")) // the parser has read it once
		if asked != interval.Delay {
			spec.warning = fmt.Sprintf("%q runs every %s, since a period is a whole number of seconds, and at least one", expression, interval.Delay)
		}
	}
	return spec, nil
}

// Warning says how the schedule differs from what its expression asks for. It is empty if it does not.
func (s Spec) Warning() string { return s.warning }

// Next returns the first occurrence after t, or the zero time if there is none within five years.
func (s Spec) Next(t time.Time) time.Time {
	if interval, ok := s.schedule.(cron.ConstantDelaySchedule); ok {
		// Counted from a fixed point, and not from each instance's own start.
		return t.Truncate(interval.Delay).Add(interval.Delay)
	}
	if fields, ok := s.schedule.(*cron.SpecSchedule); ok && fields.Hour&everyHour == everyHour {
		return s.nextByRealTime(t)
	}
	return s.nextByWallClock(t)
}

// nextByRealTime returns the first instant at which the clock shows a matching
// time, so a repeated hour fires twice and a skipped one not at all. It searches
// one UTC offset at a time, because the library loses its way where the offset changes.
func (s Spec) nextByRealTime(t time.Time) time.Time {
	for from := t.Truncate(time.Second).Add(time.Second).In(s.location); ; {
		wall := relabel(from, time.UTC)
		match := s.schedule.Next(wall.Add(-time.Second))
		if match.IsZero() {
			return match
		}
		at, end := from.Add(match.Sub(wall)), offsetEnd(from)
		if end.IsZero() || at.Before(end) {
			return at
		}
		from = end
	}
}

// offsetEnd returns a time after t until which t's UTC offset holds, or the zero time if it holds for good.
func offsetEnd(t time.Time) time.Time {
	_, end := t.ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		return t.Add(time.Hour) // ZoneBounds can end a leap year one day early
	}
	return end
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
