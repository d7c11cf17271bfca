package storetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
)

type claimSuite struct {
	*testing.T
	store dedup.Store
}

var claimTests = map[string]func(claimSuite){
	"a running claim refuses every token but its own":         claimSuite.runningRefusesOthers,
	"a settled claim answers with its state and reply":        claimSuite.settledAnswers,
	"only the owner settles, releases or renews":              claimSuite.onlyTheOwner,
	"a stale completion creates nothing":                      claimSuite.staleCompletion,
	"a finished claim is never released or settled again":     claimSuite.finishedIsFinal,
	"one of many racers takes over a lapsed claim":            claimSuite.takeoverRace,
	"an owner whose lease lapsed can finish until taken over": claimSuite.lateOwner,
	"a renewal outlasts the first lease":                      claimSuite.renewal,
	"the window counts from completion and needs no sweep":    claimSuite.window,
	"a lapsed at-most-once claim is unknown for one window":   claimSuite.atMostOnce,
	"a batch is answered by position":                         claimSuite.batch,
	"new, lapsed and taken keys are told apart in a batch":    claimSuite.mixtures,
	"overlapping batches grant each key once":                 claimSuite.overlappingBatches,
	"a sweep takes only claims that no longer answer":         claimSuite.sweep,
	"an operator finds claims by the client's key":            claimSuite.find,
	"an operator releases any claim, and resolves doubts":     claimSuite.force,
	"preparing again, and at once, keeps the claims":          claimSuite.prepareAgain,
}

var tokens atomic.Int64

func newClaim(key string) dedup.Change {
	c := dedup.Change{Action: dedup.ActionClaim, Token: tokens.Add(1), Lease: long, Window: long, Label: dedup.Label{Operation: "test", Key: key}}
	_, _ = rand.Read(c.ID[:])
	copy(c.ID[:], dedup.KeyPrefix(key))
	return c
}

// rival is another caller's claim on the same identity.
func rival(c dedup.Change) dedup.Change {
	c.Token, c.Lease, c.Window = tokens.Add(1), long, long
	return c
}

func settlement(c dedup.Change, state dedup.State, reply []byte) dedup.Change {
	return dedup.Change{Action: dedup.ActionSettle, ID: c.ID, Token: c.Token, State: state, Reply: reply}
}

func completion(c dedup.Change) dedup.Change { return settlement(c, dedup.StateDone, nil) }

func release(c dedup.Change) dedup.Change {
	return dedup.Change{Action: dedup.ActionRelease, ID: c.ID, Token: c.Token}
}

func renewal(c dedup.Change) dedup.Change {
	return dedup.Change{Action: dedup.ActionRenew, ID: c.ID, Token: c.Token, Lease: long}
}

// write asks again for whatever is Busy, as the engine does. It may be called from any goroutine.
func (s claimSuite) write(changes ...dedup.Change) []dedup.Answer {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	answers, err := s.store.WriteClaims(ctx, changes)
	if !assert.NoError(s, err) || !assert.Len(s, answers, len(changes)) {
		return make([]dedup.Answer, len(changes))
	}
	for i := range answers {
		for answers[i].Verdict == dedup.Busy {
			again, err := s.store.WriteClaims(ctx, changes[i:i+1])
			if !assert.NoError(s, err) {
				break
			}
			answers[i] = again[0]
		}
		assert.NoError(s, answers[i].Err)
	}
	return answers
}

func (s claimSuite) expect(verdict dedup.Verdict, changes ...dedup.Change) {
	s.Helper()
	for i, change := range changes {
		require.Equal(s, verdict, s.write(change)[0].Verdict, "change %d", i)
	}
}

func (s claimSuite) refusal(c dedup.Change) dedup.Record {
	s.Helper()
	answer := s.write(rival(c))[0]
	require.Equal(s, dedup.Refused, answer.Verdict)
	return answer.Record
}

