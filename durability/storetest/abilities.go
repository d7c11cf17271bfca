package storetest

import (
	"bytes"
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

var abilityTests = map[string]func(queueSuite){
	"an empty selection is a plain fetch":                      queueSuite.selectAll,
	"a selection keeps to its bytes, but takes one entry":      queueSuite.selectBytes,
	"a selection by handler leaves the others untouched":       queueSuite.selectHandlers,
	"a selection never passes the first entry of a group":      queueSuite.selectInGroup,
	"a selection passes over entries that lapsed too often":    queueSuite.selectLapses,
	"a selection passes over entries that are not long due":    queueSuite.selectOverdue,
	"every queue with a due entry is named":                    queueSuite.queueNames,
	"a seal commits without a transaction, and only once":      queueSuite.commitSeal,
	"a seal without a transaction is fenced by any lost token": queueSuite.commitSealIsFenced,
}

// need returns the store's optional interface, or skips the test.
func need[T any](s queueSuite) T {
	s.Helper()
	found, ok := ability.Find[T](s.store)
	if !ok {
		s.Skipf("the store is not a %s", fmt.Sprintf("%T", &found)[1:])
	}
	return found
}

// selected fetches from the usual queue, with a long lease and a high limit unless the selection has its own.
func (s queueSuite) selected(selection durability.Selection) (fetched []durability.Delivery, more bool) {
	s.Helper()
	selection.Queue = "q"
	if selection.Limit == 0 {
		selection.Limit = 100
	}
	if selection.Lease == 0 {
		selection.Lease = long
	}
	fetched, more, err := need[durability.SelectiveFetcher](s).FetchSelected(s.Context(), selection)
	require.NoError(s, err)
	return fetched, more
}

// selectOnly requires exactly these entries, in this order, and no more.
func (s queueSuite) selectOnly(selection durability.Selection, ids ...string) []durability.Delivery {
	s.Helper()
	fetched, more := s.selected(selection)
	require.Equal(s, ids, idsOf(fetched))
	assert.False(s, more)
	return fetched
}

func handledBy(handler, id string) durability.Entry {
	e := entryOf(id)
	e.Handler = handler
	return e
}

func (s queueSuite) selectAll() {
	first, later, elsewhere := entryOf("1"), entryOf("later"), entryOf("x")
	first.Ticket, later.Delay, elsewhere.Queue = "t", long, "other"
	s.enqueue(first, later, elsewhere, entryOf("2"), entryOf("3"))

	fetched := s.selectOnly(durability.Selection{Limit: 2}, "1", "2")
	assert.Equal(s, durability.Delivery{Entry: first, Receipt: fetched[0].Receipt}, fetched[0])
	s.fetchOnly("3")
	require.True(s, s.settle(fetched[1], durability.Retry, 0))
	assert.Equal(s, 1, s.selectOnly(durability.Selection{}, "2")[0].Attempts)
	s.selectOnly(durability.Selection{})
}

func (s queueSuite) selectBytes() {
	for i, size := range []int{5000, 400, 600, 1, 2000, 10} {
		e := entryOf(fmt.Sprint(i))
		e.Envelope = bytes.Repeat([]byte{'x'}, size) // it compresses well, and must count in full
		s.enqueue(e)
	}
	for _, want := range [][]string{{"0"}, {"1", "2"}, {"3"}, {"4"}} {
		fetched, more := s.selected(durability.Selection{MaxBytes: 1000})
		require.Equal(s, want, idsOf(fetched))
		assert.True(s, more)
		assert.Zero(s, fetched[0].Lapses)
	}
	s.selectOnly(durability.Selection{MaxBytes: 1000}, "5")
}

func (s queueSuite) selectHandlers() {
	const odd = `"é", {x}\'`
	s.enqueue(handledBy("foreign", "f1"), handledBy("b", "b1"), handledBy("", "none"), handledBy(odd, "odd"),
		handledBy("a", "a1"), handledBy("b", "b2"), handledBy("c", "c1"), handledBy("a", "a2"), handledBy("foreign", "f2"))

	s.selectOnly(durability.Selection{Only: []string{"absent", "A"}})
	s.selectOnly(durability.Selection{Only: []string{"a", "b", "a"}, Limit: 3}, "b1", "a1", "b2")
	s.selectOnly(durability.Selection{Except: []string{"foreign", "a", "", odd}}, "c1")
	s.selectOnly(durability.Selection{Only: []string{odd, "", "a"}, Except: []string{"a"}}, "none", "odd")
	for _, d := range s.fetchOnly("f1", "a2", "f2") {
		assert.Zero(s, d.Attempts+d.Lapses)
	}
}

func (s queueSuite) selectInGroup() {
	first, second := handledBy("foreign", "1"), handledBy("a", "2")
	first.Group, second.Group = "g", "g"
	s.enqueue(first, second)
	ours := durability.Selection{Only: []string{"a"}}
	s.selectOnly(ours)
	require.True(s, s.settle(s.fetchOnly("1")[0], durability.Done, 0))
	s.selectOnly(ours, "2")
}

func (s queueSuite) selectLapses() {
	s.enqueue(entryOf("suspect"))
	s.selectOnly(durability.Selection{FewerLapses: 1, Lease: brief}, "suspect")
	s.outlastBrief()
	s.enqueue(entryOf("good"))
	s.selectOnly(durability.Selection{FewerLapses: 1, Limit: 1}, "good")

	suspect := s.selectOnly(durability.Selection{FewerLapses: 2}, "suspect")[0]
	assert.Equal(s, 1, suspect.Lapses)
	assert.True(s, suspect.Lapsed)

	require.True(s, s.settle(suspect, durability.Retry, 0))
	s.selectOnly(durability.Selection{FewerLapses: 1})
	assert.False(s, s.selectOnly(durability.Selection{FewerLapses: 2}, "suspect")[0].Lapsed)
}

func (s queueSuite) selectOverdue() {
	s.enqueue(entryOf("1"))
	s.selectOnly(durability.Selection{OverdueBy: long})
	s.outlastBrief()
	s.selectOnly(durability.Selection{OverdueBy: brief / 2}, "1")
	s.selectOnly(durability.Selection{OverdueBy: time.Microsecond})
}

func (s queueSuite) queueNames() {
	lister := need[durability.QueueLister](s)
	must(lister.QueueNames(s.Context()))(s)

	names := []string{"q", "a", `"é", {x}`, "z"}
	for _, name := range names {
		plain, inGroup := entryOf("1"), grouped("2", "g")
		plain.Queue, inGroup.Queue = name, name
		if name != "z" {
			s.enqueue(plain, plain)
		}
		if name != "a" {
			s.enqueue(inGroup)
		}
	}
	s.fetch(brief)
	s.outlastBrief()
	assert.Subset(s, must(lister.QueueNames(s.Context()))(s), names)
}

func (s queueSuite) commitSeal() {
	committer := need[durability.SealCommitter](s)
	s.proveSealCommits(func(seal durability.Seal) error { return committer.CommitSeal(s.Context(), seal) })

	claim := newClaim("alone")
	s.claims.expect(dedup.Applied, claim)
	require.NoError(s, committer.CommitSeal(s.Context(), durability.Seal{Claims: []dedup.Change{completion(claim)}}))
	assert.Equal(s, dedup.StateDone, s.claims.refusal(claim).State)
	require.NoError(s, committer.CommitSeal(s.Context(), durability.Seal{}))
}

func (s queueSuite) commitSealIsFenced() {
	committer := need[durability.SealCommitter](s)
	s.proveSealIsFenced(func(seal durability.Seal) error { return committer.CommitSeal(s.Context(), seal) })
}
