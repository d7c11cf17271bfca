package cronspec_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/cronspec"
)

// model is a schedule as lists of values, of which nil is "*".
type model struct{ minutes, hours, days, weekdays []int }

func (m model) String() string {
	field := func(values []int) string {
		if values == nil {
			return "*"
		}
		return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",")
	}
	return strings.Join([]string{field(m.minutes), field(m.hours), field(m.days), "*", field(m.weekdays)}, " ")
}

func (m model) matches(wall time.Time) bool {
	has := func(values []int, value int) bool { return values == nil || slices.Contains(values, value) }
	day := has(m.days, wall.Day())
	weekday := has(m.weekdays, int(wall.Weekday())) || (wall.Weekday() == time.Sunday && has(m.weekdays, 7))
	if m.days != nil && m.weekdays != nil {
		day, weekday = day || weekday, true
	}
	return has(m.minutes, wall.Minute()) && has(m.hours, wall.Hour()) && day && weekday
}

// occurrences watches the clock minute by minute. A schedule for every hour fires whenever
// the clock shows a match. Any other fires when the clock first reaches or passes one.
func (m model) occurrences(from, to time.Time) (due []time.Time) {
	shown := func(t time.Time) time.Time {
		_, offset := t.Zone()
		return t.UTC().Add(time.Duration(offset) * time.Second)
	}
	reached := shown(from)
	for at := from.Add(time.Minute); at.Before(to); at = at.Add(time.Minute) {
		wall, passed := shown(at), false
		for reached.Before(wall) {
			reached = reached.Add(time.Minute)
			passed = passed || m.matches(reached)
		}
		if (m.hours == nil && m.matches(wall)) || (m.hours != nil && passed) {
			due = append(due, at)
		}
	}
	return due
}

func TestOccurrencesAgreeWithAMinuteByMinuteModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(values ...int) []int {
		if random.IntN(3) == 0 {
			return nil
		}
		return []int{values[random.IntN(len(values))], values[random.IntN(len(values))]}
	}
	// Midnight changes, half-hour and two-hour changes, odd offsets, a lost day, and the end of a leap year.
	for zone, year := range map[string]int{
		"Africa/Cairo": 2026, "America/Havana": 2026, "America/Santiago": 2026, "America/Sao_Paulo": 2017, "Asia/Beirut": 2026,
		"Australia/Lord_Howe": 2026, "Pacific/Chatham": 2026, "Antarctica/Troll": 2026, "Africa/Casablanca": 2025,
		"Pacific/Apia": 2011, "America/St_Johns": 2010, "America/Nuuk": 2026, "Europe/Berlin": 2040,
	} {
		location, err := time.LoadLocation(zone)
		require.NoError(t, err)
		for _, change := range changesIn(year, location) {
			for range 12 {
				today := int(change.Weekday())
				m := model{some(0, 15, 30, 45, 59), some(0, 1, 2, 3, 23), some(change.Day(), 1, 31), some(today, today+1, (today+6)%7, 7)}
				if m.minutes == nil {
					m.minutes = []int{0}
				}
				from, to := change.Add(-3*24*time.Hour), change.Add(3*24*time.Hour)
				spec, err := cronspec.Parse(m.String(), location)
				require.NoError(t, err)
				want := m.occurrences(from, to)
				for range 40 { // every instance must agree, whenever it asks
					asked := from.Add(time.Duration(random.Int64N(int64(to.Sub(from)))))
					if i := slices.IndexFunc(want, asked.Before); i >= 0 {
						require.Equal(t, want[i].String(), spec.Next(asked).In(location).String(), "%q in %s after %s", m, zone, asked)
					}
				}
				var got []time.Time
				for at := spec.Next(from); at.Before(to); at = spec.Next(at) {
					got = append(got, at.In(location))
				}
				require.Equal(t, fmt.Sprint(want), fmt.Sprint(got), "%q in %s", m, zone)
			}
		}
	}
}

// changesIn returns the hour after each change of offset in a year, and the year's last hour.
func changesIn(year int, location *time.Location) (changes []time.Time) {
	at := time.Date(year, 1, 1, 0, 0, 0, 0, location)
	for ; at.Add(time.Hour).Year() == year; at = at.Add(time.Hour) {
		if at.Format("-0700") != at.Add(time.Hour).Format("-0700") {
			changes = append(changes, at.Add(time.Hour))
		}
	}
	return append(changes, at)
}

func TestADayWithoutMidnightKeepsItsOtherHours(t *testing.T) {
	cairo, err := time.LoadLocation("Africa/Cairo")
	require.NoError(t, err)
	spec, err := cronspec.Parse("0 * * * 5", cairo)
	require.NoError(t, err)
	at := time.Date(2026, 4, 22, 12, 0, 0, 0, cairo)
	for hour := 1; hour < 24; hour++ {
		at = spec.Next(at)
		assert.Equal(t, time.Date(2026, 4, 24, hour, 0, 0, 0, cairo).String(), at.String())
	}
}

func TestSevenIsSunday(t *testing.T) {
	saturday := time.Date(2026, 1, 3, 12, 0, 0, 0, time.UTC)
	for days, want := range map[string]string{
		"7": "0", "07": "0", "7-7": "0", "1,7": "01", "5-7": "056", "0-7": "0123456", "1-7/2": "0135", "2-7/2": "246",
		"FRI-7": "056", "sat-sun": "06", "1/2": "135", "*/7": "0", "sun-sun": "0",
	} {
		for _, expression := range []string{"0 9 * * " + days, "0 0 9 * * " + days} {
			spec, err := cronspec.Parse(expression, time.UTC)
			require.NoError(t, err, expression)
			got := ""
			for at := spec.Next(saturday); at.Before(saturday.AddDate(0, 0, 7)); at = spec.Next(at) {
				got += fmt.Sprint(int(at.Weekday()))
			}
			assert.Equal(t, want, got, expression)
		}
	}
	for _, days := range []string{"8", "5-8", "7-2", "1-7/0", "x-7", "-7"} {
		_, err := cronspec.Parse("0 9 * * "+days, time.UTC)
		assert.Error(t, err, days)
	}
}

func TestAPeriodThatHadToBeChangedWarns(t *testing.T) {
	for expression, period := range map[string]time.Duration{"@every 0s": time.Second, "@every -5s": time.Second, "@every 1500ms": time.Second, "@every 2.9s": 2 * time.Second} {
		spec, err := cronspec.Parse(expression, time.UTC)
		require.NoError(t, err)
		first := spec.Next(time.Now())
		assert.Equal(t, period, spec.Next(first).Sub(first))
		assert.Contains(t, spec.Warning(), "runs every "+period.String())
	}
	for _, expression := range []string{"@every 2000ms", "@daily", "0 9 * * 7"} {
		spec, err := cronspec.Parse(expression, time.UTC)
		require.NoError(t, err)
		assert.Empty(t, spec.Warning())
	}
}
