package postgres_test

import (
	"crypto/rand"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
)

// A seal runs on a handler's connection, which has none of the settings that hold the store's own statements to their plans.
func TestTheCostOfSealsTakeoversAndTheInboxDoesNotDependOnStatistics(t *testing.T) {
	t.Parallel()
	const rows = 30_000
	m := newMeter(t)
	store := storeWithTables(t, m.options(t))
	fill := func() {
		require.NoError(t, store.Enqueue(t.Context(), entriesFor(rows, func(i int, e *durability.Entry) {
			inOwnGroup(i, e)
			throughInbox(i, e)
		})))
		write(t, store, newClaims(rows)...)
	}
	// The server settles on one plan for a statement after five runs.
	warm := func(store *postgres.Store) {
		for range 7 {
			sealsAndTakeovers(t, m, store)
		}
	}
	// Reading any of the tables whole takes more than 250 buffers.
	check := func(statistics string, store *postgres.Store) {
		warm(store)
		for name, cost := range sealsAndTakeovers(t, m, store) {
			assert.Less(t, cost, 200, "%s, with statistics from %s", name, statistics)
		}
	}

	fill()
	runSQL(t, m.conn, `DELETE FROM gulo.envelopes`, `DELETE FROM gulo.claims`, `DELETE FROM gulo.inbox`, `DELETE FROM gulo.changed_groups`, `VACUUM ANALYZE`)
	warm(store)
	fill()
	check("an empty table, and plans made then", store)
	check("an empty table", open(t, m.options(t)))
	runSQL(t, m.conn, `ANALYZE`)
	check("a full table", store)
}

func throughInbox(_ int, e *durability.Entry) {
	e.InboxKey, e.InboxRetention = []byte(rand.Text()), time.Hour
}

// sealsAndTakeovers returns the buffers that each kind of call takes for one row.
func sealsAndTakeovers(t *testing.T, m meter, store *postgres.Store) map[string]int {
	t.Helper()
	costs, ctx := map[string]int{}, t.Context()
	measure := func(name string, work func()) { costs[name] = m.buffers(t, work) }
	fetch := func(lease time.Duration) *durability.Receipt {
		fetched, err := store.Fetch(ctx, "measured", 1, lease)
		require.NoError(t, err)
		require.Len(t, fetched, 1)
		return &fetched[0].Receipt
	}
	for name, commit := range map[string]func(durability.Seal){
		"a seal on the store's connection": func(seal durability.Seal) { require.NoError(t, store.CommitSeal(ctx, seal)) },
		"a seal on a handler's connection": func(seal durability.Seal) {
			tx, err := store.Begin(ctx, sql.LevelDefault)
			require.NoError(t, err)
			require.NoError(t, tx.Commit(ctx, seal))
		},
	} {
		measure("a send through the inbox", func() {
			require.NoError(t, store.Enqueue(ctx, entriesFor(1, func(i int, e *durability.Entry) {
				throughInbox(i, e)
				e.Queue, e.Group = "measured", "measured"
			})))
		})
		claim := newClaim(1)
		lapsing := claim
		lapsing.Token, lapsing.Lease = 2, time.Millisecond
		write(t, store, lapsing)
		fetch(time.Millisecond)
		runSQL(t, m.conn, `SELECT pg_sleep(0.002)`) // both leases end, by the server's clock

		seal := durability.Seal{Entries: entriesFor(1, inOwnGroup), Claims: withAction(dedup.ActionSettle, claim)}
		measure("the takeover of a claim", func() { require.Equal(t, []dedup.Verdict{dedup.Applied}, write(t, store, claim)) })
		measure("the takeover of a message", func() { seal.Delivery = fetch(time.Hour) })
		measure(name, func() { commit(seal) })
	}
	measure("a sweep of claims", func() {
		_, err := store.SweepClaims(ctx, 10)
		require.NoError(t, err)
	})
	return costs
}
