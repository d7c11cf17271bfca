package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sqltx"
)

var errRolledBack = errors.New("SQLite has rolled the transaction back, because one of the handler's statements " +
	"was interrupted, failed or tried to end it")

// transaction is a handler's hold on the write lock.
//
// While it is open nothing else can write, so it carries writes that are not
// its own: nested claims (see journal) and renewals. Those are committed even
// if the handler's writes are not.
type transaction struct {
	writer   *writer
	renewals renewals
	use      handlerUse
	// views are what SQLTx returns, and lenientViews what Tx does, whose rows may be left open.
	views, lenientViews sqltx.Views

	mu      sync.Mutex
	session session
	ended   bool
	// journal holds the changes to claims that were written through the transaction.
	journal []dedup.Change
	// savepoints holds the journal's length at each open savepoint.
	savepoints []int
	// tallyBase is what the tally's counter held when this transaction first read it.
	tallyBase *int32
	// prepared holds the handler's own prepared statements, by their text.
	prepared map[string]*sql.Stmt
}

// Begin implements durability.Store. Handlers get the write lock in the order
// in which they ask, and every transaction is serializable, whatever the level.
func (s *Store) Begin(ctx context.Context, _ sql.IsolationLevel) (durability.Tx, error) {
	w := s.writer
	err := ctx.Err()
	if err != nil {
		return nil, err
	}
	err = w.handlers.acquire(ctx)
	if err != nil {
		return nil, err
	}
	err = w.lock.acquire(ctx)
	if err != nil {
		w.handlers.release()
		return nil, err
	}
	t := &transaction{writer: w}
	t.session, err = w.begin(ctx)
	if err == nil {
		_, err = t.session.exec(ctx, `SAVEPOINT gulo_handler`)
		if err != nil {
			_ = t.session.tx.Rollback()
		}
	}
	if err != nil {
		t.end()
		return nil, err
	}
	w.open.Store(t)
	return t, nil
}

func (t *transaction) end() {
	t.ended = true
	t.writer.open.Store(nil)
	t.writer.releaseFromHandler()
	t.writer.handlers.release()
}

// usable returns why nothing more can be written, if so. The caller holds t.mu.
func (t *transaction) usable() error {
	switch {
	case t.ended:
		return sql.ErrTxDone
	case t.writer.rolledBack.Load():
		return errRolledBack
	}
	return nil
}

func (t *transaction) Savepoint(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.usable()
	if err != nil {
		return err
	}
	_, err = t.session.exec(ctx, `SAVEPOINT gulo_nested`)
	if err != nil {
		return err
	}
	t.savepoints = append(t.savepoints, len(t.journal))
	return nil
}

func (t *transaction) EndSavepoint(ctx context.Context, keep bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.usable()
	if err != nil {
		return err
	}
	last := len(t.savepoints) - 1
	if last < 0 {
		return errors.New("no savepoint is open")
	}
	undone := t.journal[t.savepoints[last]:]
	t.savepoints = t.savepoints[:last]
	err = t.session.endSavepoint(ctx, "gulo_nested", keep)
	if err != nil || keep {
		return err
	}
	return t.session.replay(ctx, undone)
}

// AddToTally lets the bus notice that a handler's savepoint has undone a nested handler's writes.
// Its counter is in the header of the connection's temporary database, which rolls back like any page.
func (t *transaction) AddToTally(ctx context.Context, n int) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.usable()
	if err != nil {
		return 0, err
	}
	var counter int32
	err = t.session.tx.QueryRowContext(ctx, `PRAGMA temp.user_version`).Scan(&counter)
	if err != nil {
		return 0, err
	}
	if t.tallyBase == nil {
		t.tallyBase = new(counter)
	}
	counter += int32(n)
	_, err = t.session.tx.ExecContext(ctx, fmt.Sprint(`PRAGMA temp.user_version = `, counter))
	return int(counter - *t.tallyBase), err
}

func (t *transaction) Cancel(ctx context.Context, ticket string) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.usable()
	if err != nil {
		return 0, err
	}
	err = t.renewals.flush(ctx, t.session)
	if err != nil {
		return 0, err
	}
	return t.session.exec(ctx, cancelEntries, ticket, now())
}

func (t *transaction) Commit(ctx context.Context, seal durability.Seal) error {
	inUse, misuse := t.use.close()
	defer t.closeViews(inUse)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return sql.ErrTxDone
	}
	defer t.end()

	err := misuse
	if err == nil {
		err = t.commit(ctx, seal)
	}
	if err != nil {
		_ = t.undo(ctx) // the commit's error says more
	}
	return err
}

func (t *transaction) commit(ctx context.Context, seal durability.Seal) error {
	err := t.usable()
	if err == nil {
		err = t.session.seal(ctx, seal)
	}
	if err == nil {
		t.renewals.close()
		err = t.renewals.flush(ctx, t.session)
	}
	if err != nil {
		return commitError(t.writer.troubles.note(err), false)
	}
	return commitError(t.writer.commit(t.session), true)
}

func (t *transaction) Rollback(ctx context.Context) error {
	inUse, _ := t.use.close() // no misuse matters now
	defer t.closeViews(inUse)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return sql.ErrTxDone
	}
	defer t.end()
	err := t.undo(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	return nil
}

func (t *transaction) closeViews(inUse bool) {
	t.views.Close(inUse)
	t.lenientViews.Close(inUse)
}

// undo discards the handler's writes, and commits what the transaction carried for others.
func (t *transaction) undo(ctx context.Context) error {
	carried := t.renewals.close() || len(t.journal) > 0
	restore := func(s session) error {
		return errors.Join(s.replay(ctx, t.journal), t.renewals.flush(ctx, s))
	}
	// Going back to the savepoint keeps the file's lock, so no other process sees a lease that only looks lapsed.
	if carried && t.usable() == nil {
		_, err := t.session.exec(ctx, `ROLLBACK TO gulo_handler`)
		if err == nil {
			err = restore(t.session)
		}
		if err == nil {
			err = t.writer.commit(t.session)
		}
		if err == nil {
			return nil
		}
	}
	_ = t.session.tx.Rollback() // it fails only if SQLite has ended the transaction already
	if !carried {
		return nil
	}
	return t.writer.writeLocked(ctx, restore)
}
