package rig

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestALostAndADoubledEffectDoNotCancelOut(t *testing.T) {
	var calls, right, wrong Tally
	for _, text := range []string{"a", "b"} {
		calls.Add(text)
		right.Add(text)
		wrong.Add("a")
	}
	assert.NoError(t, right.Match(&calls))
	assert.ErrorContains(t, wrong.Match(&calls), "not one each")
}

func TestQuantilesAreWithinHalfAPercent(t *testing.T) {
	var h Histogram
	for ms := range 1000 {
		h.Add(time.Duration(ms+1) * time.Millisecond)
	}
	assert.InEpsilon(t, 500*time.Millisecond, h.Quantile(0.5), 0.005)
	assert.InEpsilon(t, 990*time.Millisecond, h.Quantile(0.99), 0.005)
}
