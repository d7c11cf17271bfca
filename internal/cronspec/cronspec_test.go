package cronspec_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/cronspec"
)

func TestOccurrencesAcrossDaylightSaving(t *testing.T) {
	for name, c := range map[string]struct {
		zone, expression, from string
		want                   []string
	}{
		"a skipped time fires at the jump": {"America/New_York", "30 2 * * *", "2026-03-07T12:00:00-05:00",
			[]string{"2026-03-08T03:00:00-04:00", "2026-03-09T02:30:00-04:00"}},
		"a skipped time fires at the jump, east of Greenwich": {"Europe/Berlin", "30 2 * * *", "2026-03-28T12:00:00+01:00",
			[]string{"2026-03-29T03:00:00+02:00", "2026-03-30T02:30:00+02:00"}},
		"several skipped times fire as one": {"Europe/Berlin", "0,30 2,3 * * *", "2026-03-28T12:00:00+01:00",
			[]string{"2026-03-29T03:00:00+02:00", "2026-03-29T03:30:00+02:00"}},
		"a skipped midnight fires at the jump": {"America/Havana", "@daily", "2026-03-07T12:00:00-05:00",
			[]string{"2026-03-08T01:00:00-04:00", "2026-03-09T00:00:00-04:00"}},
		"a repeated time fires once": {"America/New_York", "30 1 * * *", "2026-10-31T12:00:00-04:00",
			[]string{"2026-11-01T01:30:00-04:00", "2026-11-02T01:30:00-05:00"}},
		"a repeated time fires once, east of Greenwich": {"Europe/Berlin", "30 2 * * *", "2026-10-24T12:00:00+02:00",
			[]string{"2026-10-25T02:30:00+02:00", "2026-10-26T02:30:00+01:00"}},
		"a start within the repeat does not fire again": {"Europe/Berlin", "30 2 * * *", "2026-10-25T02:10:00+01:00",
			[]string{"2026-10-26T02:30:00+01:00"}},
		"every hour follows real time": {"America/New_York", "30 * * * *", "2026-11-01T01:00:00-04:00",
			[]string{"2026-11-01T01:30:00-04:00", "2026-11-01T01:30:00-05:00", "2026-11-01T02:30:00-05:00"}},
		"an interval does not depend on the start": {"UTC", "@every 90s", "2026-01-01T00:00:17Z",
			[]string{"2026-01-01T00:01:30Z", "2026-01-01T00:03:00Z"}},
	} {
		t.Run(name, func(t *testing.T) {
			location, err := time.LoadLocation(c.zone)
			require.NoError(t, err)
			spec, err := cronspec.Parse(c.expression, location)
			require.NoError(t, err)
			at, err := time.Parse(time.RFC3339, c.from)
			require.NoError(t, err)
			for _, want := range c.want {
				at = spec.Next(at)
				assert.Equal(t, want, at.In(location).Format(time.RFC3339))
			}
		})
	}
}
