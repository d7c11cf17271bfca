package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
)

var inspectorTests = map[string]func(queueSuite){
	"a dead letter keeps its entry, and replays afresh": queueSuite.deadLetter,
	"dead letters are filtered, paged and grouped":      queueSuite.deadFilters,
	"queues are counted by state":                       queueSuite.stats,
	"activity adds up, and the last manifest stands":    queueSuite.activity,
}

func (s queueSuite) deadLetters(filter durability.DeadFilter) []durability.DeadLetter {
	s.Helper()
	return must(s.store.DeadLetters(s.Context(), filter, 100))(s)
}

func deadEntry(id, reason, text string) durability.Entry {
	e := entryOf(id)
	e.Failure = &durability.Failure{Reason: reason, Error: text}
	return e
}

func (s queueSuite) deadLetter() {
	e := grouped("1", "g")
	e.Ticket = "t"
	s.enqueue(e)
	s.settle(s.fetchOnly("1")[0], durability.Retry, 0)
	require.True(s, s.settle(s.fetchOnly("1")[0], durability.Dead, 0))
	s.fetchOnly()

	letters, failed := s.deadLetters(durability.DeadFilter{}), e
	failed.Failure = &durability.Failure{Reason: "BROKEN", Error: "it's broken", Attempts: 2}
	require.Len(s, letters, 1)
	assert.Equal(s, failed, letters[0].Entry)
	assert.WithinDuration(s, time.Now(), letters[0].DiedAt, patience)

	assert.Equal(s, 1, must(s.store.ReplayDead(s.Context(), durability.DeadFilter{}, 10))(s))
	assert.Empty(s, s.deadLetters(durability.DeadFilter{}))
	d := s.fetchOnly("1")[0]
	assert.Equal(s, durability.Delivery{Entry: e, Receipt: d.Receipt}, d)
	s.settle(d, durability.Dead, 0)
	assert.Greater(s, s.deadLetters(durability.DeadFilter{})[0].ID, letters[0].ID)
}

func (s queueSuite) deadFilters() {
	odd := deadEntry("4", "B", "100% 'odd'")
	odd.Queue, odd.Name, odd.Handler = "other", "other.message", "other.handler"
	s.enqueue(deadEntry("1", "A", "timeout"), deadEntry("2", "A", "timeout"), deadEntry("3", "A", "timeout again"))
	s.outlastBrief()
	s.enqueue(odd)
	all := s.deadLetters(durability.DeadFilter{})
	require.Len(s, all, 4)

	for want, filters := range map[string][]durability.DeadFilter{
		"4":   {{Queue: "other"}, {Name: odd.Name}, {Handler: odd.Handler}, {Reason: "B"}, {ErrorContains: "% '"}, {Since: all[0].DiedAt}},
		"321": {{ErrorContains: "timeout"}, {BeforeID: all[0].ID}, {Until: all[0].DiedAt}},
		"21":  {{Error: "timeout"}},
		"41":  {{IDs: []int64{all[3].ID, all[0].ID}}},
		"":    {{Queue: "other", Reason: "A"}, {ErrorContains: "t_meout"}},
	} {
		for _, filter := range filters {
			got := ""
			for _, letter := range s.deadLetters(filter) {
				got += letter.MessageID
			}
			assert.Equal(s, want, got, "%+v", filter)
		}
	}

	groups := must(s.store.DeadGroups(s.Context(), durability.DeadFilter{Reason: "A"}, 10))(s)
	require.Len(s, groups, 2)
	assert.Equal(s, durability.DeadGroup{
		Queue: "q", Name: "test.message", Handler: "test.handler", Reason: "A", Error: "timeout", Count: 2, LastDiedAt: groups[0].LastDiedAt,
	}, groups[0])

	assert.Equal(s, 1, must(s.store.DiscardDead(s.Context(), durability.DeadFilter{Reason: "A"}, 1))(s))
	assert.Equal(s, 2, must(s.store.ReplayDead(s.Context(), durability.DeadFilter{Reason: "A"}, 10))(s))
	assert.Equal(s, []string{"2", "3"}, idsOf(s.fetch(long)))
	assert.Len(s, s.deadLetters(durability.DeadFilter{}), 1)
}

func (s queueSuite) stats() {
	assert.Empty(s, must(s.store.QueueStats(s.Context()))(s))
	s.enqueue(grouped("running", "g"))
	s.fetchOnly("running")
	old, later, dead := entryOf("old"), entryOf("later"), deadEntry("dead", "A", "")
	old.At, later.Delay, dead.Queue = time.Now().Add(-long), long, "a"
	s.enqueue(old, later, dead, grouped("behind", "g"))

	stats := must(s.store.QueueStats(s.Context()))(s)
	require.Len(s, stats, 2)
	assert.InDelta(s, long, stats[1].OldestAge, float64(patience))
	assert.Equal(s, []durability.QueueStats{
		{Queue: "a", Dead: 1},
		{Queue: "q", Ready: 2, Running: 1, Scheduled: 1, OldestAge: stats[1].OldestAge},
	}, stats)
}

func (s queueSuite) activity() {
	for range 2 {
		require.NoError(s, s.store.AddActivity(s.Context(), []durability.Activity{{Queue: "q", Handled: 3, Retried: 2, Dead: 1}}))
	}
	must(s.store.SweepEnvelopes(s.Context(), 100))(s)
	var sum [3]int
	for _, a := range must(s.store.Activity(s.Context(), long))(s) {
		assert.WithinDuration(s, time.Now(), a.Minute, time.Minute+patience)
		sum = [3]int{sum[0] + a.Handled, sum[1] + a.Retried, sum[2] + a.Dead}
	}
	assert.Equal(s, [3]int{6, 4, 2}, sum)

	assert.Nil(s, must(s.store.Manifest(s.Context()))(s))
	require.NoError(s, s.store.SaveManifest(s.Context(), []byte(`{"first":1}`)))
	require.NoError(s, s.store.SaveManifest(s.Context(), []byte(`{"second":2}`)))
	assert.JSONEq(s, `{"second":2}`, string(must(s.store.Manifest(s.Context()))(s)))
}
