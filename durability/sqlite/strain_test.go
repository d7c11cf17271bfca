package sqlite_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
)

func TestIdleQueuesArePolledWithoutTheWriteLock(t *testing.T) {
	t.Parallel()
	store := openPrepared(t, fresh(t))
	takeWriteLock(t, store)
	ctx, cancel := context.WithTimeout(t.Context(), longWait)
	defer cancel()
	for i := range 200 {
		fetched, err := store.Fetch(ctx, fmt.Sprint(i), 10, time.Hour)
		require.NoError(t, err)
		require.Empty(t, fetched)
	}
}

func TestClaimsDoNotWaitBehindPolling(t *testing.T) {
	t.Parallel()
	store, claim := openPrepared(t, fresh(t)), freshClaim()
	sqlite.OccupyPollers(t, store)

	applyChanges(t, store, claim)
	takeWriteLock(t, store)
	applyChanges(t, store, dedup.Change{Action: dedup.ActionRenew, ID: claim.ID, Token: claim.Token, Lease: time.Hour})
}

func TestABatchOfRepeatsReadsABoundedSizeOfReplies(t *testing.T) {
	t.Parallel()
	store := openPrepared(t, fresh(t))
	reply := bytes.Repeat([]byte{'x'}, 4<<20)
	var repeats []dedup.Change
	for range 6 {
		claim := freshClaim()
		applyChanges(t, store, claim, replyTo(claim, reply))
		repeats = append(repeats, withToken(claim, 2))
	}

	answers, err := store.WriteClaims(t.Context(), repeats)

	require.NoError(t, err)
	assert.Equal(t, dedup.Refused, answers[3].Verdict)
	assert.Equal(t, dedup.Answer{Verdict: dedup.Busy}, answers[4])
	assert.Len(t, answerTo(t, store, repeats[4]).Record.Reply, len(reply))
}

func TestBigDeadLettersAreReplayedInCommitsOfBoundedSize(t *testing.T) {
	t.Parallel()
	options := fresh(t)
	store, dead := openPrepared(t, options), entryIn("q")
	dead.Envelope, dead.Failure = make([]byte, 4<<20), &durability.Failure{Reason: "BROKEN"}
	for range 10 {
		require.NoError(t, store.Enqueue(t.Context(), []durability.Entry{dead}))
	}

	replayed, err := store.ReplayDead(t.Context(), durability.DeadFilter{}, 100)

	require.NoError(t, err)
	assert.Equal(t, 10, replayed)
	log, err := os.Stat(options.Path + "-wal") // it has held each commit whole
	require.NoError(t, err)
	assert.Less(t, log.Size(), int64(24<<20))
}

// Two stores on one file lock it as two processes do.
func TestAnOwnerThatWasKeptFromTheLockStillFinishes(t *testing.T) {
	t.Parallel()
	for _, rivalIs := range []string{"the holder", "a bystander"} {
		t.Run(rivalIs, func(t *testing.T) {
			t.Parallel()
			options, claim := fresh(t), freshClaim()
			owner, holder := openPrepared(t, options), openPrepared(t, options)
			rival := holder
			if rivalIs == "a bystander" {
				rival = openPrepared(t, options)
			}
			require.NoError(t, owner.Enqueue(t.Context(), []durability.Entry{entryIn("q"), entryIn("q")}))
			applyChanges(t, owner, claim)
			fetched := fetchFrom(t, owner, durability.Selection{Queue: "q"})

			// The leases are cut short only now, so that they end within the stall.
			tx, err := holder.DB().BeginTx(t.Context(), nil)
			require.NoError(t, err)
			ends := time.Now().Add(3 * time.Second)
			_, err = tx.ExecContext(t.Context(), fmt.Sprintf(
				`UPDATE gulo_envelopes SET leased_until = %[1]d; UPDATE gulo_claims SET expires_at = %[1]d`, ends.UnixMicro()))
			require.NoError(t, err)
			require.NoError(t, tx.Commit())
			release := takeWriteLock(t, holder)
			for time.Now().Before(ends) {
				require.Equal(t, dedup.Busy, answerTo(t, rival, freshClaim()).Verdict)
			}
			release()

			assert.Empty(t, fetchFrom(t, rival, durability.Selection{Queue: "q"}))
			assert.Equal(t, dedup.StateRunning, answerTo(t, rival, withToken(claim, 2)).Record.State)
			applyChanges(t, owner, replyTo(claim, nil))
			owned, err := owner.Settle(t.Context(), []durability.Settlement{{Receipt: fetched[0].Receipt, Outcome: durability.Done}})
			require.NoError(t, err)
			assert.Equal(t, []bool{true}, owned)

			// What its owner leaves alone moves on after all.
			assert.Eventually(t, func() bool {
				taken, err := rival.Fetch(t.Context(), "q", 10, time.Hour)
				return err == nil && len(taken) == 1
			}, longWait, pollGap)
		})
	}
}

func TestAFrozenWriterStopsNewWorkButNotRepeatsAndIsReported(t *testing.T) {
	t.Parallel()
	options, done := fresh(t), freshClaim()
	frozen, store := openPrepared(t, options), openPrepared(t, options)
	applyChanges(t, store, done, replyTo(done, []byte("reply")))
	thaw := takeWriteLock(t, frozen)

	assert.Equal(t, "reply", string(answerTo(t, store, withToken(done, 2)).Record.Reply))
	assert.Equal(t, dedup.Busy, answerTo(t, store, freshClaim()).Verdict)
	ctx, cancel := context.WithTimeout(t.Context(), pollGap)
	defer cancel()
	require.ErrorIs(t, store.Enqueue(ctx, []durability.Entry{entryIn("q")}), context.DeadlineExceeded)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		err := store.Ping(t.Context())
		assert.ErrorIs(c, err, durability.ErrUnavailable)
		assert.ErrorContains(c, err, "look for a process that is stopped")
	}, longWait, 10*pollGap)

	thaw()
	require.NoError(t, store.Ping(t.Context()))
	applyChanges(t, store, freshClaim())
}
