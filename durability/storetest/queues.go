package storetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability"
)

type queueSuite struct {
	*testing.T
	store  durability.Store
	claims claimSuite
}

var queueTests = map[string]func(queueSuite){
	"entries come back whole, in order, and once":      queueSuite.fetchInOrder,
	"concurrent workers never share an entry":          queueSuite.concurrentWorkers,
	"a lapsed lease moves on, and fences its owner":    queueSuite.lapsedLease,
	"a renewed entry stays with its worker":            queueSuite.renewedLease,
	"a retry waits, and remembers its attempts":        queueSuite.retry,
	"a scheduled entry waits until it is due":          queueSuite.scheduled,
	"a ticket cancels what no worker holds":            queueSuite.cancel,
	"the inbox drops a key until its retention ends":   queueSuite.inbox,
	"a watch says that it listens, and ends when told": queueSuite.watch,
}

func entryOf(id string) durability.Entry {
	return durability.Entry{Queue: "q", Name: "test.message", Handler: "test.handler", MessageID: id, Envelope: []byte("\x00\xff" + id)}
}

func idsOf(deliveries []durability.Delivery) (ids []string) {
	for _, d := range deliveries {
		ids = append(ids, d.MessageID)
	}
	return ids
}

func (s queueSuite) enqueue(entries ...durability.Entry) {
	s.Helper()
	require.NoError(s, s.store.Enqueue(s.Context(), entries))
}

func (s queueSuite) fetch(lease time.Duration) []durability.Delivery {
	s.Helper()
	return must(s.store.Fetch(s.Context(), "q", 100, lease))(s)
}

// fetchOnly fetches, and requires exactly these entries.
func (s queueSuite) fetchOnly(ids ...string) []durability.Delivery {
	s.Helper()
	fetched := s.fetch(long)
	require.ElementsMatch(s, ids, idsOf(fetched))
	return fetched
}

func (s queueSuite) awaitFetch(lease time.Duration) (fetched []durability.Delivery) {
	s.Helper()
	await(s.T, "an entry is due", func() bool {
		fetched = s.fetch(lease)
		return len(fetched) > 0
	})
	return fetched
}

func (s queueSuite) settle(d durability.Delivery, outcome durability.Outcome, delay time.Duration) bool {
	s.Helper()
	failure := durability.Failure{Reason: "BROKEN", Error: "it's broken", Attempts: d.Attempts + 1}
	return must(s.store.Settle(s.Context(), []durability.Settlement{{Receipt: d.Receipt, Outcome: outcome, Delay: delay, Failure: failure}}))(s)[0]
}

func (s queueSuite) renew(d durability.Delivery) bool {
	s.Helper()
	return must(s.store.Renew(s.Context(), []durability.Receipt{d.Receipt}, long))(s)[0]
}

// outlastBrief returns once the store's clock has moved on by brief.
func (s queueSuite) outlastBrief() { s.claims.lapsed("clock", false) }

func (s queueSuite) fetchInOrder() {
	first, elsewhere := entryOf("1"), entryOf("x")
	first.Ticket, first.Handler, elsewhere.Queue = "t'1", `"é", {x}`, "other"
	s.enqueue(first, entryOf("2"), elsewhere, entryOf("3"))
	s.enqueue(entryOf("4"))

	fetched := must(s.store.Fetch(s.Context(), "q", 3, long))(s)
	require.Equal(s, []string{"1", "2", "3"}, idsOf(fetched))
	assert.Equal(s, durability.Delivery{Entry: first, Receipt: fetched[0].Receipt}, fetched[0])
	s.fetchOnly("4")
	s.fetchOnly()

	stranger := durability.Receipt{Sequence: fetched[1].Sequence, Token: fetched[1].Token + 1}
	assert.Equal(s, []bool{true, false, true}, must(s.store.Settle(s.Context(), []durability.Settlement{
		{Receipt: fetched[0].Receipt, Outcome: durability.Done},
		{Receipt: stranger, Outcome: durability.Done},
		{Receipt: fetched[2].Receipt, Outcome: durability.Retry},
	}))(s))
	assert.False(s, s.settle(fetched[0], durability.Done, 0))
	s.fetchOnly("3")
}

