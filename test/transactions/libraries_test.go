package transactions

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/durability/postgres"
	"github.com/gulobus/gulo/test/transactions/ordersdb"
)

func orderWithSQL(ctx context.Context, note string) error {
	// snippet:start sql
	tx, err := postgres.SQLTx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO orders (note) VALUES ($1)`, note)
	return err
	// snippet:end
}

func orderWithPgx(ctx context.Context, note string) error {
	// snippet:start pgx
	tx, err := postgres.Tx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `INSERT INTO orders (note) VALUES ($1)`, note)
	return err
	// snippet:end
}

func orderWithSqlc(ctx context.Context, note string) error {
	// snippet:start sqlc
	tx, err := postgres.SQLTx(ctx)
	if err != nil {
		return err
	}
	_, err = ordersdb.New(tx).CreateOrder(ctx, note)
	return err
	// snippet:end
}

func orderWithSqlx(ctx context.Context, db *sqlx.DB, note string) error {
	// snippet:start sqlx
	shared, err := postgres.SQLTx(ctx)
	if err != nil {
		return err
	}
	tx := &sqlx.Tx{Tx: shared, Mapper: db.Mapper}
	// This tx does not know its driver, so db binds the names.
	query, args, err := db.BindNamed(`INSERT INTO orders (note) VALUES (:note)`, map[string]any{"note": note})
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, query, args...)
	return err
	// snippet:end
}

func TestEachLibrarysRowsCommitWithTheSendAndTheClaimOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	for name, place := range map[string]func(context.Context, string) error{
		"database/sql": orderWithSQL,
		"pgx":          orderWithPgx,
		"sqlc":         orderWithSqlc,
		"sqlx":         func(ctx context.Context, note string) error { return orderWithSqlx(ctx, sqlx.NewDb(s.db, "pgx"), note) },
	} {
		t.Log(name)
		handle := func(ctx context.Context) error { return place(ctx, "note") }
		s.commits(handle, "note")
		assert.EqualError(t, s.fails(thenDeclining(handle)), errDeclined.Error())
	}
}

func TestSqlcAndSqlxReadAndPrepareInTheTransaction(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		onPool, err := ordersdb.Prepare(t.Context(), s.db)
		require.NoError(t, err)
		defer onPool.Close()

		s.commits(s.afterSQLInsert(func(ctx context.Context, tx *sql.Tx) error {
			assert.ErrorContains(t, errorOf(onPool.WithTx(tx).CreateOrder(ctx, "outside")), "statement from different database")
			queries, err := ordersdb.Prepare(ctx, tx)
			require.NoError(t, err)
			require.NoError(t, errorOf(queries.CreateOrder(ctx, "second")))
			notes, err := queries.ListOrders(ctx)
			assert.Equal(t, []string{"first", "second"}, notes)
			require.NoError(t, err)

			var orders []struct{ Note string }
			wrapped := &sqlx.Tx{Tx: tx, Mapper: sqlx.NewDb(s.db, "pgx").Mapper}
			require.NoError(t, wrapped.SelectContext(ctx, &orders, `SELECT note FROM orders WHERE note = $1`, "second"))
			assert.Equal(t, []struct{ Note string }{{"second"}}, orders)
			return queries.Close()
		}), "first", "second")
	})
}

// readRow returns a query's one row, and what database/sql knows of its columns.
func readRow(t *testing.T, db interface {
	Query(string, ...any) (*sql.Rows, error)
}, query string, args ...any,
) (values []any, types []string) {
	rows, err := db.Query(query, args...)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	require.NoError(t, err)
	values = make([]any, len(columns))
	into := make([]any, len(columns))
	for i, column := range columns {
		into[i], types = &values[i], append(types, column.DatabaseTypeName()+" as "+column.ScanType().String())
	}
	require.True(t, rows.Next(), rows.Err())
	require.NoError(t, rows.Scan(into...))
	return values, types
}

func TestValuesAreTheSameInAHandlerAsFromPgxsOwnDriver(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	for query, args := range map[string][]any{
		`SELECT true, 1::int2, 2::int4, 3::int8, 0.1::float4, 0.1::float8, '\x00ff'::bytea, ''::bytea, NULL::int, 7::oid`:   nil,
		`SELECT date '2020-02-29', timestamp '2020-01-01 01:02:03.456', timestamptz '2020-01-01 00:00+02', date 'infinity'`: nil,
		`SELECT 'é€', 1.10::numeric(5,2), '{"a": 1}'::json, '{"a":1}'::jsonb, interval '1 day', time '10:00', '::1'::inet`:  nil,
		`SELECT ARRAY[1,2], ARRAY['a b'], int4range(1,5), ROW(1,'a'), 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid`:         nil,
		`SELECT $1::int8[], $2::text, $3::bytea, $4::int`:                                                                   {[]int64{1, 2}, sql.NullString{}, []byte(nil), new(5)},
	} {
		wantValues, wantTypes := readRow(t, s.db, query, args...)
		for range 2 { // the second time, it may travel with BEGIN
			s.commits(func(ctx context.Context) error {
				tx, err := postgres.SQLTx(ctx)
				require.NoError(t, err)
				values, types := readRow(t, tx, query, args...)
				assert.Equal(t, wantValues, values)
				assert.Equal(t, wantTypes, types)
				return nil
			})
		}
	}
}
