package cronspec_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/cronspec"
)

func TestAZoneWithAMisleadingNameIsRebuiltFromItsOffsets(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	assert.Empty(t, cronspec.Offsets(berlin))
	assert.Empty(t, cronspec.Offsets(time.UTC))

	year := time.Now().Year()
	local, err := cronspec.Zone("Local", "+01:00:00 "+time.Date(year+1, 3, 28, 1, 0, 0, 0, time.UTC).Format(time.RFC3339)+" +02:00:00")
	require.NoError(t, err)
	rebuilt, err := cronspec.Zone(local.String(), cronspec.Offsets(local))
	require.NoError(t, err)
	change := time.Date(year+1, 3, 28, 1, 0, 0, 0, time.UTC)
	assert.Equal(t, "01:59 03:00", change.Add(-time.Minute).In(rebuilt).Format("15:04 ")+change.In(rebuilt).Format("15:04"))

	_, err = cronspec.Zone("Local", "")
	assert.Error(t, err)
}