func (s queueSuite) concurrentWorkers() {
	entries := make([]durability.Entry, 1500)
	for i := range entries {
		entries[i] = entryOf(fmt.Sprint(i))
	}
	s.enqueue(entries...)
	var (
		mu      sync.Mutex
		seen    []string
		workers sync.WaitGroup
	)
	for range 4 {
		workers.Go(func() {
			for {
				fetched, err := s.store.Fetch(s.Context(), "q", 37, long)
				if !assert.NoError(s, err) || len(fetched) == 0 {
					return
				}
				mu.Lock()
				seen = append(seen, idsOf(fetched)...)
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	await(s.T, "every entry was fetched", func() bool {
		seen = append(seen, idsOf(s.fetch(long))...)
		return len(seen) >= len(entries)
	})
	assert.Len(s, seen, len(entries))
	assert.Len(s, slices.Compact(slices.Sorted(slices.Values(seen))), len(entries))
}

func (s queueSuite) lapsedLease() {
	s.enqueue(entryOf("1"))
	first, second, third := s.fetch(brief)[0], s.awaitFetch(brief)[0], s.awaitFetch(long)[0]
	assert.Equal(s, []int{0, 1, 2}, []int{first.Lapses, second.Lapses, third.Lapses})
	assert.True(s, third.Lapsed)
	assert.False(s, s.renew(first))
	for _, outcome := range []durability.Outcome{durability.Done, durability.Retry, durability.Dead} {
		assert.False(s, s.settle(second, outcome, 0))
	}

	require.True(s, s.settle(third, durability.Retry, 0))
	again := s.fetchOnly("1")[0]
	assert.False(s, again.Lapsed)
	assert.Equal(s, 2, again.Lapses)
}

func (s queueSuite) renewedLease() {
	e := entryOf("1")
	e.Ticket = "t"
	s.enqueue(e)
	d := s.fetch(brief)[0]
	require.True(s, s.renew(d))
	require.True(s, s.renew(d))
	s.outlastBrief()
	must(s.store.SweepEnvelopes(s.Context(), 100))(s)
	s.fetchOnly()
	assert.Zero(s, must(s.store.Cancel(s.Context(), "t"))(s))
	assert.Equal(s, []durability.QueueStats{{Queue: "q", Running: 1}}, must(s.store.QueueStats(s.Context()))(s))

	require.True(s, s.settle(d, durability.Retry, 0))
	s.fetchOnly("1")
}

func (s queueSuite) retry() {
	s.enqueue(entryOf("1"))
	require.True(s, s.settle(s.fetchOnly("1")[0], durability.Retry, brief))
	d := s.awaitFetch(long)[0]
	assert.Equal(s, 1, d.Attempts)
	require.True(s, s.settle(d, durability.Retry, long))
	assert.False(s, s.renew(d))
	s.fetchOnly()

	waiting := must(s.store.ScheduledEntries(s.Context(), 10))(s)
	require.Len(s, waiting, 1)
	assert.Equal(s, &durability.Failure{Reason: "BROKEN", Error: "it's broken", Attempts: 2}, waiting[0].Failure)
}

func (s queueSuite) scheduled() {
	soon, later, distant, past := entryOf("soon"), entryOf("later"), entryOf("distant"), entryOf("past")
	soon.Delay, later.Delay = brief, long
	distant.At, past.At = time.Date(9999, 1, 2, 3, 4, 5, 0, time.UTC), time.Now().Add(-long)
	s.enqueue(distant, later, past)
	s.fetchOnly("past")
	s.enqueue(soon)
	assert.Equal(s, []string{"soon"}, idsOf(s.awaitFetch(long)))

	waiting := must(s.store.ScheduledEntries(s.Context(), 10))(s)
	require.Len(s, waiting, 2)
	assert.Equal(s, "later", waiting[0].MessageID)
	assert.Nil(s, waiting[0].Failure)
	assert.True(s, distant.At.Equal(waiting[1].At))
	assert.Equal(s, 2, must(s.store.RunScheduled(s.Context()))(s))
	s.fetchOnly("later", "distant")
}

func (s queueSuite) cancel() {
	leased, waiting, due := entryOf("leased"), entryOf("waiting"), entryOf("due")
	leased.Ticket, waiting.Ticket, due.Ticket, waiting.Delay = "t", "t", "t", long
	s.enqueue(leased)
	d := s.fetchOnly("leased")[0]
	s.enqueue(waiting, due, entryOf("other"))

	assert.Zero(s, must(s.store.Cancel(s.Context(), ""))(s))
	assert.Equal(s, 2, must(s.store.Cancel(s.Context(), "t"))(s))
	s.fetchOnly("other")
	assert.True(s, s.settle(d, durability.Done, 0))
}

func (s queueSuite) inbox() {
	keyed := func(id, key string, retention time.Duration) durability.Entry {
		e := entryOf(id)
		e.InboxKey, e.InboxRetention = []byte(key), retention
		return e
	}
	s.enqueue(keyed("1", "a", long), keyed("1 again", "a", long), entryOf("2"), entryOf("3"), keyed("4", "b", brief), keyed("5", "c", brief))
	for _, d := range s.fetchOnly("1", "2", "3", "4", "5") {
		s.settle(d, durability.Done, 0)
	}
	s.outlastBrief()
	dead := keyed("dead", "a", long)
	dead.Failure = &durability.Failure{Reason: "BROKEN"}
	s.enqueue(keyed("1 again", "a", long), keyed("6", "b", long), dead)
	s.fetchOnly("6")
	assert.Empty(s, s.deadLetters(durability.DeadFilter{}))

	assert.Equal(s, 1, must(s.store.SweepEnvelopes(s.Context(), 100))(s))
	var senders sync.WaitGroup
	for range 6 {
		senders.Go(func() {
			assert.NoError(s, s.store.Enqueue(s.Context(), []durability.Entry{keyed("7", "d", long), keyed("6 again", "b", long)}))
		})
	}
	senders.Wait()
	s.fetchOnly("7")
}

func (s queueSuite) watch() {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	var heard []string
	err := s.store.Watch(ctx, func(queue string) {
		heard = append(heard, queue)
		cancel()
	})
	require.ErrorIs(s, err, context.Canceled)
	assert.Equal(s, []string{""}, heard)
}
