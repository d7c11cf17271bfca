package transactions

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testbus"
)

// pgxWrites holds each way in which pgx inserts an order.
var pgxWrites = map[string]func(ctx context.Context, tx pgx.Tx, note string) error{
	"Exec": func(ctx context.Context, tx pgx.Tx, note string) error {
		return errorOf(tx.Exec(ctx, insertOrder, note))
	},
	"named arguments": func(ctx context.Context, tx pgx.Tx, note string) error {
		return errorOf(tx.Exec(ctx, `INSERT INTO orders VALUES (@note)`, pgx.NamedArgs{"note": note}))
	},
	"simple protocol": func(ctx context.Context, tx pgx.Tx, note string) error {
		return errorOf(tx.Exec(ctx, insertOrder, pgx.QueryExecModeSimpleProtocol, note))
	},
	"a script": func(ctx context.Context, tx pgx.Tx, note string) error {
		return errorOf(tx.Exec(ctx, `SELECT 1; INSERT INTO orders VALUES ('`+note+`')`))
	},
	"QueryRow": func(ctx context.Context, tx pgx.Tx, note string) error {
		return tx.QueryRow(ctx, insertOrder+` RETURNING note`, note).Scan(&note)
	},
	"Query": func(ctx context.Context, tx pgx.Tx, note string) error {
		rows, _ := tx.Query(ctx, insertOrder+` RETURNING note`, note)
		return errorOf(pgx.CollectExactlyOneRow(rows, pgx.RowToStructByName[struct{ Note string }]))
	},
	"SendBatch": func(ctx context.Context, tx pgx.Tx, note string) error {
		var batch pgx.Batch
		batch.Queue(insertOrder, note)
		batch.Queue(`SELECT 1`).QueryRow(func(row pgx.Row) error { return row.Scan(new(int)) })
		return tx.SendBatch(ctx, &batch).Close()
	},
	"CopyFrom": func(ctx context.Context, tx pgx.Tx, note string) error {
		return errorOf(tx.CopyFrom(ctx, pgx.Identifier{"orders"}, []string{"note"}, pgx.CopyFromRows([][]any{{note}})))
	},
	"Prepare": func(ctx context.Context, tx pgx.Tx, note string) error {
		return errors.Join(errorOf(tx.Prepare(ctx, "insert", insertOrder)), errorOf(tx.Exec(ctx, "insert", note)))
	},
	"a savepoint": func(ctx context.Context, tx pgx.Tx, note string) error {
		return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return errorOf(tx.Exec(ctx, insertOrder, note)) })
	},
}

func TestEachKindOfFirstStatementIsInsideTheTransaction(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	for name, write := range pgxWrites {
		t.Log(name)
		handle := withPgx(func(ctx context.Context, tx pgx.Tx) error { return write(ctx, tx, "note") })
		s.commits(handle, "note")
		assert.EqualError(t, s.fails(thenDeclining(handle)), errDeclined.Error())
	}
}

func TestPgxAndDatabaseSQLShareOneTransaction(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	s.commits(s.afterSQLInsert(func(ctx context.Context, _ *sql.Tx) error {
		return withPgx(func(ctx context.Context, tx pgx.Tx) error {
			return errorOf(tx.Exec(ctx, `INSERT INTO orders SELECT 'after ' || note FROM orders`))
		})(ctx)
	}), "first", "after first")
}

func TestPgxsCommitAndRollbackOnlyReturnAnError(t *testing.T) {
	t.Parallel()
	postgresShop(t).start().commits(afterPgxInsert(func(ctx context.Context, tx pgx.Tx) error {
		assert.ErrorContains(t, tx.Commit(ctx), "cannot end its transaction")
		assert.ErrorContains(t, tx.Rollback(ctx), "cannot end its transaction")
		assert.ErrorIs(t, pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
			return errors.Join(errorOf(tx.Exec(ctx, insertOrder, "undone")), errDeclined)
		}), errDeclined)
		return nil
	}), "first")
}

func TestPgxsRowsOrBatchLeftOpenFailTheRun(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	var rows pgx.Rows
	assert.ErrorContains(t, s.fails(afterPgxInsert(func(ctx context.Context, tx pgx.Tx) (err error) {
		rows, err = tx.Query(ctx, twoRows)
		assert.ErrorContains(t, errorOf(tx.Exec(ctx, `SELECT 1`)), "close its open rows")
		return err
	})), "without closing its rows")
	assert.False(t, rows.Next())
	assert.ErrorIs(t, rows.Err(), pgx.ErrTxClosed)

	var results pgx.BatchResults
	assert.ErrorContains(t, s.fails(withPgx(func(ctx context.Context, tx pgx.Tx) error {
		var batch pgx.Batch
		batch.Queue(insertOrder, "batched")
		results = tx.SendBatch(ctx, &batch)
		return nil
	})), "or its batch")
	assert.ErrorIs(t, results.Close(), pgx.ErrTxClosed)
}

