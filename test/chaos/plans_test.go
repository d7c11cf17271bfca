package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheShortFormMeetsEveryKindOfFaultButTheSlowest(t *testing.T) {
	kindsIn := func(plans []plan) map[string]bool {
		kinds := map[string]bool{}
		for _, p := range plans {
			deck := slices.Concat(p.lanes...)
			assert.GreaterOrEqual(t, p.faults, len(deck), "the %s run ends before each fault has had its turn", p.name)
			for _, f := range deck {
				kinds[f.name] = true
			}
		}
		return kinds
	}
	expected := kindsIn(plans(false))
	delete(expected, killRabbit.name)
	assert.Equal(t, expected, kindsIn(plans(true)))
}
