package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	"github.com/gulobus/gulo/test/chaos/shop"
)

// steadyLease is for an owner that must keep its claim on a busy machine, where a commit can stall for seconds.
const steadyLease = 12 * time.Second

func TestARetryRunsOnceTheLeaseOfAKilledOwnerLapses(t *testing.T) {
	s := newScene(t)
	b, a := s.start(shop.Config{}), s.start(shop.Config{Pace: shop.Deaf, Lease: steadyLease})
	order := shop.Order{Key: "k", Sends: 2}
	first := s.begin(overGRPC, a, order)

	a.Kill()

	_, err := s.order(overHTTP, b, order)
	require.ErrorIs(t, err, dedup.ErrInFlight)
	_, err = first()
	require.Error(t, err)
	retried := s.insist(b, order)
	assert.False(t, retried.replayed)
	s.requireOneEffectEach(map[string]string{"k": retried.receipt})
}

func TestAnOwnerFrozenPastItsLeaseChangesNothing(t *testing.T) {
	for name, verdict := range map[string]syscall.Signal{"it wakes and succeeds": syscall.SIGUSR1, "it wakes and fails": syscall.SIGUSR2} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			b, a := s.start(shop.Config{}), s.start(shop.Config{Pace: shop.Deaf})
			order := shop.Order{Key: "k", Sends: 2}
			first := s.begin(overHTTP, a, order)
			require.NoError(t, a.Signal(syscall.SIGSTOP))
			winner := s.insist(b, order)

			require.NoError(t, a.Signal(verdict))
			require.NoError(t, a.Signal(syscall.SIGCONT))

			_, err := first()
			require.Error(t, err)
			if verdict == syscall.SIGUSR1 {
				require.ErrorIs(t, err, dedup.ErrInFlight)
			}
			require.NoError(t, stop(t.Context(), a, 0)) // so that any late release has been made
			assert.Equal(t, answer{winner.receipt, true}, s.insist(b, order))
			s.requireOneEffectEach(map[string]string{"k": winner.receipt})
		})
	}
}

func TestAMessageRedeliveredWhileItRunsOutlivesItsFirstOwner(t *testing.T) {
	s := newScene(t)
	// With its one worker held, A leaves every further copy to B.
	a := s.start(shop.Config{Pace: shop.Deaf, Lease: steadyLease, Workers: 1})
	order := shop.Order{Key: "k", Sends: 2}
	publish := func(id string) {
		require.NoError(t, s.client.publish(t.Context(), shop.Replayed{}.MessageName(), order, nats.Header{"Gulo-Id": {id}}))
	}
	publish("first")
	s.awaitHolding(a, order)
	s.start(shop.Config{})

	publish("first")  // as the broker redelivers it
	publish("second") // as its sender does
	s.await(func() error {
		waiting, err := s.store.ScheduledEntries(t.Context(), 10)
		require.NoError(t, err)
		books, err := shop.ReadBooks(t.Context(), s.store.Pool(), s.schema)
		require.NoError(t, err)
		require.Empty(t, books.Effects, "B took over from A, which is alive:\n%s", lastWords(a))
		if !slices.ContainsFunc(waiting, func(e durability.Entry) bool { return e.MessageID == "second" }) {
			return errors.New("B has not put its copy back")
		}
		return nil
	})
	a.Kill()

	s.requireOneEffectEach(map[string]string{"k": ""})
}

func TestEveryMessageOfARelayKilledHalfwayHasOneEffect(t *testing.T) {
	s := newScene(t)
	proxy := testenv.Proxy(t, s.broker.Addr())
	a := s.start(shop.Config{NATSURL: "nats://" + proxy.Addr()})
	// A publishes its 500th message, never hears of it, and cannot come back to finish.
	proxy.Refuse()
	halfway := proxy.DropAnswerTo([]byte(`"number":500}`))
	placed := s.insist(a, shop.Order{Key: "k", Sends: 1 + 1000})
	select {
	case <-halfway:
	case <-time.After(patience):
		t.Fatal("the relay did not get halfway")
	}

	a.Kill()

	left, err := s.backlog(t.Context())
	require.NoError(t, err)
	require.Positive(t, left.Ready+left.Running+left.Scheduled)
	s.start(shop.Config{})
	books := s.requireOneEffectEach(map[string]string{"k": placed.receipt})
	assert.Len(t, books.FollowUps, 1+1000)
}

func TestAMessageThatAlwaysCrashesItsProcessBecomesADeadLetter(t *testing.T) {
	const maxCrashes = 3
	s := newScene(t)
	a := s.start(shop.Config{Lease: lease / 2, MaxCrashes: maxCrashes})
	_, err := s.order(overStream, a, shop.Order{Key: "poison", Poison: true})
	require.NoError(t, err)

	var dead []durability.DeadLetter
	s.await(func() error {
		require.NoError(t, a.Start(t.Context())) // as a supervisor would
		dead, err = s.store.DeadLetters(t.Context(), durability.DeadFilter{}, 10)
		require.NoError(t, err)
		if len(dead) == 0 {
			return fmt.Errorf("there is no dead letter:\n%s", lastWords(a))
		}
		return nil
	})

	require.Len(t, dead, 1)
	assert.Equal(t, "CRASHED", dead[0].Failure.Reason)
	assert.Contains(t, string(dead[0].Envelope), `"key":"poison"`)
	crashes := bytes.Count(a.Log(), []byte(shop.CrashingLine))
	assert.Positive(t, crashes)
	assert.LessOrEqual(t, crashes, maxCrashes)
	_, err = s.store.DiscardDead(t.Context(), durability.DeadFilter{}, 1)
	require.NoError(t, err)
	s.requireOneEffectEach(map[string]string{"good": s.insist(a, shop.Order{Key: "good"}).receipt})
}