// info returns the zero ClaimInfo for a claim that is not there.
func (s claimSuite) info(c dedup.Change) dedup.ClaimInfo {
	s.Helper()
	for _, info := range must(s.store.FindClaims(s.Context(), c.Label.Key, 1000))(s) {
		if info.ID == c.ID {
			return info
		}
	}
	return dedup.ClaimInfo{}
}

func (s claimSuite) awaitState(c dedup.Change, states ...dedup.State) {
	s.Helper()
	await(s.T, fmt.Sprintf("a claim in one of the states %d", states), func() bool { return slices.Contains(states, s.info(c).State) })
}

// lapsed returns a claim whose lease has run out.
func (s claimSuite) lapsed(key string, atMostOnce bool) dedup.Change {
	c := newClaim(key)
	c.Lease, c.AtMostOnce = brief, atMostOnce
	s.expect(dedup.Applied, c)
	s.awaitState(c, dedup.StateLapsed, dedup.StateUnknown)
	return c
}

func (s claimSuite) runningRefusesOthers() {
	c := newClaim("k")
	c.Fingerprint = []byte{0, 1, 2}
	s.expect(dedup.Applied, c, c)
	record := s.refusal(c)
	assert.Equal(s, dedup.StateRunning, record.State)
	assert.Equal(s, c.Fingerprint, record.Fingerprint)
	s.expect(dedup.Applied, release(c), rival(c))
}

func (s claimSuite) settledAnswers() {
	for _, state := range []dedup.State{dedup.StateReplied, dedup.StateDone, dedup.StateFailed, dedup.StateUnknown} {
		for _, reply := range [][]byte{nil, {}, []byte("\x00\xff'\\"), bytes.Repeat([]byte(rand.Text()), 40_000)} {
			c := newClaim("k")
			c.Fingerprint = []byte("sum")
			s.expect(dedup.Applied, c, settlement(c, state, reply))
			record := s.refusal(c)
			assert.Equal(s, state, record.State)
			assert.Equal(s, c.Fingerprint, record.Fingerprint)
			assert.True(s, bytes.Equal(reply, record.Reply), "a reply of %d bytes came back as %d", len(reply), len(record.Reply))
		}
	}
}

func (s claimSuite) onlyTheOwner() {
	c := newClaim("k")
	s.expect(dedup.Applied, c)
	other := rival(c)
	s.expect(dedup.Refused, completion(other), release(other), renewal(other))
	assert.Equal(s, dedup.StateRunning, s.refusal(c).State)
}

func (s claimSuite) staleCompletion() {
	c := newClaim("k")
	s.expect(dedup.Applied, c, release(c))
	s.expect(dedup.Refused, completion(c), renewal(c), release(c))
	s.expect(dedup.Applied, rival(c))
}

func (s claimSuite) finishedIsFinal() {
	c := newClaim("k")
	s.expect(dedup.Applied, c, settlement(c, dedup.StateReplied, []byte("first")), settlement(c, dedup.StateFailed, []byte("second")))
	s.expect(dedup.Refused, release(c), renewal(c), c)
	record := s.refusal(c)
	assert.Equal(s, dedup.StateReplied, record.State)
	assert.Equal(s, "first", string(record.Reply))
}

func (s claimSuite) takeoverRace() {
	c := s.lapsed("k", false)
	var (
		winners atomic.Int32
		racers  sync.WaitGroup
	)
	for range 20 {
		racers.Go(func() {
			if s.write(rival(c))[0].Verdict == dedup.Applied {
				winners.Add(1)
			}
		})
	}
	racers.Wait()
	assert.EqualValues(s, 1, winners.Load())
	s.expect(dedup.Refused, completion(c), release(c), renewal(c))
	assert.Equal(s, dedup.StateRunning, s.refusal(c).State)
}

func (s claimSuite) lateOwner() {
	for _, atMostOnce := range []bool{false, true} {
		c := s.lapsed("k", atMostOnce)
		s.expect(dedup.Applied, completion(c))
		assert.Equal(s, dedup.StateDone, s.refusal(c).State)
	}
}

