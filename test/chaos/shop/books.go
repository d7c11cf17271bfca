package shop

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/test/chaos/ledger"
)

// OpenBooks creates the shop's tables. Those of effects have no constraint that could hide a doubled effect.
func OpenBooks(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	_, err := pool.Exec(ctx, `
		CREATE SCHEMA `+schema+`;
		CREATE TABLE `+schema+`.effects (key text, receipt text, sent integer, optional integer);
		CREATE TABLE `+schema+`.follow_ups (cause text, number integer);
		CREATE TABLE `+schema+`.moves (key text, move text);
		CREATE INDEX ON `+schema+`.moves (key);
		CREATE TABLE `+schema+`.counters (id integer PRIMARY KEY, calls bigint);
		INSERT INTO `+schema+`.counters VALUES (0, 0), (1, 0);
		CREATE TABLE `+schema+`.orphans (counter integer REFERENCES `+schema+`.counters INITIALLY DEFERRED)`)
	return err
}

// ReadBooks returns everything that has taken effect.
func ReadBooks(ctx context.Context, pool *pgxpool.Pool, schema string) (books ledger.Books, err error) {
	books.Effects, err = readTable[ledger.Effect](ctx, pool, schema+".effects")
	if err == nil {
		books.FollowUps, err = readTable[ledger.FollowUp](ctx, pool, schema+".follow_ups")
	}
	if err == nil {
		books.Checkouts, err = readTable[ledger.Checkout](ctx, pool, `(
			SELECT key, status IS NOT DISTINCT FROM 'finished' AS finished, status IS NOT DISTINCT FROM 'aborted' AS undone, moves,
				coalesce((state ->> 'Remarks')::int, 0) AS remarks, coalesce((state ->> 'Wrapped')::bool, false) AS wrapped
			FROM (SELECT key, array_agg(move) AS moves FROM `+schema+`.moves GROUP BY key) AS made
			FULL JOIN (SELECT convert_from(id, 'UTF8') AS key, status, convert_from(state, 'UTF8')::json AS state FROM `+schema+`.sagas) AS ran USING (key)
		) AS checkouts`)
	}
	return books, err
}

func readTable[Row any](ctx context.Context, pool *pgxpool.Pool, table string) ([]Row, error) {
	rows, err := pool.Query(ctx, `SELECT * FROM `+table)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByName[Row])
}
