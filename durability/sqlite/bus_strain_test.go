package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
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

type chargeCard struct{ Note string }

func (chargeCard) MessageName() string { return "test.charge_card" }

type mailReceipt struct{}

func (mailReceipt) MessageName() string { return "test.mail_receipt" }

type closeBooks struct{}

func (closeBooks) MessageName() string { return "test.close_books" }

func runBus(t *testing.T, b *bus.Bus, all ...handlers.Handler) {
	t.Helper()
	b.Register(all...)
	require.NoError(t, b.Start(t.Context()))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), longWait)
		defer cancel()
		assert.NoError(t, b.Stop(ctx))
	})
}

func awaitEmptyQueues(t *testing.T, store *sqlite.Store) {
	t.Helper()
	require.Eventually(t, func() bool {
		names, err := store.QueueNames(t.Context())
		return err == nil && len(names) == 0
	}, longWait, pollGap)
}

func onlyDeadLetter(t *testing.T, store *sqlite.Store) durability.DeadLetter {
	t.Helper()
	awaitEmptyQueues(t, store)
	letters, err := store.DeadLetters(t.Context(), durability.DeadFilter{}, 10)
	require.NoError(t, err)
	require.Len(t, letters, 1)
	return letters[0]
}

func TestHandlersThatFinishBehindASlowTransactionRunOnce(t *testing.T) {
	t.Parallel()
	const cards, lease = 3, 3 * time.Second
	var (
		charges, receipts atomic.Int32
		allCharging       = make(chan struct{})
		locked            = make(chan struct{})
		announceLock      = sync.OnceFunc(func() { close(locked) })
	)
	store := open(t, fresh(t))
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{Lease: lease}})
	runBus(t, b,
		handlers.Command(func(ctx context.Context, _ closeBooks) error {
			<-allCharging
			_, err := sqlite.Tx(ctx)
			announceLock()
			time.Sleep(lease + lease/3)
			return err
		}, handlers.Transactional()),
		handlers.Command(func(ctx context.Context, _ chargeCard) error {
			if charges.Add(1) == cards {
				close(allCharging)
			}
			<-locked
			return b.Send(ctx, mailReceipt{})
		}),
		handlers.Command(func(context.Context, mailReceipt) error {
			receipts.Add(1)
			return nil
		}),
	)

	require.NoError(t, b.Send(t.Context(), closeBooks{}))
	for range cards {
		require.NoError(t, b.Send(t.Context(), chargeCard{}))
	}

	awaitEmptyQueues(t, store)
	assert.EqualValues(t, cards, charges.Load())
	assert.EqualValues(t, cards, receipts.Load())
}

func TestAReplyOutlivesAReadOnlySpellAsItsHandlerFinishes(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	store := open(t, fresh(t))
	b := bus.New(bus.Options{Store: store, Durability: durability.Options{EnableMessageDeduplication: true}})
	runBus(t, b, handlers.Request(func(context.Context, chargeCard) (int32, error) {
		sqlite.MakeWriterReadOnly(t, store)
		return runs.Add(1), nil
	}, handlers.Dedup(dedup.Idempotent(dedup.Wait(longWait)))))

	for range 2 {
		reply, err := bus.Invoke[int32](t.Context(), b, chargeCard{}, bus.Key("k"))
		require.NoError(t, err)
		assert.EqualValues(t, 1, reply)
	}
}

func TestACommitThatAlwaysFailsSpendsAttemptsAndNamesItsCause(t *testing.T) {
	t.Parallel()
	for cause, script := range map[string]string{
		"FOREIGN KEY":                 `INSERT INTO charges VALUES (404)`,
		"rolled the transaction back": `INSERT OR ROLLBACK INTO cards VALUES (1), (1)`,
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			var runs atomic.Int32
			store := open(t, fresh(t))
			runSQL(t, store, `CREATE TABLE cards (id PRIMARY KEY); CREATE TABLE charges (card REFERENCES cards DEFERRABLE INITIALLY DEFERRED)`)
			b := bus.New(bus.Options{Store: store, Retry: []handlers.RetryRule{{Attempts: 2, Delay: time.Millisecond}}})
			runBus(t, b, handlers.Command(func(ctx context.Context, _ chargeCard) error {
				runs.Add(1)
				tx, err := sqlite.Tx(ctx)
				if err == nil {
					_, _ = tx.ExecContext(ctx, script) // only the commit may fail
				}
				return err
			}, handlers.Transactional()))

			require.NoError(t, b.Send(t.Context(), chargeCard{}))

			assert.Contains(t, onlyDeadLetter(t, store).Failure.Error, cause)
			assert.EqualValues(t, 2, runs.Load())
		})
	}
}

func TestTextStaysWholeInAUTF16File(t *testing.T) {
	t.Parallel()
	const text = "5 € 🧾"
	path := filepath.Join(t.TempDir(), "utf16.db")
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), `PRAGMA encoding = 'UTF-16be'; CREATE TABLE cards (id)`)
	require.NoError(t, errors.Join(err, db.Close()))
	store := open(t, sqlite.Options{Path: path})
	var encoding string
	require.NoError(t, store.DB().QueryRowContext(t.Context(), `PRAGMA encoding`).Scan(&encoding))
	require.Equal(t, "UTF-16be", encoding)
	b := bus.New(bus.Options{Store: store})
	runBus(t, b, handlers.Command(func(_ context.Context, charge chargeCard) error {
		return handlers.Permanent(errors.New(charge.Note))
	}))

	require.NoError(t, b.Send(t.Context(), chargeCard{Note: text}, bus.Group(text), bus.Header("note", text)))

	letter := onlyDeadLetter(t, store)
	assert.Equal(t, text, letter.Group)
	assert.Contains(t, letter.Failure.Error, text)
}