func (s claimSuite) renewal() {
	c := s.lapsed("k", false)
	s.expect(dedup.Applied, renewal(c), renewal(c))
	assert.Equal(s, dedup.StateRunning, s.refusal(c).State)
	assert.WithinDuration(s, time.Now().Add(long), s.info(c).ExpiresAt, patience)

	// The next owner does not inherit the renewal.
	next := rival(c)
	next.Lease = brief
	s.expect(dedup.Applied, release(c), next)
	s.awaitState(next, dedup.StateLapsed)
}

func (s claimSuite) window() {
	c := newClaim("k")
	c.Window = brief
	s.expect(dedup.Applied, c)
	s.lapsed("clock", false)
	assert.Equal(s, dedup.StateRunning, s.refusal(c).State, "a running claim outlives its window")
	s.expect(dedup.Applied, settlement(c, dedup.StateReplied, []byte("old")))
	s.awaitState(c, dedup.StateExpired, 0)

	next := rival(c)
	s.expect(dedup.Applied, next)
	assert.Empty(s, s.refusal(c).Reply)
	s.lapsed("clock", false)
	s.expect(dedup.Applied, completion(next))
	info := s.info(next)
	assert.GreaterOrEqual(s, info.SettledAt.Sub(info.ClaimedAt), brief-time.Millisecond)
	assert.WithinDuration(s, info.SettledAt.Add(long), info.ExpiresAt, time.Millisecond)
}

func (s claimSuite) atMostOnce() {
	assert.Equal(s, dedup.StateUnknown, s.refusal(s.lapsed("k", true)).State)

	c := newClaim("k")
	c.Lease, c.Window, c.AtMostOnce = brief, brief, true
	s.expect(dedup.Applied, c)
	s.awaitState(c, dedup.StateExpired, 0)
	s.expect(dedup.Applied, rival(c))
}

func (s claimSuite) batch() {
	var (
		changes []dedup.Change
		want    []dedup.Verdict
	)
	add := func(verdict dedup.Verdict, change dedup.Change) {
		changes, want = append(changes, change), append(want, verdict)
	}
	for i := range 10 {
		var claims [5]dedup.Change
		for j := range claims {
			claims[j] = newClaim(fmt.Sprint(i, j))
		}
		s.write(claims[:]...)
		add(dedup.Applied, newClaim("new"))
		add(dedup.Refused, rival(claims[0]))
		add(dedup.Applied, completion(claims[1]))
		add(dedup.Refused, completion(rival(claims[2])))
		add(dedup.Applied, release(claims[3]))
		add(dedup.Applied, renewal(claims[4]))
	}
	for i, answer := range s.write(changes...) {
		assert.Equal(s, want[i], answer.Verdict, "change %d", i)
	}
	assert.Empty(s, s.write())
}

// mixtures has each proportion follow the others, since a store may adapt to what it has seen.
func (s claimSuite) mixtures() {
	const size = 8
	var taken []dedup.Change
	for _, repeats := range []int{0, 1, 0, 6, 6, 1, 7, 0, 3} {
		var batch []dedup.Change
		for _, original := range taken[:repeats] {
			batch = append(batch, rival(original))
		}
		batch = append(batch, rival(s.lapsed("lapsed", false)))
		for len(batch) < size {
			batch = append(batch, newClaim("k"))
		}
		for i, answer := range s.write(batch...) {
			want := dedup.Applied
			if i < repeats {
				want = dedup.Refused
			}
			require.Equal(s, want, answer.Verdict, "claim %d of a batch with %d repeats", i, repeats)
		}
		for _, granted := range batch[repeats:] {
			s.expect(dedup.Applied, completion(granted))
			taken = append(taken, granted)
		}
	}
}

func (s claimSuite) overlappingBatches() {
	claims := make([]dedup.Change, 200)
	for i := range claims {
		claims[i] = newClaim(fmt.Sprint(i))
	}
	var (
		granted atomic.Int32
		writers sync.WaitGroup
	)
	for writer := range 6 {
		writers.Go(func() {
			own := make([]dedup.Change, len(claims))
			for i := range own {
				own[i] = rival(claims[i])
			}
			if writer%2 == 1 {
				slices.Reverse(own)
			}
			for _, answer := range s.write(own...) {
				if answer.Verdict == dedup.Applied {
					granted.Add(1)
				}
			}
		})
	}
	writers.Wait()
	assert.EqualValues(s, len(claims), granted.Load())
}

