package dedup_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/postgres"
)

func TestFiftyRepeatsOnTwoInstancesGiveOneRunAndEqualAnswers(t *testing.T) {
	onEachWire(t, func(t *testing.T, serve serveFunc) {
		s, slow := postgresShop(t, ""), newGate(t)
		var (
			runs      atomic.Int32
			processes [2]process
			instances [2]client
		)
		for i := range instances {
			processes[i] = start(t, s.store, dedup.EngineOptions{})
			instances[i] = serve(t, processes[i].Engine, dedup.Idempotent(dedup.Wait(patience)), func(context.Context) (string, error) {
				run := runs.Add(1)
				slow.pass()
				return fmt.Sprint("run ", run), nil
			})
		}
		answers := make(chan string, 51)
		for i := range cap(answers) {
			go func() { answers <- instances[i%2](t.Context(), "k") }()
		}
		eventually(t, func() bool { return processes[0].Waiters()+processes[1].Waiters() == 50 }, "all but one wait")
		slow.open()
		for range cap(answers) {
			assert.Equal(t, "run 1", receive(t, answers))
		}
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestTenThousandWaitersHoldNoConnection(t *testing.T) {
	const waiters = 10_000
	s := postgresShop(t, "")
	a, b := start(t, s.store, dedup.EngineOptions{}), start(t, s.store, dedup.EngineOptions{})
	policy := dedup.Idempotent(dedup.Wait(5 * patience))
	original, _ := running(t, a.guard(t, policy), "k", "first", nil)
	guard, answers := b.guard(t, policy), make(chan outcome, waiters)
	for range waiters {
		go func() { answers <- call(t.Context(), guard, "k", replying("again")) }()
	}
	eventually(t, func() bool { return b.Waiters() == waiters }, "all wait")

	assert.Zero(t, s.store.(*postgres.Store).Pool().Stat().AcquiredConns())
	require.NoError(t, call(t.Context(), guard, "another key", succeed).err, "the store's three connections are free")
	original.open()
	for range waiters {
		require.Equal(t, "first", string(receive(t, answers).Reply))
	}
	assert.Zero(t, b.Waiters())
}

// twoInstances runs a test in virtual time, with two guards on one store in memory.
func twoInstances(t *testing.T, policy dedup.Policy, test func(t *testing.T, a *dedup.Guard, b process, guard *dedup.Guard)) {
	synctest.Test(t, func(t *testing.T) {
		store := &inMemory{}
		b := start(t, store, dedup.EngineOptions{})
		test(t, start(t, store, dedup.EngineOptions{}).guard(t, policy), b, b.guard(t, policy))
	})
}

func TestWaitersOfOneKeyShareOnePollAndAreBounded(t *testing.T) {
	twoInstances(t, dedup.Idempotent(dedup.Wait(time.Hour)), func(t *testing.T, a *dedup.Guard, b process, guard *dedup.Guard) {
		const bound = 16_384
		original, _ := running(t, a, "k", "first", nil)
		answers := make(chan outcome, bound+3)
		for range cap(answers) {
			go func() { answers <- call(t.Context(), guard, "k", replying("again")) }()
		}
		time.Sleep(time.Second)
		require.Len(t, answers, 3)
		for range 3 {
			require.ErrorIs(t, (<-answers).err, dedup.ErrInFlight)
		}
		before := b.link.claims.Load()
		time.Sleep(10 * time.Second)
		assert.InDelta(t, 50, b.link.claims.Load()-before, 1)

		original.open()
		for range bound {
			require.Equal(t, "first", string((<-answers).Reply))
		}
	})
}

func TestManyAwaitedKeysArePolledAtABoundedRate(t *testing.T) {
	twoInstances(t, dedup.Deduplicated(dedup.Wait(time.Hour)), func(t *testing.T, a *dedup.Guard, b process, guard *dedup.Guard) {
		var calls sync.WaitGroup
		gates := make([]*gate, 2000)
		for i := range gates {
			gates[i], _ = running(t, a, fmt.Sprint(i), "", nil)
			calls.Go(func() { assert.ErrorIs(t, call(t.Context(), guard, fmt.Sprint(i), succeed).err, dedup.ErrDuplicate) })
		}
		time.Sleep(2 * time.Second)
		before := b.link.claims.Load()
		time.Sleep(3 * time.Second)
		assert.LessOrEqual(t, b.link.claims.Load()-before, int64(3*2100))
		for _, g := range gates {
			g.open()
		}
		calls.Wait()
	})
}

func TestWhenTheOriginalFailsOneWaiterRuns(t *testing.T) {
	twoInstances(t, dedup.Idempotent(dedup.Wait(time.Minute)), func(t *testing.T, a *dedup.Guard, _ process, guard *dedup.Guard) {
		original, _ := running(t, a, "k", "", errors.New("declined"))
		var runs atomic.Int32
		answers := make(chan outcome, 20)
		for i := range cap(answers) {
			go func() {
				answers <- call(t.Context(), []*dedup.Guard{a, guard}[i%2], "k", func(context.Context) ([]byte, error) {
					time.Sleep(time.Second)
					return fmt.Append(nil, "run ", runs.Add(1)), nil
				})
			}()
		}
		time.Sleep(time.Second)
		original.open()
		for range cap(answers) {
			assert.Equal(t, "run 1", string((<-answers).Reply))
		}
	})
}

func TestAWaitEndsAtItsLimitWithItsCallerOrAtAStop(t *testing.T) {
	twoInstances(t, dedup.Idempotent(dedup.Wait(3*time.Second)), func(t *testing.T, a *dedup.Guard, b process, guard *dedup.Guard) {
		running(t, a, "k", "first", nil)
		waitsFor := func(ctx context.Context, want time.Duration, refusal error) {
			began := time.Now()
			var calls sync.WaitGroup
			for _, g := range slices.Repeat([]*dedup.Guard{guard}, 3) {
				calls.Go(func() { assert.ErrorIs(t, call(ctx, g, "k", succeed).err, refusal) })
			}
			calls.Wait()
			assert.InDelta(t, want, time.Since(began), float64(100*time.Millisecond))
			assert.Zero(t, b.Waiters())
		}
		waitsFor(t.Context(), 3*time.Second, dedup.ErrInFlight)
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		waitsFor(impatient, time.Second, context.DeadlineExceeded)
		time.AfterFunc(2*time.Second, func() { assert.NoError(t, b.Stop(t.Context())) })
		waitsFor(t.Context(), 2*time.Second, dedup.ErrInFlight)
	})
}

func TestAWaiterOutlastsAnOutage(t *testing.T) {
	twoInstances(t, dedup.Idempotent(dedup.Wait(time.Minute)), func(t *testing.T, a *dedup.Guard, b process, guard *dedup.Guard) {
		original, _ := running(t, a, "k", "first", nil)
		repeat := inBackground(func() outcome { return call(t.Context(), guard, "k", succeed) })
		time.Sleep(time.Second)
		b.link.cut()
		original.open()
		time.Sleep(5 * time.Second)
		b.link.mend()
		assert.Equal(t, "first", string((<-repeat).Reply))
	})
}

func TestCallsThatWouldGainNothingDoNotWait(t *testing.T) {
	policy := dedup.Idempotent(dedup.Wait(time.Hour), dedup.RejectChangedPayload())
	twoInstances(t, policy, func(t *testing.T, a *dedup.Guard, _ process, guard *dedup.Guard) {
		payload := func(b byte) func() ([32]byte, error) { return func() ([32]byte, error) { return [32]byte{b}, nil } }
		began := time.Now()
		_, err := a.Do(t.Context(), dedup.Call{Key: "k", Fingerprint: payload(1)}, func(ctx context.Context) ([]byte, error) {
			_, err := a.Do(ctx, dedup.Call{Key: "k", Fingerprint: payload(1)}, succeed)
			assert.ErrorIs(t, err, dedup.ErrInFlight, "a call within the original")
			_, err = guard.Do(t.Context(), dedup.Call{Key: "k", Fingerprint: payload(1), Queued: true}, succeed)
			assert.ErrorIs(t, err, dedup.ErrInFlight, "a queued delivery")
			_, err = guard.Do(t.Context(), dedup.Call{Key: "k", Fingerprint: payload(2)}, succeed)
			assert.ErrorIs(t, err, dedup.ErrKeyReused)
			return nil, nil
		})
		require.NoError(t, err)
		assert.Less(t, time.Since(began), time.Second)
	})
}

type Checkout struct{}

func (Checkout) MessageName() string { return "shop.checkout" }
