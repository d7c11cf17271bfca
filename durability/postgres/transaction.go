package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
)

var isolationClauses = map[sql.IsolationLevel]string{
	sql.LevelDefault:         ``,
	sql.LevelReadUncommitted: ` ISOLATION LEVEL READ UNCOMMITTED`,
	sql.LevelReadCommitted:   ` ISOLATION LEVEL READ COMMITTED`,
	sql.LevelWriteCommitted:  ` ISOLATION LEVEL READ COMMITTED`,
	sql.LevelRepeatableRead:  ` ISOLATION LEVEL REPEATABLE READ`,
	sql.LevelSnapshot:        ` ISOLATION LEVEL REPEATABLE READ`,
	sql.LevelSerializable:    ` ISOLATION LEVEL SERIALIZABLE`,
	sql.LevelLinearizable:    ` ISOLATION LEVEL SERIALIZABLE`,
}

// The states in which the server reports a connection.
const (
	statusIdle   = 'I'
	statusFailed = 'E'
)

// transaction is a handler's, on a connection of the application's pool.
type transaction struct {
	store *Store
	conn  *pgxpool.Conn
	tx    pgx.Tx
	ended atomic.Bool
}

// Begin implements durability.Store.
func (s *Store) Begin(ctx context.Context, isolation sql.IsolationLevel) (durability.Tx, error) {
	clause, known := isolationClauses[isolation]
	if !known {
		return nil, fmt.Errorf("PostgreSQL has no isolation level %s", isolation)
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	idle := strconv.FormatInt(min(s.options.IdleTransactionTimeout.Milliseconds(), 1<<31-1), 10)
	tx, err := conn.Conn().BeginTx(ctx, pgx.TxOptions{BeginQuery: `BEGIN` + clause + `; SET LOCAL idle_in_transaction_session_timeout = ` + idle})
	if err != nil {
		conn.Release()
		return nil, err
	}
	return &transaction{store: s, conn: conn, tx: tx}, nil
}

func (t *transaction) exec(ctx context.Context, statement string, args ...any) (int, error) {
	tag, err := handlerTx{t.tx, t}.Exec(ctx, statement, args...)
	return int(tag.RowsAffected()), err
}

func (t *transaction) Savepoint(ctx context.Context) error {
	_, err := t.exec(ctx, `SAVEPOINT gulo_nested`)
	return err
}

func (t *transaction) EndSavepoint(ctx context.Context, keep bool) error {
	statement := `RELEASE gulo_nested`
	if !keep {
		statement = `ROLLBACK TO gulo_nested; ` + statement
	}
	_, err := t.exec(ctx, statement)
	return err
}

func (t *transaction) Cancel(ctx context.Context, ticket string) (int, error) {
	return t.exec(ctx, t.store.sql(cancelEnvelopes), ticket)
}

func (t *transaction) Commit(ctx context.Context, seal durability.Seal) error {
	if t.ended.Swap(true) {
		return pgx.ErrTxClosed
	}
	defer t.conn.Release()
	err := t.checkOpen()
	if err == nil {
		if err = t.commit(ctx, seal); err == nil {
			t.store.announcer.announceEntries(seal.Entries)
			return nil
		}
		err = classify(err)
	}
	_ = t.undo(ctx) // the commit's error says more
	return err
}

// checkOpen says what the handler has done to its transaction, if that can no longer commit.
func (t *transaction) checkOpen() error {
	switch conn := t.conn.Conn().PgConn(); {
	case conn.IsClosed():
		return fmt.Errorf("%w: its connection was lost", durability.ErrUnavailable)
	case conn.IsBusy():
		return errors.New("the handler returned without closing its rows or its batch")
	case conn.TxStatus() == statusFailed:
		return errors.New("one of the handler's statements failed, and the handler did not return that error")
	case conn.TxStatus() == statusIdle:
		return errors.New("the handler ended its transaction with a statement of its own")
	}
	return nil
}

// classify tells what a retry may mend from what is the handler's fault.
func classify(err error) error {
	refusal := rejected(err)
	switch {
	case errors.Is(err, durability.ErrFenced):
		return err
	case refusal != nil && refusal.Code == codeFenced:
		return durability.ErrFenced
	// By class: connection, transaction rollback, resources, locks, operator intervention and system error.
	case refusal == nil || strings.Contains("08 40 53 55 57 58", refusal.Code[:2]):
		return fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	return err
}

func (t *transaction) Rollback(ctx context.Context) error {
	if t.ended.Swap(true) {
		return pgx.ErrTxClosed
	}
	defer t.conn.Release()
	return t.undo(ctx)
}

// undo may leave the transaction open: the pool then closes its connection.
func (t *transaction) undo(ctx context.Context) error {
	conn := t.conn.Conn().PgConn()
	if !conn.IsClosed() && (conn.IsBusy() || conn.TxStatus() == statusIdle) {
		return nil
	}
	if err := t.tx.Rollback(ctx); err != nil {
		return fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	return nil
}