func (s claimSuite) sweep() {
	running, done, renewed := newClaim("live"), newClaim("live"), newClaim("live")
	running.Window = brief
	renewed.Window, renewed.Lease = brief, time.Second
	s.expect(dedup.Applied, running, done, completion(done), renewed, renewal(renewed))
	unknown := s.lapsed("live", true)

	var last dedup.Change
	for range 25 {
		last = newClaim("old")
		last.Window = brief
		s.expect(dedup.Applied, last, completion(last))
	}
	abandoned := newClaim("old")
	abandoned.Window, abandoned.Lease = brief, renewed.Lease
	s.expect(dedup.Applied, abandoned)

	await(s.T, "the old claims are gone", func() bool {
		assert.LessOrEqual(s, must(s.store.SweepClaims(s.Context(), 10))(s), 10)
		return len(must(s.store.FindClaims(s.Context(), "old", 100))(s)) == 0
	})
	assert.Equal(s, dedup.StateRunning, s.refusal(running).State)
	assert.Equal(s, dedup.StateRunning, s.refusal(renewed).State)
	assert.Equal(s, dedup.StateDone, s.refusal(done).State)
	assert.Equal(s, dedup.StateUnknown, s.refusal(unknown).State)
}

func (s claimSuite) find() {
	const key = `k'"; %_ é {x}`
	first, second := newClaim(key), newClaim(key)
	first.Label = dedup.Label{Tenant: "ténant", Caller: "o'brien", Operation: "POST /orders", Key: key}
	s.expect(dedup.Applied, first, settlement(first, dedup.StateFailed, []byte(`{"code":5}`)))
	s.lapsed("another key", false)
	s.expect(dedup.Applied, second)

	found := must(s.store.FindClaims(s.Context(), key, 10))(s)
	require.Len(s, found, 2)
	assert.Equal(s, second.ID, found[0].ID)
	assert.Equal(s, dedup.StateRunning, found[0].State)
	assert.Zero(s, found[0].SettledAt)
	assert.Equal(s, first.Label, found[1].Label)
	assert.JSONEq(s, `{"code":5}`, string(found[1].Failure))
	assert.WithinDuration(s, time.Now(), found[1].ClaimedAt, patience)
	assert.Len(s, must(s.store.FindClaims(s.Context(), key, 1))(s), 1)
	assert.Empty(s, must(s.store.FindClaims(s.Context(), "k", 10))(s))
}

func (s claimSuite) force() {
	force := func(c dedup.Change, action dedup.Action) bool {
		return must(s.store.ForceClaim(s.Context(), c.ID, action))(s)
	}
	running, done := newClaim("k"), newClaim("k")
	s.expect(dedup.Applied, running, done, completion(done))
	for _, c := range []dedup.Change{running, done} {
		assert.False(s, force(c, dedup.ActionSettle))
		assert.True(s, force(c, dedup.ActionRelease))
		assert.False(s, force(c, dedup.ActionRelease))
		s.expect(dedup.Applied, rival(c))
	}
	for _, c := range []dedup.Change{s.lapsed("k", false), s.lapsed("k", true)} {
		assert.True(s, force(c, dedup.ActionSettle))
		s.expect(dedup.Refused, release(c), settlement(c, dedup.StateReplied, []byte("late")))
		assert.Equal(s, dedup.StateDone, s.refusal(c).State)
	}
}

func (s claimSuite) prepareAgain() {
	c := newClaim("k")
	s.expect(dedup.Applied, c)
	var starts sync.WaitGroup
	for range 4 {
		starts.Go(func() { assert.NoError(s, s.store.PrepareClaims(s.Context())) })
	}
	starts.Wait()
	assert.Equal(s, dedup.StateRunning, s.refusal(c).State)
}
