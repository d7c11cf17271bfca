package storetest

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
)

var flowTests = map[string]func(queueSuite){
	"a follow-up is stored only with its settlement": queueSuite.followUps,
}

func (s queueSuite) followUps() {
	settler := need[durability.FollowUpSettler](s)
	s.enqueue(entryOf("dead"), entryOf("lost"), entryOf("done"))
	fetched := s.fetchOnly("dead", "lost", "done")
	fetched[1].Token++
	failure := durability.Failure{Reason: "BROKEN", Error: "it's broken", Attempts: 1}
	settlements := []durability.Settlement{
		{Receipt: fetched[0].Receipt, Outcome: durability.Dead, Failure: failure},
		{Receipt: fetched[1].Receipt, Outcome: durability.Dead, Failure: failure},
		{Receipt: fetched[2].Receipt, Outcome: durability.Done},
	}
	followUps := []durability.Entry{handledBy("hook", "after dead"), handledBy("hook", "after lost"), handledBy("hook", "after done")}

	assert.Equal(s, []bool{true, false, true}, must(settler.SettleWithFollowUps(s.Context(), settlements, followUps))(s))
	assert.Equal(s, []bool{false}, must(settler.SettleWithFollowUps(s.Context(), settlements[:1], followUps[:1]))(s))
	assert.Equal(s, followUps[0], s.fetchOnly("after dead", "after done")[0].Entry)
	letters := must(s.store.DeadLetters(s.Context(), durability.DeadFilter{}, 10))(s)
	require.Len(s, letters, 1)
	assert.Equal(s, "dead", letters[0].MessageID)
}
