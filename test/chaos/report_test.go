package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/test/chaos/ledger"
)

func TestEachRunToleratesOnlyWhatItDoesNotPromise(t *testing.T) {
	keys := map[bool][]string{} // by whether they are AtMostOnce
	for number := range int64(200) {
		j := (&load{rig: new(rig)}).job(number)
		keys[j.guard == atMostOnce] = []string{j.Key}
	}
	sealed, redis, control := plan{}, plan{onRedis: true}, plan{unsealed: true}
	for i, test := range []struct {
		plan   plan
		flaws  ledger.Flaws
		passes bool
	}{
		{sealed, ledger.Flaws{}, true},
		{sealed, ledger.Flaws{ledger.Doubled: keys[false]}, false},
		{redis, ledger.Flaws{ledger.Doubled: keys[false], ledger.UnequalReplies: keys[false]}, true},
		{redis, ledger.Flaws{ledger.Doubled: keys[true]}, false},
		{redis, ledger.Flaws{ledger.Lost: keys[false]}, false},
		{redis, ledger.Flaws{ledger.Forgotten: keys[false]}, false},
		{control, ledger.Flaws{ledger.Doubled: keys[false]}, true},
		{control, ledger.Flaws{}, false},
	} {
		err := (&report{load: &load{rig: &rig{plan: test.plan}}, flaws: test.flaws}).verdict()
		assert.Equal(t, test.passes, err == nil, fmt.Sprint(i, test.flaws))
	}
}
