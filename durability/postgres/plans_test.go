package postgres_test

import (
	"slices"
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

// meter counts the buffers that a server's statements touch.
type meter struct {
	url  string
	conn *pgx.Conn
}

// newMeter starts a server whose statistics change only when a test says so.
func newMeter(t *testing.T) meter {
	t.Helper()
	url := testenv.PostgresServer(t, "shared_preload_libraries=pg_stat_statements", "autovacuum=off", "fsync=off").URL()
	m := meter{url, operatorSession(t, url)}
	runSQL(t, m.conn, `CREATE EXTENSION pg_stat_statements`)
	return m
}

// options keep a store to one session in each pool, since a new session also
// reads the catalog. A NOTIFY in the background would push a call onto another.
func (m meter) options(t *testing.T) postgres.Options {
	t.Helper()
	return postgres.Options{URL: with(t, m.url, "pool_max_conns", "1"), DisableListen: true}
}

func (m meter) buffers(t *testing.T, work func()) int {
	t.Helper()
	runSQL(t, m.conn, `SELECT pg_stat_statements_reset()`)
	work()
	return numberFrom(t, m.conn, `SELECT sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements`)
}

func TestCostInBuffers(t *testing.T) {
	t.Parallel()
	url := newMeter(t).url
	for name, test := range map[string]func(*testing.T, meter){
		"does not depend on statistics":           costDoesNotDependOnStatistics,
		"stays level under an old snapshot":       costStaysLevelUnderAnOldSnapshot,
		"ignores other handlers' entries":         costIgnoresOtherHandlersEntries,
		"of queue names ignores a queue's length": costOfQueueNamesIgnoresLength,
	} {
		t.Run(name, func(t *testing.T) {
			m := meter{url, operatorSession(t, url)}
			runSQL(t, m.conn, `DROP SCHEMA IF EXISTS gulo CASCADE`)
			test(t, m)
		})
	}
}

// hotStatements returns the buffers that each kind of call takes for n rows.
func hotStatements(t *testing.T, m meter, store *postgres.Store, n int) map[string]int {
	t.Helper()
	costs, ctx := map[string]int{}, t.Context()
	measure := func(name string, work func()) { costs[name] = m.buffers(t, work) }
	claims, released := newClaims(n), newClaims(n)
	measure("claim", func() { write(t, store, claims...) })
	measure("renew claim", func() { write(t, store, withAction(dedup.ActionRenew, claims...)...) })
	measure("settle claim", func() { write(t, store, withAction(dedup.ActionSettle, claims...)...) })
	measure("replay", func() { write(t, store, claims...) })
	write(t, store, released...)
	measure("release", func() { write(t, store, withAction(dedup.ActionRelease, released...)...) })

	var fetched []durability.Delivery
	fetch := func() {
		var err error
		fetched, err = store.Fetch(ctx, "measured", n, time.Hour)
		require.NoError(t, err)
		require.Len(t, fetched, n)
	}
	entries := entriesFor(n, func(i int, e *durability.Entry) {
		inOwnGroup(i, e)
		e.Queue, e.Ticket, e.Envelope = "measured", "measured", make([]byte, 20_000)
	})
	measure("enqueue", func() { require.NoError(t, store.Enqueue(ctx, entries)) })
	measure("fetch", fetch)
	measure("renew", func() {
		receipts := make([]durability.Receipt, n)
		for i, d := range fetched {
			receipts[i] = d.Receipt
		}
		_, err := store.Renew(ctx, receipts, time.Hour)
		require.NoError(t, err)
	})
	measure("cancel", func() {
		_, err := store.Cancel(ctx, "measured")
		require.NoError(t, err)
	})
	measure("retry", func() { settleAs(t, store, durability.Retry, durability.Failure{}, fetched) })
	fetch()
	measure("done", func() { settleAs(t, store, durability.Done, durability.Failure{}, fetched) })
	require.NoError(t, store.Enqueue(ctx, entries))
	fetch()
	measure("dead", func() { settleAs(t, store, durability.Dead, durability.Failure{}, fetched) })
	measure("sweep", func() {
		_, err := store.SweepEnvelopes(ctx, n)
		require.NoError(t, err)
	})
	return costs
}

func costDoesNotDependOnStatistics(t *testing.T, m meter) {
	const rows = 30_000
	store := storeWithTables(t, m.options(t))
	fill := func() {
		require.NoError(t, store.Enqueue(t.Context(), entriesFor(rows, func(i int, e *durability.Entry) {
			e.Group, e.Ticket = e.MessageID, e.MessageID
		})))
		write(t, store, newClaims(rows)...)
	}
	// Reading either table or its primary key whole takes more than 500 buffers.
	check := func(statistics string, store *postgres.Store) {
		for _, n := range []int{1, 4} {
			hotStatements(t, m, store, n) // a new session reads the catalog
			for name, cost := range hotStatements(t, m, store, n) {
				assert.Less(t, cost, 400, "%s of %d rows, with statistics from %s", name, n, statistics)
			}
		}
	}

	// A busy queue's table has pages but, at many moments, no rows.
	fill()
	runSQL(t, m.conn, `DELETE FROM gulo.envelopes`, `DELETE FROM gulo.claims`, `DELETE FROM gulo.changed_groups`, `VACUUM (ANALYZE, TRUNCATE false)`)
	hotStatements(t, m, store, 1)
	hotStatements(t, m, store, 4)
	fill()
	check("an empty table, and plans made then", store)
	check("an empty table", open(t, m.options(t)))
	runSQL(t, m.conn, `ANALYZE`)
	check("a full table", store)
}

// medianFetch measures fetches of a few new entries each.
func medianFetch(t *testing.T, m meter, store *postgres.Store, selection durability.Selection, shape func(int, *durability.Entry)) int {
	t.Helper()
	selection.Queue, selection.Limit, selection.Lease = "q", 10, time.Hour
	costs := make([]int, 21)
	for i := range costs {
		require.NoError(t, store.Enqueue(t.Context(), entriesFor(2, shape)))
		var fetched []durability.Delivery
		costs[i] = m.buffers(t, func() {
			var err error
			fetched, _, err = store.FetchSelected(t.Context(), selection)
			require.NoError(t, err)
		})
		settleAs(t, store, durability.Done, durability.Failure{}, fetched)
	}
	slices.Sort(costs)
	return costs[len(costs)/2]
}

func costStaysLevelUnderAnOldSnapshot(t *testing.T, m meter) {
	store := storeWithTables(t, m.options(t))
	runSQL(t, operatorSession(t, m.url), `BEGIN ISOLATION LEVEL REPEATABLE READ`, `SELECT 1`)
	var groups int
	inNewGroup := func(_ int, e *durability.Entry) { groups++; inOwnGroup(groups, e) }
	before := medianFetch(t, m, store, durability.Selection{}, inNewGroup)

	// This is what handled messages leave behind.
	runSQL(t, m.conn, `
		INSERT INTO gulo.envelopes (visible_at, blocked, queue, group_key, name, handler, message_id, ticket)
		SELECT now() - random() * interval '10 minutes', false, 'q', 'old' || n, '', '', '', '' FROM generate_series(1, 20000) AS n`,
		`DELETE FROM gulo.envelopes`)
	store = open(t, m.options(t))
	for numberFrom(t, m.conn, `SELECT count(*) FROM gulo.changed_groups`) > 0 {
		fetchUpTo(t, store, 1)
	}
	after := medianFetch(t, m, store, durability.Selection{}, inNewGroup)
	t.Logf("a fetch took %d buffers at first, and %d after 20,000 messages", before, after)
	assert.Less(t, after, before+300)

	require.NoError(t, store.Enqueue(t.Context(), entriesFor(1, func(_ int, e *durability.Entry) {
		e.MessageID, e.At = "behind the cursor", time.Now().Add(-time.Hour)
	})))
	require.Eventually(t, func() bool {
		return slices.ContainsFunc(fetchUpTo(t, store, 100), func(d durability.Delivery) bool { return d.MessageID == "behind the cursor" })
	}, generousWait, checkEvery)
}

func costIgnoresOtherHandlersEntries(t *testing.T, m meter) {
	store := storeWithTables(t, m.options(t))
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(30_000, func(_ int, e *durability.Entry) {
		e.Handler, e.At = "another", time.Now().Add(-time.Minute)
	})))
	assert.Less(t, medianFetch(t, m, store, durability.Selection{Only: []string{"ship"}}, nil), 200)
}

func costOfQueueNamesIgnoresLength(t *testing.T, m meter) {
	store := storeWithTables(t, m.options(t))
	require.NoError(t, store.Enqueue(t.Context(), entriesFor(20_000, func(i int, e *durability.Entry) {
		if i%2 == 0 {
			e.Queue, e.Group = "grouped", "g"
		}
	})))
	assert.Less(t, m.buffers(t, func() {
		names, err := store.QueueNames(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []string{"grouped", "q"}, names)
	}), 50)
}