func TestNothingThatPgxHandsOutReachesTheNextRun(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	var (
		kept, savepoint pgx.Tx
		objects         pgx.LargeObjects
		object          *pgx.LargeObject
		objectID        uint32
		conn            *pgx.Conn
	)
	s.commits(withPgx(func(ctx context.Context, tx pgx.Tx) (err error) {
		kept, objects = tx, tx.LargeObjects()
		objectID, err = objects.Create(ctx, 0)
		require.NoError(t, err)
		object, err = objects.Open(context.Background(), objectID, pgx.LargeObjectModeWrite)
		require.NoError(t, err)
		require.NoError(t, errorOf(io.WriteString(object, "kept")))
		savepoint, err = tx.Begin(ctx)
		return err
	}))
	s.commits(afterPgxInsert(func(ctx context.Context, tx pgx.Tx) error {
		for name, write := range pgxWrites {
			assert.ErrorIs(t, write(ctx, kept, "late"), pgx.ErrTxClosed, name)
			assert.ErrorIs(t, write(ctx, savepoint, "late"), pgx.ErrTxClosed, name)
			assert.ErrorIs(t, write(refusingStatements(ctx), tx, "refused"), errDeclined, name)
		}
		assert.ErrorIs(t, savepoint.Rollback(ctx), pgx.ErrTxClosed)
		assert.ErrorIs(t, errorOf(objects.Create(ctx, 0)), pgx.ErrTxClosed)
		assert.ErrorIs(t, errorOf(io.WriteString(object, "late")), pgx.ErrTxClosed)
		assert.Error(t, errorOf(kept.Conn().Exec(ctx, insertOrder, "late")))

		var stored string
		assert.NoError(t, tx.QueryRow(ctx, `SELECT encode(lo_get($1), 'escape')`, objectID).Scan(&stored))
		assert.Equal(t, "kept", stored)
		current := tx.LargeObjects()
		return current.Unlink(ctx, objectID)
	}), "first")

	throughConn := withPgx(func(ctx context.Context, tx pgx.Tx) error {
		conn = tx.Conn()
		return errorOf(conn.Exec(ctx, insertOrder, "bare"))
	})
	assert.ErrorIs(t, s.fails(thenDeclining(throughConn)), errDeclined)
	s.commits(throughConn, "bare")
	assert.True(t, conn.IsClosed())
}

func TestAStrayStatementThatWaitsInTheServerIsInterrupted(t *testing.T) {
	t.Parallel()
	s, stray := postgresShop(t).start(), make(chan error, 1)
	s.exec(`CREATE TABLE locked ()`)
	holder, err := s.db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer holder.Rollback()
	require.NoError(t, errorOf(holder.Exec(`LOCK locked`)))

	err = s.fails(afterPgxInsert(func(_ context.Context, tx pgx.Tx) error {
		go func() { stray <- errorOf(tx.Exec(context.Background(), `SELECT FROM locked`)) }()
		testbus.Eventually(t, "the statement waits", func() bool {
			return s.count(`pg_locks WHERE relation = 'locked'::regclass AND NOT granted`) > 0
		})
		return nil
	}))
	assert.ErrorContains(t, err, "still using the transaction")
	assert.Error(t, testbus.Receive(t, stray))
}

func TestAFailedFirstStatementIsTheHandlersFault(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	for statement, argument := range map[string]any{`SELEC $1`: 1, `SELECT 1 / $1::int`: 0} {
		err := s.fails(withPgx(func(ctx context.Context, tx pgx.Tx) error {
			assert.Error(t, errorOf(tx.Exec(ctx, statement, argument)))
			assert.Error(t, errorOf(tx.Exec(ctx, insertOrder, "after a failure")))
			return nil
		}))
		assert.ErrorContains(t, err, "did not return that error")
		assert.NotErrorIs(t, err, dedup.ErrStoreUnavailable)
	}

	// An argument that cannot be encoded never leaves, so the transaction goes on, as it does in pgx.
	s.commits(withPgx(func(ctx context.Context, tx pgx.Tx) error {
		assert.ErrorContains(t, errorOf(tx.Exec(ctx, `SELECT $1::int`, make(chan int))), "encode")
		return errorOf(tx.Exec(ctx, insertOrder, "after"))
	}), "after")
}
