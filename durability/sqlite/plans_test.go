package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/durability/storetest"
)

const (
	// mostPages is far more than any step needs, and far less than a scan of backlog rows.
	mostPages = 200
	backlog   = 30_000
)

func numbers(count int) string {
	return fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) `, count)
}

// addDelayedGroups adds groups to the queue "q" that are not due for a century.
func addDelayedGroups(t *testing.T, store *sqlite.Store, count int) {
	runSQL(t, store, numbers(count)+`
		INSERT INTO gulo_envelopes (queue, blocked, due_at, name, handler, message_id, group_key, ticket)
		SELECT 'q', 0, 5e15, 'test.message', 'ours', i, printf('the group of order %020d', i), printf('the ticket of order %020d', i) FROM n`)
}

// addRows adds rows to every table that a hot statement could scan.
func addRows(t *testing.T, store *sqlite.Store, count int) {
	addDelayedGroups(t, store, count)
	runSQL(t, store, numbers(count)+`
		INSERT INTO gulo_claims (id, token, state, at_most_once, window_span, claimed_at, expires_at, tenant, caller, operation, client_key)
		SELECT randomblob(40), 1, 3, 0, 1, 1, 5e15, '', '', 'test', i FROM n;
		`+numbers(count)+`INSERT INTO gulo_inbox SELECT randomblob(32), 5e15 FROM n`)
}

// eachHotStep runs every statement of ordinary traffic, and names each step once it has run.
func eachHotStep(t *testing.T, store *sqlite.Store, ran func(step string)) {
	ctx := t.Context()
	check := func(step string, err error) {
		require.NoError(t, err, step)
		ran(step)
	}
	first, second, ticketed, keyed := entryIn("q"), entryIn("q"), entryIn("q"), entryIn("q")
	first.Group, second.Group, ticketed.Ticket = "z", "z", "z"
	keyed.InboxKey, keyed.InboxRetention = []byte(keyed.MessageID), time.Microsecond
	for _, entry := range []durability.Entry{first, second, ticketed, keyed} {
		check("enqueue", store.Enqueue(ctx, []durability.Entry{entry}))
	}
	_, err := store.Cancel(ctx, "z")
	check("cancel", err)

	fetched, err := store.Fetch(ctx, "q", 10, time.Hour)
	check("fetch", err)
	require.Len(t, fetched, 2)
	_, err = store.Renew(ctx, []durability.Receipt{fetched[0].Receipt}, time.Hour)
	check("renew", err)
	_, err = store.Settle(ctx, []durability.Settlement{{Receipt: fetched[0].Receipt, Outcome: durability.Dead}})
	check("settle a group's first entry", err)
	_, err = store.Settle(ctx, []durability.Settlement{{Receipt: fetched[1].Receipt, Outcome: durability.Retry}})
	check("retry", err)
	_, err = store.ReplayDead(ctx, durability.DeadFilter{}, 10)
	check("replay", err)

	for range 3 {
		fetched, _, err = store.FetchSelected(ctx, durability.Selection{Queue: "q", Limit: 1, Lease: time.Hour, Only: []string{"ours"}})
		check("fetch by handler", err)
		require.Len(t, fetched, 1)
		tx, err := store.Begin(ctx, sql.LevelDefault)
		require.NoError(t, err)
		check("seal", tx.Commit(ctx, durability.Seal{Delivery: &fetched[0].Receipt}))
	}

	kept, released := freshClaim(), freshClaim()
	kept.Window = time.Microsecond
	for _, change := range []dedup.Change{
		kept, released, withToken(kept, 2), {Action: dedup.ActionRenew, ID: kept.ID, Token: 1, Lease: time.Hour},
		replyTo(kept, nil), replyTo(kept, nil), {Action: dedup.ActionRelease, ID: released.ID, Token: 1},
	} {
		_, err = store.WriteClaims(ctx, []dedup.Change{change})
		check(fmt.Sprint("claim action ", change.Action), err)
	}
	_, err = store.FindClaims(ctx, "key", 10)
	check("find claims", err)
	_, err = store.SweepClaims(ctx, 10)
	check("sweep claims", err)
	_, err = store.SweepEnvelopes(ctx, 10)
	check("sweep the inbox", err)
	_, err = store.QueueNames(ctx)
	check("name the queues", err)
}

func TestNoHotStatementScansWhateverTheStatisticsSay(t *testing.T) {
	t.Parallel()
	for name, rowsAnalyzed := range map[string]int{"empty": 0, "one row": 1, "a few rows": 4, "huge": backlog} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := fresh(t)
			loader := openPrepared(t, options)
			if rowsAnalyzed > 0 {
				addRows(t, loader, rowsAnalyzed)
			}
			runSQL(t, loader, `ANALYZE`)
			if rowsAnalyzed < backlog {
				addRows(t, loader, backlog)
			}

			store := openPrepared(t, options) // a connection reads the statistics as it opens
			eachHotStep(t, store, func(string) { sqlite.PagesRead(t, store) })
			eachHotStep(t, store, func(step string) { assert.Less(t, sqlite.PagesRead(t, store), mostPages, step) })
		})
	}
}

func TestAnOldReaderDoesNotMakeStatementsDearer(t *testing.T) {
	t.Parallel()
	store := openPrepared(t, fresh(t))
	old, err := store.DB().BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
	require.NoError(t, err)
	defer old.Rollback()
	require.NoError(t, old.QueryRowContext(t.Context(), `SELECT count(*) FROM gulo_envelopes`).Scan(new(int)))

	addRows(t, store, backlog)
	runSQL(t, store, `UPDATE gulo_envelopes SET due_at = 0, group_key = ''; DELETE FROM gulo_envelopes`)

	eachHotStep(t, store, func(string) { sqlite.PagesRead(t, store) })
	eachHotStep(t, store, func(step string) { assert.Less(t, sqlite.PagesRead(t, store), mostPages, step) })
}

func TestOneDueGroupIsFoundAmongAHundredThousandDelayed(t *testing.T) {
	t.Parallel()
	store, due := openPrepared(t, fresh(t)), entryIn("q")
	addDelayedGroups(t, store, 100_000)
	due.Group = "due"
	require.NoError(t, store.Enqueue(t.Context(), []durability.Entry{due}))
	sqlite.PagesRead(t, store)

	fetched := fetchFrom(t, store, durability.Selection{Queue: "q"})

	require.Len(t, fetched, 1)
	assert.Equal(t, "due", fetched[0].Group)
	assert.Less(t, sqlite.PagesRead(t, store), mostPages)
}

func TestOtherHandlersEntriesDoNotSlowASelection(t *testing.T) {
	t.Parallel()
	store := openPrepared(t, fresh(t))
	addDelayedGroups(t, store, backlog)
	runSQL(t, store, `UPDATE gulo_envelopes SET due_at = 0, handler = 'foreign'`)

	for _, selection := range []durability.Selection{{Queue: "q", Only: []string{"ours"}}, {Queue: "q", Except: []string{"foreign"}}} {
		require.NoError(t, store.Enqueue(t.Context(), []durability.Entry{entryIn("q")}))
		sqlite.PagesRead(t, store)
		assert.Len(t, fetchFrom(t, store, selection), 1)
		assert.Less(t, sqlite.PagesRead(t, store), mostPages)
	}
}

// withoutHandlerIndex has the indexes of format 1.
type withoutHandlerIndex struct{ *sqlite.Store }

func (s withoutHandlerIndex) PrepareEnvelopes(ctx context.Context) error {
	err := s.Store.PrepareEnvelopes(ctx)
	if err == nil {
		_, err = s.DB().ExecContext(ctx, `DROP INDEX IF EXISTS gulo_envelopes_handler`)
	}
	return err
}

func TestConformanceWithTheIndexesOfFormat1(t *testing.T) {
	storetest.Run(t, func(t *testing.T) durability.Store { return withoutHandlerIndex{open(t, fresh(t))} })
}
