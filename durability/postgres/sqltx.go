package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/durability"
)

// SQLTx returns the transaction of a handler that is registered with
// handlers.Transactional, for code that uses database/sql, sqlc, sqlx or GORM. It
// is the same transaction as [Tx]'s, and fails where that does. One handler may use both.
//
// The bus commits if the handler returns nil, and rolls back otherwise. A Commit
// or Rollback of the handler's own, even a deferred one, never reaches the server
// and fails the run. So do rows that are still open when the handler returns.
// After that, every call fails with sql.ErrTxDone.
//
// Arguments and results are converted as by pgx's stdlib driver. Prepare sends
// nothing: pgx prepares a statement when it first runs, as the pool is configured to.
func SQLTx(ctx context.Context) (*sql.Tx, error) {
	t, err := durability.HandlerTx[*transaction](ctx)
	if err != nil {
		return nil, err
	}
	return t.views.For(ctx, &t.store.sqlDB, sqlBackend{&handlerTx{transaction: t, owner: ctx}})
}

// sqlBackend runs database/sql's statements through the same guard as pgx's.
type sqlBackend struct{ tx *handlerTx }

func (b sqlBackend) Exec(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	tag, err := b.tx.Exec(ctx, query, values(args)...)
	if err != nil {
		return nil, sqlError(err)
	}
	return driver.RowsAffected(tag.RowsAffected()), nil
}

func (b sqlBackend) Query(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := b.tx.query(ctx, query, values(args), b.tx.transaction.sendSQLQuery)
	if err != nil {
		return nil, sqlError(err)
	}
	// Reading ahead lets the query itself return the server's error.
	hasRow := rows.Next()
	if rows.Err() != nil {
		return nil, sqlError(rows.Err())
	}
	return &sqlRows{rows: rows, readAhead: hasRow}, nil
}

func (b sqlBackend) Prepare(ctx context.Context, _ string) error { return sqlError(b.tx.admit(ctx)) }

func (b sqlBackend) Doom(cause error) {
	if t := b.tx.transaction; !t.guard.isClosing.Load() {
		t.doom(cause)
	}
}

func values(args []driver.NamedValue) []any {
	return column(args, func(arg *driver.NamedValue) any { return arg.Value })
}

const (
	// batchableKey finds a connection's batchableQueries in its custom data.
	batchableKey        = "gulo.batchable-queries"
	maxBatchableQueries = 512
)

// batchableQueries holds the queries whose columns a batch asks for in the formats that database/sql needs.
type batchableQueries map[string]struct{}

// sendSQLQuery is sendQuery with database/sql's result formats. A batch cannot be
// given those, so a query travels with BEGIN only once it is known not to need them.
func (t *transaction) sendSQLQuery(ctx context.Context, query string, args []any) (pgx.Rows, pgx.BatchResults, error) {
	var batchable batchableQueries
	if t.mayCarryBegin() {
		batchable = batchableOn(t.conn.Conn())
	}
	if _, known := batchable[query]; !known || !fitsInBatch(query, args) {
		args = append([]any{sqlResultFormats}, args...)
	}
	delete(batchable, query) // its columns may have changed
	rows, batch, err := t.sendQuery(ctx, query, args)
	if batchable != nil && err == nil && rows.Err() == nil && hasDefaultFormats(rows) {
		batchable[query] = struct{}{}
	}
	return rows, batch, err
}

func batchableOn(conn *pgx.Conn) batchableQueries {
	batchable, ok := conn.PgConn().CustomData()[batchableKey].(batchableQueries)
	if !ok || len(batchable) >= maxBatchableQueries {
		batchable = batchableQueries{}
		conn.PgConn().CustomData()[batchableKey] = batchable
	}
	return batchable
}

func hasDefaultFormats(rows pgx.Rows) bool {
	fields := rows.FieldDescriptions()
	return len(fields) > 0 && !slices.ContainsFunc(fields, func(field pgconn.FieldDescription) bool {
		return rows.TypeMap().FormatCodeForOID(field.DataTypeOID) != sqlTypeOf(field.DataTypeOID).format
	})
}

func sqlError(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return sql.ErrTxDone
	}
	return err
}
