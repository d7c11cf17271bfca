package postgres_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/internal/testkit/testenv"
)

func incompressible(size int) []byte {
	envelope := make([]byte, size)
	_, _ = rand.Read(envelope)
	return envelope
}

func TestLargeMessagesArriveWholeAndWithinTheByteBudget(t *testing.T) {
	t.Parallel()
	store := storeWithTables(t, fresh(t))
	sizes := []int{10, 300_000, 10, 300_000, 2_000_000, 10}
	entries := entriesFor(len(sizes), func(i int, e *durability.Entry) { e.Envelope = incompressible(sizes[i]) })
	require.NoError(t, store.Enqueue(t.Context(), entries))
	for i, want := range [][]durability.Entry{entries[:3], entries[3:4], entries[4:5], entries[5:]} {
		fetched, more, err := store.FetchSelected(t.Context(), durability.Selection{Queue: "q", Limit: 10, Lease: time.Hour, MaxBytes: 500_000})
		require.NoError(t, err)
		require.Len(t, fetched, len(want))
		assert.Equal(t, i < 3, more)
		for j, d := range fetched {
			assert.Equal(t, want[j].MessageID, d.MessageID)
			assert.True(t, bytes.Equal(want[j].Envelope, d.Envelope))
		}
	}
}

func TestLargeDeadLettersAreReplayedInSeveralTransactions(t *testing.T) {
	t.Parallel()
	url, envelope := testenv.PostgresDatabase(t), incompressible(12<<20)
	store := storeWithTables(t, postgres.Options{URL: url})
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(5, func(_ int, e *durability.Entry) { e.Envelope, e.Failure = envelope, &durability.Failure{} })))
	replayed, err := store.ReplayDead(t.Context(), durability.DeadFilter{}, 4)
	require.NoError(t, err)
	assert.Equal(t, 4, replayed)
	assert.Equal(t, 2, numberFrom(t, operatorSession(t, url), `SELECT count(DISTINCT xmin::text) FROM gulo.envelopes`))
}

func TestAnInstanceFrozenInMidFetchDoesNotStallTheQueue(t *testing.T) {
	t.Parallel()
	url, envelope := testenv.PostgresDatabase(t), incompressible(2<<20)
	proxy, proxied := testenv.PostgresProxy(t, url)
	frozen, other := storeWithTables(t, postgres.Options{URL: proxied}), open(t, postgres.Options{URL: url})
	require.Empty(t, fetchUpTo(t, frozen, 1)) // its statements are prepared now
	require.NoError(t, other.Enqueue(t.Context(), entriesFor(12, func(i int, e *durability.Entry) { inOwnGroup(i, e); e.Envelope = envelope })))

	// The fetch is held at the groups' lock until its instance can no longer read.
	operator := operatorSession(t, url)
	runSQL(t, operator, `SELECT pg_advisory_lock(hashtextextended('q', 'gulo.changed_groups'::regclass::oid::int8))`)
	ended := inBackground(func() error {
		_, err := frozen.Fetch(t.Context(), "q", 12, time.Millisecond)
		return err
	})
	awaitRow(t, operator, `SELECT FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()`)
	proxy.Freeze()
	runSQL(t, operator, `SELECT pg_advisory_unlock_all()`)

	awaitRow(t, operator, `SELECT FROM gulo.envelopes WHERE token IS NOT NULL AND visible_at < now()`)
	assert.Len(t, fetchUpTo(t, other, 12), 12)
	proxy.Resume()
	assert.NoError(t, <-ended)
}

func TestPollingLeavesConnectionsForClaims(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresDatabase(t)
	store, operator := storeWithTables(t, postgres.Options{URL: url}), operatorSession(t, url)
	runSQL(t, operatorSession(t, url), `BEGIN`, `LOCK gulo.envelopes`) // each poll now takes seconds
	ctx, stop := context.WithCancel(t.Context())
	var polls sync.WaitGroup
	defer polls.Wait()
	defer stop()
	for i := range 200 {
		polls.Go(func() { _, _ = store.Fetch(ctx, strconv.Itoa(i), 1, time.Hour) })
	}
	awaitRow(t, operator, `SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database() HAVING count(*) >= 3`)
	assert.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, newClaim(1)))
}

func TestFinishingNeverWaitsForTheHandlersPool(t *testing.T) {
	t.Parallel()
	options := fresh(t)
	options.URL = with(t, options.URL, "pool_max_conns", "1")
	store := storeWithTables(t, options)
	require.NoError(t, pgx.BeginFunc(t.Context(), store.Pool(), func(pgx.Tx) error {
		claims := newClaims(2)
		write(t, store, claims...)
		assert.Equal(t, []dedup.Verdict{dedup.Applied, dedup.Applied}, write(t, store, withAction(dedup.ActionRenew, claims...)...))
		assert.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, withAction(dedup.ActionSettle, claims[0])...))
		assert.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, withAction(dedup.ActionRelease, claims[1])...))

		require.NoError(t, store.Enqueue(t.Context(), entriesFor(1, nil)))
		fetched := fetchUpTo(t, store, 1)
		leased, err := store.Renew(t.Context(), []durability.Receipt{fetched[0].Receipt}, time.Hour)
		assert.Equal(t, []bool{true}, leased)
		settleAs(t, store, durability.Done, durability.Failure{}, fetched)
		return err
	}))
}

func TestADueGroupAmongAHundredThousandDelayedOnesComesInTheFirstFetch(t *testing.T) {
	t.Parallel()
	store := storeWithTables(t, fresh(t))
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(100_001, func(i int, e *durability.Entry) {
		inOwnGroup(i, e)
		if i != 70_000 {
			e.Delay = time.Hour
		}
	})))
	began := time.Now()
	fetched := fetchUpTo(t, store, 10)
	t.Logf("the fetch took %s", time.Since(began))
	require.Len(t, fetched, 1)
	assert.Equal(t, "70000", fetched[0].Group)
}

func TestAQueueThatHasLongHadNoGroupsDeliversItsFirstAtOnce(t *testing.T) {
	t.Parallel()
	store := storeWithTables(t, fresh(t))
	for range 50 {
		require.Empty(t, fetchUpTo(t, store, 1))
	}
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(1, inOwnGroup)))
	assert.Len(t, fetchUpTo(t, store, 1), 1)
}

func TestAGroupStaysInOrderBesideABuildThatAdvancesItWithTheSchemasFunction(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresDatabase(t)
	store, older := storeWithTables(t, postgres.Options{URL: url}), operatorSession(t, url)
	late, err := store.Pool().Begin(t.Context())
	require.NoError(t, err)
	require.NoError(t, store.Outbox(late).Enqueue(t.Context(), entriesFor(1, inOwnGroup)))
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(1, inOwnGroup)))

	// The older build unblocks the second entry, and then the first becomes visible.
	runSQL(t, older, `BEGIN`, `SELECT gulo.advance_groups('q')`)
	require.NoError(t, late.Commit(t.Context()))
	var fetched []durability.Delivery
	ended := inBackground(func() (err error) {
		fetched, err = store.Fetch(t.Context(), "q", 10, time.Hour)
		return err
	})
	awaitRow(t, operatorSession(t, url), `SELECT FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()`)
	runSQL(t, older, `COMMIT`)
	require.NoError(t, <-ended)
	assert.Len(t, fetched, 1)
}
