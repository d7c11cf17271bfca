package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	engine "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/internal/sqltx"
)

const (
	// lockPatience is how long a write that has another way out waits for the lock.
	lockPatience = 50 * time.Millisecond

	// Processes cannot queue for SQLite's lock, only try it every pollInterval.
	// So one that has kept it for longestStreak leaves it free for courtesyGap.
	pollInterval  = time.Millisecond
	courtesyGap   = 2 * time.Millisecond
	longestStreak = 40 * time.Millisecond

	// One connection writes, and one prepares statements meanwhile.
	writerConnections = 2
)

var errLocked = errors.New("another transaction holds SQLite's write lock")

// fairLock is a mutex that serves its waiters in order, and heeds contexts.
type fairLock chan struct{}

func (l fairLock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	default:
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", errLocked, ctx.Err())
	}
}

func (l fairLock) release() { <-l }

// writer is this store's turn at the file's one write lock.
type writer struct {
	pool *pool
	lock fairLock
	// handlers queue here first, so that the store's own short writes never wait behind more than one of them.
	handlers fairLock

	// viewsDB is behind what Tx and SQLTx give to handlers.
	viewsDB sqltx.DB
	// open is the handler's transaction that holds the lock, if any.
	open atomic.Pointer[transaction]
	// mayCommit is set only while the store commits. SQLite turns any other commit into a rollback.
	mayCommit atomic.Bool
	// rolledBack is set when SQLite ends the transaction, which a failed or interrupted statement can cause.
	rolledBack atomic.Bool

	stalls   stalls
	troubles troubles

	// These are guarded by lock.
	streakBegan, lastEnded, lockedAt time.Time
	// reconnectedFor is the outage after which the connections were last replaced.
	reconnectedFor *trouble
}

func newWriter(address string) (*writer, error) {
	connector, err := engine.NewConnector(address)
	if err != nil {
		return nil, err
	}
	w := &writer{lock: make(fairLock, 1), handlers: make(fairLock, 1)}
	w.pool = &pool{db: sql.OpenDB(hookedConnector{connector, w})}
	w.pool.db.SetMaxOpenConns(writerConnections)
	return w, nil
}

// hookedConnector lets a writer see and veto the ends of its transactions.
type hookedConnector struct {
	driver.Connector
	writer *writer
}

func (c hookedConnector) Connect(ctx context.Context) (conn driver.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	defer cancel()
	err = whileBusy(ctx, func() (err error) {
		conn, err = c.Connector.Connect(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	hooks, ok := conn.(engine.HookRegisterer)
	if !ok {
		return nil, errors.Join(errors.New("the SQLite driver has no commit hook"), conn.Close())
	}
	hooks.RegisterRollbackHook(func() { c.writer.rolledBack.Store(true) })
	hooks.RegisterCommitHook(func() int32 {
		if c.writer.mayCommit.Load() {
			return 0
		}
		return 1
	})
	return conn, nil
}

// write commits what work does, or nothing. ctx bounds only the wait for the lock.
func (w *writer) write(ctx context.Context, work func(session) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := w.lock.acquire(ctx)
	if err != nil {
		return err
	}
	defer w.release()
	return w.writeLocked(ctx, work)
}

// tryWrite is write, but returns errLocked if the lock stays taken for lockPatience.
func (w *writer) tryWrite(ctx context.Context, work func(session) error) error {
	patience, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	err := w.write(patience, work)
	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return errLocked
}

// exec commits one statement, and returns how many rows it changed.
func (w *writer) exec(ctx context.Context, query string, args ...any) (changed int, err error) {
	err = w.write(ctx, func(s session) (err error) {
		changed, err = s.exec(ctx, query, args...)
		return err
	})
	if err != nil {
		return 0, err
	}
	return changed, nil
}

func (w *writer) writeLocked(ctx context.Context, work func(session) error) error {
	s, err := w.begin(ctx)
	if err != nil {
		return err
	}
	defer s.tx.Rollback()
	err = work(s)
	if err != nil {
		return w.troubles.note(err)
	}
	return w.commit(s)
}

// begin takes the file's write lock. The caller holds w.lock.
func (w *writer) begin(ctx context.Context) (session, error) {
	if time.Since(w.lastEnded) >= courtesyGap {
		w.streakBegan = time.Now()
	} else if time.Since(w.streakBegan) >= longestStreak {
		time.Sleep(courtesyGap)
		w.streakBegan = time.Now()
	}
	w.reconnectAfterOutage()
	var tx *sql.Tx
	err := whileBusy(ctx, func() (err error) {
		tx, err = w.pool.db.BeginTx(context.WithoutCancel(ctx), nil) // the transaction must outlive ctx
		if codeOf(err) == codes.SQLITE_BUSY {
			w.streakBegan = time.Now()
			w.stalls.lockedOut()
		}
		return err
	})
	if err == nil {
		w.stalls.gotLock()
	}
	w.lockedAt = time.Now()
	w.rolledBack.Store(false)
	return newSession(w.pool, tx), w.troubles.note(err)
}

// reconnectAfterOutage closes the idle connections, which may stay read-only when the file no longer is.
func (w *writer) reconnectAfterOutage() {
	if met := w.troubles.outage.Load(); met != nil && met != w.reconnectedFor {
		w.reconnectedFor = met
		w.pool.db.SetMaxIdleConns(0)
		w.pool.db.SetMaxIdleConns(writerConnections)
	}
}

func (w *writer) commit(s session) error {
	w.mayCommit.Store(true)
	defer w.mayCommit.Store(false)
	return w.troubles.note(s.tx.Commit())
}

func (w *writer) release() {
	w.lastEnded = time.Now()
	w.lock.release()
}

// releaseFromHandler is release for a handler's transaction, which may have been open for long.
func (w *writer) releaseFromHandler() {
	w.stalls.lockWasTaken(w.lockedAt)
	w.release()
}

// whileBusy repeats try for as long as another connection's lock is in its way.
func whileBusy(ctx context.Context, try func() error) error {
	for {
		err := try()
		if codeOf(err) != codes.SQLITE_BUSY {
			return err
		}
		if !pause.For(ctx, pollInterval) {
			return fmt.Errorf("%w: %w", errLocked, ctx.Err())
		}
	}
}
