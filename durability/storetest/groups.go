package storetest

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
)

var groupTests = map[string]func(queueSuite){
	"a group waits for its first entry, through retries":  queueSuite.groupWaits,
	"a group moves on past a dead or canceled entry":      queueSuite.groupMovesOn,
	"concurrent senders and workers keep a group's order": queueSuite.groupOrder,
}

func grouped(id, group string) durability.Entry {
	e := entryOf(id)
	e.Group = group
	return e
}

func (s queueSuite) groupWaits() {
	elsewhere := grouped("x", "a")
	elsewhere.Queue = "other"
	s.enqueue(elsewhere, grouped("a1", "a"), grouped("a2", "a"))
	a1 := s.fetchOnly("a1")[0]
	s.enqueue(grouped("a3", "a"), grouped("b1", "b"), entryOf("free"))
	s.fetchOnly("b1", "free")

	s.settle(a1, durability.Retry, long)
	s.fetchOnly()
	must(s.store.RunScheduled(s.Context()))(s)
	s.fetch(brief)
	a1 = s.awaitFetch(long)[0]
	require.Equal(s, "a1", a1.MessageID)
	s.settle(a1, durability.Done, 0)
	s.fetchOnly("a2")
}

func (s queueSuite) groupMovesOn() {
	delayed, middle := grouped("1", "a"), grouped("3", "a")
	delayed.Delay, delayed.Ticket, middle.Ticket = long, "t", "t"
	s.enqueue(delayed, grouped("2", "a"), middle, grouped("4", "a"))
	s.fetchOnly()
	must(s.store.Cancel(s.Context(), "t"))(s)
	s.settle(s.fetchOnly("2")[0], durability.Dead, 0)
	fourth := s.fetchOnly("4")[0]

	must(s.store.ReplayDead(s.Context(), durability.DeadFilter{}, 10))(s)
	s.fetchOnly()
	require.NoError(s, s.begin().Commit(s.Context(), durability.Seal{Delivery: &fourth.Receipt}))
	s.fetchOnly("2")
}

func (s queueSuite) groupOrder() {
	const groups, each = 4, 25
	var (
		next    [groups]atomic.Int32
		busy    [groups]atomic.Bool
		handled atomic.Int32
		running sync.WaitGroup
	)
	for group := range groups {
		running.Go(func() {
			for i := range each {
				assert.NoError(s, s.store.Enqueue(s.Context(), []durability.Entry{grouped(fmt.Sprint(i), fmt.Sprint(group))}))
			}
		})
		running.Go(func() {
			for giveUp := time.Now().Add(patience); handled.Load() < groups*each && time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
				fetched, err := s.store.Fetch(s.Context(), "q", 2, long)
				assert.NoError(s, err)
				for _, d := range fetched {
					group, _ := strconv.Atoi(d.Group)
					assert.False(s, busy[group].Swap(true), "two of a group were out at once")
					assert.Equal(s, fmt.Sprint(next[group].Add(1)-1), d.MessageID)
					busy[group].Store(false)
					_, err := s.store.Settle(s.Context(), []durability.Settlement{{Receipt: d.Receipt, Outcome: durability.Done}})
					assert.NoError(s, err)
					handled.Add(1)
				}
			}
		})
	}
	running.Wait()
	assert.EqualValues(s, groups*each, handled.Load())
}
