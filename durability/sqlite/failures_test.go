//go:build linux

package sqlite_test

import (
	"bytes"
	"context"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/handlers"
)

func TestOnlyFailuresThatStopEveryWriterAreOutages(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		script, text string
		outage       bool
	}{
		{`PRAGMA query_only = ON; INSERT INTO orders VALUES (2)`, "readonly", true},
		{`PRAGMA max_page_count = 1; INSERT INTO orders VALUES (zeroblob(1e6))`, "full", true},
		{`INSERT INTO orders VALUES (1)`, "UNIQUE", false},
		{`INSERT INTO orders VALUES (zeroblob(2e9))`, "too big", false},
		{`INSERT INTO missing VALUES (1)`, "no such table", false},
	} {
		store := open(t, fresh(t))
		runSQL(t, store, `CREATE TABLE orders (id UNIQUE); INSERT INTO orders VALUES (1)`)
		_, err := store.DB().ExecContext(t.Context(), test.script)
		require.ErrorContains(t, err, test.text)
		assert.Equal(t, test.outage, store.IsOutage(err), test.text)
	}

	store := open(t, fresh(t))
	ctx, cancel := context.WithTimeout(t.Context(), pollGap)
	defer cancel()
	_, err := store.DB().ExecContext(ctx, numbers(1e9)+`SELECT count(*) FROM n`)
	require.Error(t, err)
	assert.False(t, store.IsOutage(err), "interrupted")

	takeWriteLock(t, store)
	_, err = store.DB().ExecContext(t.Context(), `PRAGMA busy_timeout = 0; CREATE TABLE orders (id)`)
	require.ErrorContains(t, err, "locked")
	assert.False(t, store.IsOutage(err), "busy")
}

// It is not parallel, since the limit is the whole process's.
func TestADiskThatRefusesWritesMakesTheStoreUnreadyUntilItIsMended(t *testing.T) {
	options, done, running := fresh(t), freshClaim(), freshClaim()
	store := openPrepared(t, options)
	applyChanges(t, store, done, replyTo(done, bytes.Repeat([]byte{'x'}, 2<<20)), running)
	log, err := os.Stat(options.Path + "-wal")
	require.NoError(t, err)
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	mend := func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	defer mend()
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(log.Size()), Max: usual.Max}))

	seal := durability.Seal{Claims: []dedup.Change{replyTo(running, nil)}}
	commit := func() error {
		tx, err := store.Begin(t.Context(), 0)
		require.NoError(t, err)
		return tx.Commit(t.Context(), seal)
	}
	err = commit()
	require.ErrorIs(t, err, durability.ErrUnavailable)
	assert.True(t, store.IsOutage(err))
	for range 2 {
		require.ErrorIs(t, store.Ping(t.Context()), durability.ErrUnavailable)
	}
	assert.Equal(t, dedup.StateReplied, answerTo(t, store, withToken(done, 2)).Record.State)

	mend()
	require.NoError(t, store.Ping(t.Context()))
	require.NoError(t, commit())
}

type placeOrder struct{}

func (placeOrder) MessageName() string { return "test.place_order" }

func TestAWriterThatBecameReadOnlyRecoversByItself(t *testing.T) {
	t.Parallel()
	store := openPrepared(t, fresh(t))
	runSQL(t, store, `CREATE TABLE orders (id)`)
	var runs atomic.Int32
	b := bus.New(bus.Options{Store: store})
	runBus(t, b, handlers.Command(func(ctx context.Context, _ placeOrder) error {
		tx, err := sqlite.Tx(ctx)
		if err != nil {
			return err
		}
		script := `INSERT INTO orders VALUES (1)`
		if runs.Add(1) == 1 {
			script = `PRAGMA query_only = ON; ` + script
		}
		_, err = tx.ExecContext(ctx, script)
		return err
	}, handlers.Transactional()))

	require.NoError(t, b.Send(t.Context(), placeOrder{}))

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var orders int
		require.NoError(c, store.DB().QueryRowContext(t.Context(), `SELECT count(*) FROM orders`).Scan(&orders))
		assert.Equal(c, 1, orders)
		assert.True(c, b.Health(t.Context()).Ready)
	}, longWait, pollGap)
}

func TestACorruptTableMakesTheStoreUnready(t *testing.T) {
	t.Parallel()
	options := fresh(t)
	first := openPrepared(t, options)
	var page, pageSize int64
	require.NoError(t, first.DB().QueryRowContext(t.Context(),
		`SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'gulo_envelopes_due'`).Scan(&page, &pageSize))
	require.NoError(t, first.Close(t.Context()))
	content, err := os.ReadFile(options.Path)
	require.NoError(t, err)
	clear(content[(page-1)*pageSize:][:pageSize])
	require.NoError(t, os.WriteFile(options.Path, content, 0o600))
	store := open(t, options)

	_, err = store.Fetch(t.Context(), "q", 1, time.Hour)

	require.ErrorContains(t, err, "malformed")
	assert.False(t, store.IsOutage(err))
	assert.ErrorContains(t, store.Ping(t.Context()), "malformed")
}
