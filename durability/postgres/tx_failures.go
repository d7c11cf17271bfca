package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sqltx"
)

// A queued message waits out an outage at no cost. So a connection that the
// handler itself has lost must not pass for one, or the message would be tried for ever.

const codeIdleInTransaction = "25P03"

// sqlState returns the code of the server's error, or "" if err is not the server's.
func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// noteAnswer keeps what the end of the transaction must know of a statement that has finished.
func (t *transaction) noteAnswer(err error) {
	if err != nil {
		t.metReadOnly = t.metReadOnly || sqlState(err) == codeReadOnly
		if t.lostTo == nil && t.isLost() {
			t.lostTo = t.explainLoss(err)
		}
	}
	t.lastAnswer = time.Now()
}

func (t *transaction) isLost() bool { return t.conn == nil || t.conn.Conn().IsClosed() }

func (t *transaction) lossError() error {
	if t.lostTo != nil {
		return t.lostTo
	}
	return fmt.Errorf("%w: its connection was lost", durability.ErrUnavailable)
}

// explainLoss words the error with which one of the handler's statements closed the connection.
func (t *transaction) explainLoss(err error) error {
	batchErr, unprepared := errors.AsType[pgx.ErrPreprocessingBatch](err)
	switch {
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("a statement's context ended, which closed the transaction's connection: %w", err)
	case unprepared && strings.Contains(batchErr.Error(), "(build)"): // pgx tells the step only in its text
		return fmt.Errorf("a batch had an argument that pgx cannot encode, which closed the transaction's connection: %w", err)
	}
	return t.endingError(err)
}

// endingError words a failure that ends the transaction, as durability.Tx promises.
func (t *transaction) endingError(err error) error {
	if err == nil || (sqlState(err) != codeIdleInTransaction && !t.idledOut(err)) {
		return commitError(err)
	}
	return fmt.Errorf("the server ended the handler's transaction, which was idle for longer than "+
		"idle_in_transaction_session_timeout (the option IdleTransactionTimeout): %w", err)
}

// idledOut recognizes the idle timeout where the server's last words were lost, as behind a proxy.
func (t *transaction) idledOut(err error) bool {
	return t.idleFor > t.store.options.IdleTransactionTimeout && t.isLost() && sqlState(err) == "" && t.exposed.Load() == nil
}

// noteSending comes before each statement, and before the end of the transaction.
func (t *transaction) noteSending() {
	if t.begun {
		t.idleFor = time.Since(t.lastAnswer)
	}
}

// checkCommittable says what has happened to the transaction, if it can no longer commit.
func (t *transaction) checkCommittable() error {
	if cause := t.doomed.Load(); cause != nil {
		return *cause
	}
	if t.isLost() {
		return t.lossError()
	}
	switch conn := t.conn.Conn().PgConn(); {
	case t.guard.streaming.Load() || conn.IsBusy():
		return sqltx.ErrLeftOpen
	case conn.TxStatus() == statusFailed:
		return errors.New("one of the handler's statements failed, and the handler did not return that error")
	case conn.TxStatus() == statusIdle && t.begun:
		return errEndedByStatement
	}
	return nil
}

// notCommitted tells the bus that after this outage, it is safe to commit again.
func notCommitted(err error) error {
	if !errors.Is(err, durability.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w (%w)", err, durability.ErrNotCommitted)
}

// notCommittedIfRefused is notCommitted if a commit's error proves that it did not happen.
func notCommittedIfRefused(err error) error {
	_, unsent := errors.AsType[pgx.ErrPreprocessingBatch](err)
	refusal := rejected(err)
	// A proxy may speak of a connection that it has lost in the form of a refusal.
	if unsent || (refusal != nil && (refusal.Code == codeReadOnly || remedyForCode(refusal.Code) != reconnect)) {
		return notCommitted(err)
	}
	return err
}
