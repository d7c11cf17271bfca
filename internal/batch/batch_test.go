package batch_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/internal/batch"
)

const timeout = 5 * time.Second

// store answers each request with its negative, after the time that takes says.
type store struct {
	takes func(requests []int) time.Duration
	err   error

	mu      sync.Mutex
	writes  [][]int
	unknown []int
}

func (s *store) batcher(lanes int) *batch.Batcher[int, int] {
	return batch.New(batch.Config[int, int]{Lanes: lanes, Timeout: timeout, Write: s.write, Unknown: func(request int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unknown = append(s.unknown, request)
	}})
}

func (s *store) write(ctx context.Context, requests []int) (results []int, err error) {
	s.mu.Lock()
	s.writes = append(s.writes, slices.Clone(requests))
	takes := s.takes(requests)
	s.mu.Unlock()
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for _, request := range requests {
		results = append(results, -request)
	}
	return results, s.err
}

// settled returns what was written, and what was reported as unknown, once every write has ended.
func (s *store) settled() (writes [][]int, unknown []int) {
	time.Sleep(10 * timeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writes, s.unknown
}

func always(takes time.Duration) func([]int) time.Duration {
	return func([]int) time.Duration { return takes }
}

type outcome struct {
	result int
	err    error
	took   time.Duration
}

// ask returns once the request is waiting. The caller gives up after patience.
func ask(t *testing.T, b *batch.Batcher[int, int], request int, patience time.Duration) <-chan outcome {
	ended := make(chan outcome, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		start := time.Now()
		result, err := b.Do(ctx, request)
		ended <- outcome{result, err, time.Since(start)}
	}()
	synctest.Wait()
	return ended
}

func TestALoneCallerWaitsForNothingAndThoseWhoWaitShareAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{takes: always(time.Second)}
		b := s.batcher(1)
		first, second := ask(t, b, 1, time.Hour), ask(t, b, 2, time.Hour)
		withdrawn, last := ask(t, b, 3, time.Millisecond), ask(t, b, 4, time.Hour)
		assert.Equal(t, 3, b.Waiting())

		assert.Equal(t, outcome{-1, nil, time.Second}, <-first)
		assert.Equal(t, outcome{-2, nil, 2 * time.Second}, <-second)
		assert.Equal(t, outcome{0, context.DeadlineExceeded, time.Millisecond}, <-withdrawn)
		assert.Equal(t, outcome{-4, nil, 2 * time.Second}, <-last)
		writes, unknown := s.settled()
		assert.Equal(t, [][]int{{1}, {2, 4}}, writes)
		assert.Empty(t, unknown)
		assert.Zero(t, b.Waiting())
	})
}

func TestAStalledWriteHoldsUpOthersOnlyForAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const many = 40
		b := (&store{takes: func(requests []int) time.Duration {
			if len(requests) == many {
				return time.Hour
			}
			return time.Millisecond
		}}).batcher(2)
		ask(t, b, 1, time.Hour)
		ask(t, b, 2, time.Hour)
		var stalled <-chan outcome
		for range many {
			stalled = ask(t, b, 3, time.Hour)
		}
		time.Sleep(2 * time.Millisecond)

		got := <-ask(t, b, 4, time.Hour)
		assert.Equal(t, -4, got.result)
		assert.Less(t, got.took, 20*time.Millisecond)
		assert.Equal(t, outcome{0, batch.ErrTimeout, timeout}, <-stalled)
		time.Sleep(timeout)
	})
}

func TestAFailedWriteLeavesEachOfItsRequestsUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{takes: always(time.Second), err: errors.New("broken")}
		b := s.batcher(1)
		for _, ended := range []<-chan outcome{ask(t, b, 1, time.Hour), ask(t, b, 2, time.Hour), ask(t, b, 3, time.Hour)} {
			require.ErrorIs(t, (<-ended).err, s.err)
		}
		_, unknown := s.settled()
		assert.Equal(t, []int{1, 2, 3}, unknown)
	})
}

// A claim that is written for a caller who has gone must be released, and no other may be.
func TestExactlyTheRequestsWrittenButUnansweredAreUnknown(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			storeDice, dice := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			spans := []time.Duration{0, time.Millisecond, 30 * time.Millisecond, time.Second, 2 * timeout}
			s := &store{takes: func([]int) time.Duration { return spans[storeDice.IntN(len(spans))] }}
			b := s.batcher(1 + int(seed%2))
			var calls []<-chan outcome
			for request := range 300 {
				calls = append(calls, ask(t, b, request, spans[dice.IntN(len(spans))]))
				time.Sleep(spans[dice.IntN(3)] * time.Duration(dice.IntN(10)))
			}
			writes, unknown := s.settled()

			written := slices.Concat(writes...)
			var unanswered []int
			for request, ended := range calls {
				got := <-ended
				require.LessOrEqual(t, got.took, timeout)
				if got.err == nil {
					require.Equal(t, -request, got.result)
				} else if slices.Contains(written, request) {
					unanswered = append(unanswered, request)
				}
			}
			require.NotEmpty(t, unanswered)
			require.ElementsMatch(t, unanswered, unknown)
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(written))), len(written))
		})
	}
}

// Callers bound their number by Waiting, so it must count those who are still at the batcher's lock.
func TestCallersCountAsWaitingBeforeTheyHaveJoinedAGroup(t *testing.T) {
	const callers = 20
	open := make(chan struct{})
	b := batch.New(batch.Config[int, int]{
		Lanes: 1, Timeout: time.Hour,
		Write: func(_ context.Context, requests []int) ([]int, error) { <-open; return make([]int, len(requests)), nil },
		Bytes: func(int) int { <-open; return 0 }, // it is called under the lock
	})
	var calls sync.WaitGroup
	for request := range callers {
		calls.Go(func() {
			_, err := b.Do(t.Context(), request)
			assert.NoError(t, err)
		})
	}
	assert.Eventually(t, func() bool { return b.Waiting() == callers-1 }, 10*time.Second, time.Millisecond)
	close(open)
	calls.Wait()
	assert.Zero(t, b.Waiting())
}

func TestAWriteStaysWithinItsByteBudgetUnlessOneRequestIsLarger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{takes: always(time.Millisecond)}
		b := batch.New(batch.Config[int, int]{Lanes: 1, Timeout: timeout, Write: s.write, Bytes: func(mebibytes int) int { return mebibytes << 20 }})
		for _, mebibytes := range []int{1, 1, 3, 3, 9, 1} {
			ask(t, b, mebibytes, timeout)
		}
		writes, _ := s.settled()
		assert.Equal(t, [][]int{{1}, {1, 3}, {3}, {9}, {1}}, writes)
	})
}
