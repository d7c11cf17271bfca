package storetest

import (
	"database/sql"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
)

var flowTests = map[string]func(queueSuite){
	"a follow-up is stored only with its settlement":     queueSuite.followUps,
	"a rate leases its burst, and says how long to wait": queueSuite.rate,
	"workers who race share the limits":                  queueSuite.limitsUnderRace,
	"a slot comes back with each settlement":             queueSuite.slots,
	"of the entries that wait with a key, one starts":    queueSuite.merges,
	"a batch is sealed whole or not at all":              queueSuite.batchSeal,
	"a pause is kept, and raises the revision":           queueSuite.pauses,
	"time can be advanced":                               queueSuite.advance,
	"a lapsed lease gives up its slot for good":          queueSuite.lapsedSlots,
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

func (s queueSuite) limited(lease time.Duration, limits durability.Limits) durability.LimitedFetch {
	s.Helper()
	selection := durability.Selection{Queue: "q", Limit: 100, Lease: lease}
	return must(need[durability.LimitedFetcher](s).FetchLimited(s.Context(), selection, limits))(s)
}

func (s queueSuite) enqueueNumbered(count int) {
	entries := make([]durability.Entry, count)
	for i := range entries {
		entries[i] = entryOf(strconv.Itoa(i + 1))
	}
	s.enqueue(entries...)
}

var hourly = durability.Limits{Rate: 1 / long.Seconds(), Burst: 2.5}

func (s queueSuite) rate() {
	assert.Zero(s, s.limited(long, hourly))
	s.enqueueNumbered(6)
	first := s.limited(long, hourly)
	require.Equal(s, []string{"1", "2"}, idsOf(first.Deliveries))
	assert.InDelta(s, long/2, first.Wait, float64(patience))
	assert.False(s, first.Full)

	s.settle(first.Deliveries[0], durability.Done, 0)
	held := s.limited(long, hourly)
	assert.Empty(s, held.Deliveries)
	assert.InDelta(s, long/2, held.Wait, float64(patience))

	refunded := hourly
	refunded.Unused = 1
	assert.Equal(s, []string{"3"}, idsOf(s.limited(long, refunded).Deliveries))
	s.outlastBrief()
	assert.Equal(s, []string{"4", "5"}, idsOf(s.limited(long, durability.Limits{Rate: 1e6, Burst: 2}).Deliveries), "the bucket overflowed")
}

func (s queueSuite) limitsUnderRace() {
	fetcher := need[durability.LimitedFetcher](s)
	s.enqueueNumbered(100)
	for _, limits := range []durability.Limits{{Concurrency: 7}, {Rate: hourly.Rate, Burst: 7}} {
		var (
			leased  atomic.Int64
			workers sync.WaitGroup
		)
		for range 8 {
			workers.Go(func() {
				fetch, err := fetcher.FetchLimited(s.Context(), durability.Selection{Queue: "q", Limit: 2, Lease: long}, limits)
				assert.NoError(s, err)
				leased.Add(int64(len(fetch.Deliveries)))
			})
		}
		workers.Wait()
		assert.EqualValues(s, 7, leased.Load())
	}
}

func (s queueSuite) slots() {
	two := durability.Limits{Concurrency: 2}
	s.enqueueNumbered(5)
	first := s.limited(long, two)
	require.Equal(s, []string{"1", "2"}, idsOf(first.Deliveries))
	assert.True(s, first.Full)
	assert.Equal(s, durability.LimitedFetch{Full: true}, s.limited(long, two))

	s.settle(first.Deliveries[0], durability.Retry, long)
	assert.Equal(s, []string{"3"}, idsOf(s.limited(long, two).Deliveries))
	s.settle(first.Deliveries[1], durability.Dead, 0)
	assert.Equal(s, []string{"4"}, idsOf(s.limited(long, two).Deliveries))
}

func (s queueSuite) lapsedSlots() {
	two := durability.Limits{Concurrency: 2}
	s.enqueueNumbered(4)
	first := s.limited(brief, two).Deliveries
	require.Len(s, first, 2)
	require.True(s, s.renew(first[0]))

	var next []durability.Delivery
	await(s.T, "the lapsed lease frees its slot", func() bool {
		next = s.limited(long, two).Deliveries
		return len(next) > 0
	})
	require.Len(s, next, 1)
	assert.False(s, s.renew(first[1]), "a third lease came back to life")
	assert.True(s, s.renew(first[0]))
	assert.Empty(s, s.limited(long, two).Deliveries)

	lapses := 0
	for _, d := range append(next, s.fetch(long)...) {
		lapses += d.Lapses
	}
	assert.Equal(s, 1, lapses)
}

func (s queueSuite) merges() {
	merger := need[durability.Merger](s)
	merging := func(id, key string, keepLast bool) durability.Entry {
		e := entryOf(id)
		e.Merge = &durability.Merge{Key: []byte(key), KeepLast: keepLast, Limit: long}
		return e
	}
	starting := func(fetched []durability.Delivery) (ids []string) {
		receipts := make([]durability.Receipt, len(fetched))
		for i, d := range fetched {
			receipts[i] = d.Receipt
		}
		for i, outcome := range must(merger.MergeWaiting(s.Context(), receipts))(s) {
			if outcome == durability.MergeStart {
				ids = append(ids, fetched[i].MessageID)
			}
		}
		return ids
	}
	s.enqueue(entryOf("plain"), merging("a1", "a", false), merging("b1", "b", true), merging("a2", "a", false), merging("b2", "b", true))
	fetched := s.fetch(long)
	s.enqueue(merging("a3", "a", false))
	assert.Equal(s, []string{"plain", "a1", "b2"}, starting(fetched))
	assert.Equal(s, []string{"plain", "a1", "b2"}, starting(fetched), "after a lost answer")
	s.fetchOnly()

	s.enqueue(merging("a4", "a", false), merging("b3", "b", true))
	assert.Equal(s, []string{"a4", "b3"}, starting(s.fetch(long)))
	assert.True(s, s.settle(fetched[4], durability.Done, 0), "one that has started is not replaced")
}

func (s queueSuite) batchSeal() {
	need[durability.BatchSealer](s)
	s.enqueue(entryOf("1"), entryOf("2"), entryOf("3"))
	fetched := s.fetch(long)
	commit := func(last durability.Receipt) error {
		tx := must(s.store.Begin(s.Context(), sql.LevelDefault))(s)
		return tx.Commit(s.Context(), durability.Seal{Delivery: &fetched[0].Receipt, MoreDeliveries: []durability.Receipt{fetched[1].Receipt, last}})
	}
	require.ErrorIs(s, commit(durability.Receipt{Sequence: fetched[2].Sequence, Token: fetched[2].Token + 1}), durability.ErrFenced)
	require.NoError(s, commit(fetched[2].Receipt))
	assert.Empty(s, must(s.store.QueueStats(s.Context()))(s))
}

func (s queueSuite) pauses() {
	pauser, registry := need[durability.QueuePauser](s), need[durability.Registry](s)
	for _, queue := range []string{"b", "it's", "a", "a"} {
		require.NoError(s, pauser.SetQueuePaused(s.Context(), queue, true))
	}
	before := must(registry.RegistryRevision(s.Context()))(s)
	require.NoError(s, pauser.SetQueuePaused(s.Context(), "b", false))
	roster := must(registry.Roster(s.Context()))(s)
	assert.Equal(s, []string{"a", "it's"}, roster.Paused)
	assert.Greater(s, roster.Revision, before)
}

func (s queueSuite) advance() {
	advancer := need[durability.TimeAdvancer](s)
	sooner, later := entryOf("sooner"), entryOf("later")
	sooner.Delay, later.Delay = long, 3*long
	s.enqueue(sooner, later)
	require.NoError(s, advancer.AdvanceTime(s.Context(), 2*long))
	s.fetchOnly("sooner")
}
