package sqlite_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
)

const (
	longWait = time.Minute
	pollGap  = 10 * time.Millisecond
)

func openPrepared(t *testing.T, options sqlite.Options) *sqlite.Store {
	t.Helper()
	store := open(t, options)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	require.NoError(t, store.PrepareClaims(t.Context()))
	return store
}

func runSQL(t *testing.T, store *sqlite.Store, script string) {
	t.Helper()
	_, err := store.DB().ExecContext(t.Context(), script)
	require.NoError(t, err)
}

func entryIn(queue string) durability.Entry {
	return durability.Entry{Queue: queue, Name: "test.message", Handler: "ours", MessageID: rand.Text(), Envelope: []byte("envelope")}
}

func freshClaim() dedup.Change {
	claim := dedup.Change{Action: dedup.ActionClaim, Token: 1, Lease: time.Hour, Window: time.Hour}
	_, _ = rand.Read(claim.ID[:])
	return claim
}

func withToken(claim dedup.Change, token int64) dedup.Change {
	claim.Token = token
	return claim
}

func replyTo(claim dedup.Change, reply []byte) dedup.Change {
	return dedup.Change{Action: dedup.ActionSettle, ID: claim.ID, Token: claim.Token, State: dedup.StateReplied, Reply: reply}
}

func answerTo(t *testing.T, store *sqlite.Store, change dedup.Change) dedup.Answer {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), longWait)
	defer cancel()
	answers, err := store.WriteClaims(ctx, []dedup.Change{change})
	require.NoError(t, err)
	return answers[0]
}

func applyChanges(t *testing.T, store *sqlite.Store, changes ...dedup.Change) {
	t.Helper()
	for _, change := range changes {
		require.Equal(t, dedup.Applied, answerTo(t, store, change).Verdict)
	}
}

func fetchFrom(t *testing.T, store *sqlite.Store, selection durability.Selection) []durability.Delivery {
	t.Helper()
	selection.Limit = 10
	if selection.Lease == 0 {
		selection.Lease = time.Hour
	}
	fetched, _, err := store.FetchSelected(t.Context(), selection)
	require.NoError(t, err)
	return fetched
}

// takeWriteLock opens a handler's transaction, and returns the way to end it.
func takeWriteLock(t *testing.T, store *sqlite.Store) (release func()) {
	t.Helper()
	tx, err := store.Begin(t.Context(), sql.LevelDefault)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return func() { require.NoError(t, tx.Commit(t.Context(), durability.Seal{})) }
}
