package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/internal/sqltx"
)

// handlerUse tracks what a handler is doing with its transaction, so that the
// end of the transaction can tell without waiting for it.
type handlerUse struct {
	mu     sync.Mutex
	closed bool
	// running holds a way to interrupt each statement that is running, or waiting for its turn.
	running map[*context.CancelFunc]struct{}
	doomed  error

	// openRows counts all, and rowsToClose those that must not be left open.
	openRows, rowsToClose atomic.Int64
}

// close admits no more statements, interrupts any that is running, and returns why the transaction must not commit.
func (u *handlerUse) close() (inUse bool, cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.closed = true
	for interrupt := range u.running {
		(*interrupt)()
	}
	switch {
	case u.doomed != nil:
		cause = u.doomed
	case len(u.running) > 0:
		cause = sqltx.ErrStillInUse
	case u.rowsToClose.Load() > 0:
		cause = sqltx.ErrLeftOpen
	}
	return len(u.running) > 0 || u.openRows.Load() > 0, cause
}

// start admits a statement. Unless it fails, finish must follow.
func (u *handlerUse) start(interrupt context.CancelFunc) (finish func(), err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return nil, sql.ErrTxDone
	}
	if u.running == nil {
		u.running = map[*context.CancelFunc]struct{}{}
	}
	u.running[&interrupt] = struct{}{}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.running, &interrupt)
	}, nil
}

// handlerBackend runs a handler's statements, so that each comes wholly before the end of the transaction or fails.
type handlerBackend struct {
	transaction *transaction
	// owner is the context of the handler that asked for the transaction.
	owner         context.Context
	mustCloseRows bool
}

// inTurn runs send with the transaction's mutex. interrupt must cancel ctx.
func (b handlerBackend) inTurn(ctx context.Context, interrupt context.CancelFunc, send func(*transaction) error) error {
	t := b.transaction
	finish, err := t.use.start(interrupt)
	if err != nil {
		return err
	}
	defer finish()
	err = sqltx.BeforeStatement(ctx, b.owner)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	err = t.usable()
	if err != nil {
		return err
	}
	return send(t)
}

func (b handlerBackend) Exec(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = b.inTurn(ctx, cancel, func(t *transaction) (err error) {
		if prepared := t.prepared[query]; prepared != nil {
			result, err = prepared.ExecContext(ctx, plainArgs(args)...)
		} else {
			result, err = t.session.tx.ExecContext(ctx, query, plainArgs(args)...)
		}
		return err
	})
	return result, err
}

// Query does not use prepared statements, since two open queries cannot share one.
func (b handlerBackend) Query(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	ctx, cancel := context.WithCancel(ctx)
	rows := &handlerRows{backend: b, cancel: cancel}
	err := b.inTurn(ctx, cancel, func(t *transaction) (err error) {
		rows.rows, err = t.session.tx.QueryContext(ctx, query, plainArgs(args)...) //nolint:rowserrcheck // Next reports their error.
		if err != nil {
			return err
		}
		rows.columns, err = rows.rows.ColumnTypes()
		if err == nil {
			b.countRows(1)
		}
		return err
	})
	if err != nil {
		cancel() // which closes any rows
		return nil, err
	}
	return rows, nil
}

func (b handlerBackend) Prepare(ctx context.Context, query string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.inTurn(ctx, cancel, func(t *transaction) (err error) {
		if t.prepared == nil {
			t.prepared = map[string]*sql.Stmt{}
		}
		if t.prepared[query] == nil {
			t.prepared[query], err = t.session.tx.PrepareContext(ctx, query) //nolint:sqlclosecheck // It closes with the transaction.
		}
		return err
	})
}

func (b handlerBackend) Doom(cause error) {
	use := &b.transaction.use
	use.mu.Lock()
	defer use.mu.Unlock()
	if !use.closed {
		use.doomed = cause
	}
}

func (b handlerBackend) countRows(change int64) {
	b.transaction.use.openRows.Add(change)
	if b.mustCloseRows {
		b.transaction.use.rowsToClose.Add(change)
	}
}

func plainArgs(args []driver.NamedValue) []any {
	plain := make([]any, len(args))
	for i, arg := range args {
		plain[i] = arg.Value
		if arg.Name != "" {
			plain[i] = sql.Named(arg.Name, arg.Value)
		}
	}
	return plain
}

// handlerRows passes a query's rows on unchanged.
type handlerRows struct {
	backend handlerBackend
	rows    *sql.Rows
	columns []*sql.ColumnType
	cancel  context.CancelFunc
}

func (r *handlerRows) Next(dest []driver.Value) error {
	if !r.rows.Next() {
		if r.rows.Err() != nil {
			return r.rows.Err()
		}
		return io.EOF
	}
	into := make([]any, len(dest))
	for i := range dest {
		into[i] = (*any)(&dest[i])
	}
	return r.rows.Scan(into...)
}

func (r *handlerRows) Close() error {
	defer r.backend.countRows(-1)
	defer r.cancel()
	return r.rows.Close()
}

func (r *handlerRows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

func (r *handlerRows) ColumnTypeDatabaseTypeName(i int) string {
	return r.columns[i].DatabaseTypeName()
}
func (r *handlerRows) ColumnTypeScanType(i int) reflect.Type { return r.columns[i].ScanType() }
func (r *handlerRows) ColumnTypeLength(i int) (int64, bool)  { return r.columns[i].Length() }
func (r *handlerRows) ColumnTypeNullable(i int) (bool, bool) { return r.columns[i].Nullable() }

func (r *handlerRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.columns[i].DecimalSize()
}
