package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sqltx"
)

// The states in which the server reports a connection.
const (
	statusIdle   = 'I'
	statusFailed = 'E'
)

// plannedAnew is for the store's statements on a handler's connection, which lacks
// the store's planner settings: a plan kept from an empty table would go on scanning all of it.
const plannedAnew = pgx.QueryExecModeExec

// transaction is a handler's, on a connection of the application's pool.
type transaction struct {
	store *Store
	guard connectionGuard
	views sqltx.Views
	// beginStatement is BEGIN with the isolation level.
	beginStatement string

	// socket is conn's. Closing it is the one way to stop another goroutine's statement.
	socket atomic.Pointer[net.Conn]
	// doomed is why the transaction must not commit, though the server would let it.
	doomed atomic.Pointer[error]
	// exposed is set once the handler has the bare connection, which no guard covers.
	exposed atomic.Pointer[pgx.Conn]
	// savepoints counts those that the handler has made itself.
	savepoints atomic.Int64

	// The rest is for whoever has the guard's turn.
	conn  *pgxpool.Conn
	begun bool
	// lastAnswer is when a statement last finished, and idleFor the pause before the latest was sent.
	lastAnswer time.Time
	idleFor    time.Duration
	// lostTo explains why the connection closed.
	lostTo error
	// metReadOnly is set once the server has refused a write as read-only.
	metReadOnly bool
}

// Begin implements durability.Store. It only takes a connection: BEGIN goes out with the first statement.
func (s *Store) Begin(ctx context.Context, isolation sql.IsolationLevel) (durability.Tx, error) {
	statement, known := beginStatements[isolation]
	if !known {
		return nil, fmt.Errorf("PostgreSQL has no isolation level %s", isolation)
	}
	t := &transaction{store: s, beginStatement: statement}
	t.guard.init()
	err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *transaction) connect(ctx context.Context) error {
	conn, err := acquireWritable(ctx, t.store.pool)
	if err != nil {
		return err
	}
	t.conn = conn
	t.socket.Store(new(conn.Conn().PgConn().Conn()))
	return nil
}

// exec runs one statement for the bus or the handler.
func (t *transaction) exec(ctx context.Context, statement string, args ...any) (tag pgconn.CommandTag, err error) {
	err = t.guard.enterStatement(ctx)
	if err != nil {
		return tag, err
	}
	defer t.guard.leave()
	tag, err = t.sendExec(ctx, statement, args)
	t.noteAnswer(err)
	return tag, err
}

func (t *transaction) doom(cause error) { t.doomed.CompareAndSwap(nil, &cause) }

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

// addToTally keeps its counter in a setting, since a rollback to a savepoint restores those.
const addToTally = `SELECT set_config('gulo.tally', (concat('0', current_setting('gulo.tally', true))::int8 + $1::int8)::text, true)::int8`

// AddToTally lets the bus notice that a handler's savepoint has undone a nested handler's writes.
func (t *transaction) AddToTally(ctx context.Context, n int) (total int, err error) {
	err = t.afterHandler(ctx, func() error { return t.conn.QueryRow(ctx, addToTally, n).Scan(&total) })
	return total, err
}

// afterHandler sends the bus's own statements. It first names what a handler has done
// to the transaction, at which their errors would only hint. It fails as a commit does.
func (t *transaction) afterHandler(ctx context.Context, send func() error) error {
	err := t.guard.enterStatement(ctx)
	if err != nil {
		return errors.Join(sqltx.ErrLeftOpen, err)
	}
	defer t.guard.leave()
	t.noteSending()
	err = t.checkCommittable()
	if err != nil {
		return err
	}
	err = send()
	t.noteAnswer(err)
	return t.endingError(err)
}

func (t *transaction) Cancel(ctx context.Context, ticket string) (int, error) {
	tag, err := t.exec(ctx, t.store.sql(cancelEnvelopes), plannedAnew, t.store.storable.identity(ticket))
	return int(tag.RowsAffected()), err
}

func (t *transaction) Commit(ctx context.Context, seal durability.Seal) error {
	err := t.takeFromHandler(ctx)
	if err != nil {
		return err
	}
	defer t.release(ctx)
	err = t.checkCommittable()
	if err != nil {
		undoErr := t.undo(ctx)
		if t.metReadOnly && undoErr != nil {
			return notCommitted(undoErr) // the statement that failed is not to blame
		}
		return notCommitted(err)
	}

	err = t.commit(ctx, seal)
	if err == nil {
		t.store.announcer.announceEntries(seal.Entries)
		return nil
	}
	failure := t.endingError(err)
	t.metReadOnly = sqlState(err) == codeReadOnly
	undoErr := t.undo(ctx)
	if t.metReadOnly && undoErr == nil {
		return err // the session takes writes, so the handler made its own transaction read-only
	}
	return notCommittedIfRefused(failure)
}

func (t *transaction) Rollback(ctx context.Context) error {
	err := t.takeFromHandler(ctx)
	if errors.Is(err, sqltx.ErrStillInUse) {
		return nil // closing its connection has undone it
	}
	if err != nil {
		return err
	}
	defer t.release(ctx)
	return t.undo(ctx)
}

// takeFromHandler makes the caller the connection's only user. After an error, the connection is not the caller's to release.
func (t *transaction) takeFromHandler(ctx context.Context) error {
	err := t.guard.close()
	switch {
	case err == nil:
		t.noteSending()
	case errors.Is(err, sqltx.ErrStillInUse):
		t.interrupt(ctx)
	}
	return err
}

// interrupt ends the transaction under a goroutine that is still using it. That
// one may be in the user's own code, such as a copy's source, so ctx bounds the wait.
func (t *transaction) interrupt(ctx context.Context) {
	_ = (*t.socket.Load()).Close()
	t.views.Close(true)
	released := make(chan struct{})
	go func() {
		defer close(released)
		t.guard.awaitLast()
		t.discardConnection(ctx)
	}()
	select {
	case <-released:
	case <-ctx.Done():
	}
}

// undo may leave the transaction open: the pool then closes its connection.
func (t *transaction) undo(ctx context.Context) error {
	if t.isLost() {
		return t.lossError()
	}
	switch conn := t.conn.Conn().PgConn(); {
	case conn.IsBusy():
		return nil
	case t.metReadOnly:
		return commitError(checkWritable(ctx, conn))
	case conn.TxStatus() == statusIdle:
		return nil
	}
	_, err := t.conn.Exec(ctx, `ROLLBACK`)
	return t.endingError(err)
}

func (t *transaction) release(ctx context.Context) {
	streaming := t.guard.streaming.Load()
	t.views.Close(streaming)
	if streaming || t.exposed.Load() != nil {
		t.discardConnection(ctx)
	} else if t.conn != nil {
		t.conn.Release()
	}
}

// discardConnection keeps the connection from any other call.
func (t *transaction) discardConnection(ctx context.Context) {
	if t.conn != nil {
		_ = t.conn.Conn().Close(ctx) // the socket is closed whatever the error
		t.conn.Release()
	}
}
