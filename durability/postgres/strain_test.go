package postgres_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/postgres"
)

const (
	generousWait = time.Minute
	checkEvery   = 10 * time.Millisecond
)

func storeWithTables(t *testing.T, options postgres.Options) *postgres.Store {
	t.Helper()
	store := prepared(t, options)
	require.NoError(t, store.PrepareEnvelopes(t.Context()))
	return store
}

// operatorSession is a connection from outside the store.
func operatorSession(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func runSQL(t *testing.T, conn *pgx.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := conn.Exec(t.Context(), statement)
		require.NoError(t, err, statement)
	}
}

func numberFrom(t *testing.T, conn *pgx.Conn, query string) (n int) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), query).Scan(&n))
	return n
}

// awaitRow waits until a query has a row.
func awaitRow(t *testing.T, conn *pgx.Conn, query string) {
	t.Helper()
	require.Eventually(t, func() bool {
		tag, err := conn.Exec(t.Context(), query)
		return err == nil && tag.RowsAffected() > 0
	}, generousWait, checkEvery, query)
}

// entriesFor returns n entries for the queue "q", after shape has had each.
func entriesFor(n int, shape func(i int, e *durability.Entry)) []durability.Entry {
	entries := make([]durability.Entry, n)
	for i := range entries {
		entries[i] = durability.Entry{Queue: "q", Name: "order", Handler: "ship", MessageID: strconv.Itoa(i), Envelope: []byte("envelope")}
		if shape != nil {
			shape(i, &entries[i])
		}
	}
	return entries
}

func inOwnGroup(i int, e *durability.Entry) { e.Group = strconv.Itoa(i) }

func fetchUpTo(t *testing.T, store *postgres.Store, limit int) []durability.Delivery {
	t.Helper()
	fetched, err := store.Fetch(t.Context(), "q", limit, time.Hour)
	require.NoError(t, err)
	return fetched
}

func settleAs(t *testing.T, store *postgres.Store, outcome durability.Outcome, failure durability.Failure, deliveries []durability.Delivery) {
	t.Helper()
	settlements := make([]durability.Settlement, len(deliveries))
	for i, d := range deliveries {
		settlements[i] = durability.Settlement{Receipt: d.Receipt, Outcome: outcome, Failure: failure}
	}
	leased, err := store.Settle(t.Context(), settlements)
	require.NoError(t, err)
	require.NotContains(t, leased, false)
}

func newClaims(n int) []dedup.Change {
	claims := make([]dedup.Change, n)
	for i := range claims {
		claims[i] = newClaim(int64(i + 1))
	}
	return claims
}

// withAction returns the changes that follow claims.
func withAction(action dedup.Action, claims ...dedup.Change) []dedup.Change {
	changes := make([]dedup.Change, len(claims))
	for i, change := range claims {
		change.Action, change.State, change.Reply = action, dedup.StateReplied, []byte("reply")
		changes[i] = change
	}
	return changes
}

// inBackground returns the channel that work's error will come on.
func inBackground(work func() error) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- work() }()
	return ended
}
