package batch_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/internal/batch"
)

func (s *store) batcherAmong(crowd int) *batch.Batcher[int, int] {
	return batch.New(batch.Config[int, int]{Lanes: 2, Timeout: timeout, Write: s.write, Crowd: func() int { return crowd }})
}

func TestRequestsThatComeOneByOneFromACrowdShareAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{takes: always(0)}
		b := s.batcherAmong(12)
		first := ask(t, b, 1, time.Hour)
		ask(t, b, 2, time.Hour)
		assert.False(t, b.Idle())
		ask(t, b, 3, time.Hour)

		assert.Equal(t, outcome{-1, nil, 0}, <-first)
		writes, _ := s.settled()
		assert.Equal(t, [][]int{{1, 2, 3}}, writes)
		assert.True(t, b.Idle())
	})
}

func TestACrowdThatSendsNothingDelaysOneRequestBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := (&store{takes: always(0)}).batcherAmong(1000)
		assert.Equal(t, outcome{-1, nil, 2 * time.Millisecond}, <-ask(t, b, 1, time.Hour))
		for range 100 {
			assert.Equal(t, outcome{-2, nil, 0}, <-ask(t, b, 2, time.Hour))
		}
	})
}

func TestARequestWaitsLongerForItsCrowdWhereWritesAreSlow(t *testing.T) {
	for takes, waits := range map[time.Duration]time.Duration{3 * time.Millisecond: 6 * time.Millisecond, 50 * time.Millisecond: 10 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			b := (&store{takes: always(takes)}).batcherAmong(1000)
			for range 101 { // all but the first go at once
				<-ask(t, b, 1, time.Hour)
			}
			assert.InDelta(t, waits+takes, (<-ask(t, b, 2, time.Hour)).took, float64(time.Microsecond))
		})
	}
}

func TestAFewCallersDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, outcome{-1, nil, 0}, <-ask(t, (&store{takes: always(0)}).batcherAmong(11), 1, time.Hour))
	})
}

func TestALargeCrowdFillsLargerBatchesOnlyWhereWritesQueue(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		crowd        int
		first, later time.Duration
		want         int
	}{
		"a busy store":               {64, ms, 4 * ms, 24},
		"a distant store":            {64, 4 * ms, 4 * ms, 16},
		"a store that has caught up": {64, 4 * ms, ms, 16},
		"a small crowd":              {20, ms, 4 * ms, 5},
	} {
		synctest.Test(t, func(t *testing.T) {
			crowd, s := 1, &store{takes: always(c.first)}
			b := batch.New(batch.Config[int, int]{Lanes: 2, Timeout: timeout, Write: s.write, Crowd: func() int { return crowd }})
			for range 16 {
				<-ask(t, b, 1, time.Hour)
				s.takes = always(c.later)
			}
			crowd = c.crowd
			for range c.want + 1 {
				ask(t, b, 2, time.Hour)
			}
			writes, _ := s.settled()
			assert.Len(t, writes[16], c.want, name)
		})
	}
}
