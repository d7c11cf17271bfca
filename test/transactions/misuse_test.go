package transactions

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

func TestAHandlersOwnCommitOrRollbackFailsItsRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		for _, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
			err := s.fails(s.afterSQLInsert(func(_ context.Context, tx *sql.Tx) error {
				assert.ErrorContains(t, end(tx), "a handler cannot end its transaction")
				assert.Empty(t, s.orders())
				return nil
			}))
			assert.ErrorContains(t, err, "a handler cannot end its transaction")
		}
	})
}

func TestNothingCommitsAfterAHandlersRollbackStatement(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		err := s.fails(s.afterSQLInsert(func(ctx context.Context, tx *sql.Tx) error {
			_, _ = tx.ExecContext(ctx, `ROLLBACK`)
			assert.Error(t, errorOf(tx.ExecContext(ctx, insertOrder, "alone")))
			return nil
		}))
		assert.NotErrorIs(t, err, dedup.ErrStoreUnavailable)
	})
}

func TestRowsLeftOpenFailTheRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		var rows *sql.Rows
		err := s.fails(s.afterSQLInsert(func(_ context.Context, tx *sql.Tx) (err error) {
			rows, err = tx.Query(twoRows)
			return err
		}))
		assert.ErrorContains(t, err, "without closing its rows")
		testbus.Eventually(t, "the rows close", func() bool { return rows.Err() != nil })
		assert.False(t, rows.Next())
	})
}

func TestSQLitesTxClosesRowsThatAreLeftOpen(t *testing.T) {
	t.Parallel()
	s := sqliteShop(t).start()
	s.commits(s.afterSQLInsert(func(ctx context.Context, _ *sql.Tx) error {
		tx, err := sqlite.Tx(ctx)
		if err != nil {
			return err
		}
		_, canEnd := tx.(interface{ Commit() error })
		assert.False(t, canEnd)
		return errorOf(tx.QueryContext(ctx, twoRows))
	}), "first")
}

func TestATransactionThatIsKeptCannotWriteInTheNextRun(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		var (
			keptContext context.Context
			kept        *sql.Tx
			statement   *sql.Stmt
		)
		s.commits(s.afterSQLInsert(func(ctx context.Context, tx *sql.Tx) (err error) {
			keptContext, kept = context.WithoutCancel(ctx), tx
			statement, err = tx.PrepareContext(ctx, insertOrder)
			return err
		}), "first")
		s.commits(s.afterSQLInsert(func(context.Context, *sql.Tx) error {
			assert.ErrorIs(t, errorOf(kept.Exec(insertOrder, "late")), sql.ErrTxDone)
			assert.ErrorIs(t, kept.QueryRow(`SELECT 1`).Scan(new(int)), sql.ErrTxDone)
			assert.ErrorIs(t, kept.Rollback(), sql.ErrTxDone)
			assert.Error(t, errorOf(statement.Exec("late")))
			assert.Error(t, errorOf(s.sqlTx(keptContext)))
			return nil
		}), "first")
	})
}

func TestSQLTxOutsideAHandlerSaysWhatItNeeds(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		assert.ErrorContains(t, errorOf(s.sqlTx(t.Context())), "handler")
	})
}

func TestGoroutinesMayShareATransaction(t *testing.T) {
	onEachStore(t, func(_ *testing.T, s *shop) {
		notes := []string{"a", "b", "c", "d", "e", "f"}
		s.commits(func(ctx context.Context) error {
			var writers sync.WaitGroup
			failures := make([]error, len(notes))
			for i, note := range notes {
				writers.Go(func() {
					tx, err := s.sqlTx(ctx)
					if err == nil {
						_, err = tx.ExecContext(ctx, insertOrder, note)
					}
					failures[i] = err
				})
			}
			writers.Wait()
			return errors.Join(failures...)
		}, notes...)
	})
}

// slowArgument holds its statement in the store's driver until it is released.
type slowArgument struct {
	reached  func()
	released <-chan struct{}
}

func (a slowArgument) Value() (driver.Value, error) {
	a.reached()
	<-a.released
	return "late", nil
}

func TestNothingCommitsWhileAGoroutineIsStillUsingTheTransaction(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		reached, stray := make(chan struct{}), make(chan error, 1)
		err := s.fails(s.afterSQLInsert(func(_ context.Context, tx *sql.Tx) error {
			released := make(chan struct{})
			go func() {
				stray <- errorOf(tx.Exec(insertOrder, slowArgument{sync.OnceFunc(func() { close(reached) }), released}))
			}()
			<-reached
			time.AfterFunc(time.Second, func() { close(released) }) // the end of the transaction waits for it
			return nil
		}))
		assert.ErrorContains(t, err, "still using the transaction")
		assert.Error(t, testbus.Receive(t, stray))
	})
}

// watchedRun stands for the bus, which may refuse a statement.
type watchedRun struct {
	ambient.Handling
	refusal error
}

func (r watchedRun) BeforeStatement() error { return r.refusal }

func refusingStatements(ctx context.Context) context.Context {
	return context.WithValue(ctx, ambient.HandlingKey{}, watchedRun{ctx.Value(ambient.HandlingKey{}).(ambient.Handling), errDeclined})
}

func TestAStatementThatTheBusRefusesIsNotSent(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		s.commits(s.afterSQLInsert(func(ctx context.Context, tx *sql.Tx) error {
			ctx = refusingStatements(ctx)
			assert.ErrorIs(t, errorOf(tx.ExecContext(ctx, insertOrder, "refused")), errDeclined)
			assert.ErrorIs(t, tx.QueryRowContext(ctx, insertOrder+` RETURNING 1`, "refused").Scan(new(int)), errDeclined)
			return nil
		}), "first")
	})
}
