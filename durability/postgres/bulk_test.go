package postgres_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
)

// variety counts the values that an expression has in a table, which it then empties.
func variety(t *testing.T, store *postgres.Store, schema, table, expression string) (values int) {
	t.Helper()
	require.NoError(t, store.Pool().QueryRow(t.Context(), `
		WITH gone AS (DELETE FROM `+pgx.Identifier{schema, table}.Sanitize()+` RETURNING *)
		SELECT count(DISTINCT `+expression+`) FROM gone`).Scan(&values))
	return values
}

func TestClaimsInOneBatchKeepWhatSetsThemApart(t *testing.T) {
	options := fresh(t)
	store := prepared(t, options)
	for column, change := range map[string]func(*dedup.Change){
		"expires_at":   func(c *dedup.Change) { c.Lease *= 2 },
		"window_span":  func(c *dedup.Change) { c.Window *= 2 },
		"at_most_once": func(c *dedup.Change) { c.AtMostOnce = true },
		"operation":    func(c *dedup.Change) { c.Label.Operation = "other" },
	} {
		odd := newClaim(1)
		change(&odd)
		write(t, store, newClaim(2), odd, newClaim(3))
		assert.Equal(t, 2, variety(t, store, options.Schema, "claims", column), column)
	}

	done, replied := newClaim(1), newClaim(2)
	write(t, store, done, replied)
	done.Action, done.State = dedup.ActionSettle, dedup.StateDone
	replied.Action, replied.State, replied.Reply = dedup.ActionSettle, dedup.StateReplied, []byte("reply")
	write(t, store, done, replied)
	assert.Equal(t, 2, variety(t, store, options.Schema, "claims", "state"))
}

func TestEntriesInOneBatchKeepWhatSetsThemApart(t *testing.T) {
	options := fresh(t)
	store := open(t, options)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	for _, c := range []struct {
		column string
		change func(*durability.Entry)
	}{
		{"queue", func(e *durability.Entry) { e.Queue = "other" }},
		{"group_key", func(e *durability.Entry) { e.Group = "other" }},
		{"name", func(e *durability.Entry) { e.Name = "other" }},
		{"handler", func(e *durability.Entry) { e.Handler = "other" }},
		{"ticket", func(e *durability.Entry) { e.Ticket = "other" }},
		{"visible_at", func(e *durability.Entry) { e.At = time.Now().Add(time.Hour) }},
		{"visible_at", func(e *durability.Entry) { e.Delay = time.Hour }},
	} {
		plain := durability.Entry{Queue: "mail", Envelope: []byte("envelope")}
		odd := plain
		c.change(&odd)
		require.NoError(t, store.Enqueue(t.Context(), []durability.Entry{plain, odd, plain}))
		assert.Equal(t, 2, variety(t, store, options.Schema, "envelopes", c.column), c.column)
	}
}

func TestEnvelopesWaitOutALockThatClaimsWouldNot(t *testing.T) {
	options, ctx := fresh(t), t.Context()
	store, table := open(t, options), pgx.Identifier{options.Schema, "envelopes"}.Sanitize()
	require.NoError(t, store.PrepareEnvelopes(ctx))
	behindLock := func(work func() error) {
		ended := make(chan error, 1)
		require.NoError(t, pgx.BeginFunc(ctx, store.Pool(), func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `LOCK `+table)
			go func() { ended <- work() }()
			for outlasted := false; err == nil && !outlasted && len(ended) == 0; {
				err = tx.QueryRow(ctx, `
					SELECT EXISTS (SELECT FROM pg_locks WHERE relation = $1::regclass AND waitstart < clock_timestamp() - interval '200 ms')
					FROM pg_sleep(0.01)`, table).Scan(&outlasted)
			}
			return err
		}))
		require.NoError(t, <-ended)
	}

	behindLock(func() error {
		return store.Enqueue(ctx, []durability.Entry{{Queue: "mail", Envelope: []byte("envelope")}})
	})
	fetched, err := store.Fetch(ctx, "mail", 10, time.Hour)
	require.NoError(t, err)
	require.Len(t, fetched, 1)
	behindLock(func() error {
		_, err := store.Settle(ctx, []durability.Settlement{{Receipt: fetched[0].Receipt, Outcome: durability.Done}})
		return err
	})
	assert.Zero(t, variety(t, store, options.Schema, "envelopes", "sequence"))
}
