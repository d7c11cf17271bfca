package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const beginReadCommitted = `BEGIN ISOLATION LEVEL READ COMMITTED`

// roundTrip is one transaction that is sent whole. It costs one round trip, and a
// process that freezes cannot leave it open.
type roundTrip struct {
	store *Store
	batch pgx.Batch
}

func (s *Store) newRoundTrip(settings string) *roundTrip {
	t := &roundTrip{store: s}
	t.batch.Queue(beginReadCommitted)
	t.batch.Queue(settings)
	return t
}

func (t *roundTrip) add(template string, args ...any) *pgx.QueuedQuery {
	return t.batch.Queue(t.store.sql(template), args...)
}

// commit runs the statements. After an error, whatever they returned is void.
func (t *roundTrip) commit(ctx context.Context) error {
	conn, err := t.store.own.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	return t.commitOn(ctx, conn.Conn())
}

// commitOn is commit on one of the store's own connections that the caller holds.
func (t *roundTrip) commitOn(ctx context.Context, conn *pgx.Conn) error {
	t.batch.Queue(`COMMIT`)
	err := conn.SendBatch(ctx, &t.batch).Close()
	return t.store.finish(ctx, conn, err)
}

// finish returns the outcome of a transaction on one of the store's own connections.
func (s *Store) finish(ctx context.Context, conn *pgx.Conn, failure error) error {
	warning := takeWarning(conn.PgConn())
	if failure == nil {
		return warning
	}
	s.recoverFrom(ctx, conn, failure)
	return failure
}

// change commits one statement on envelopes, and returns how many rows it changed.
func (s *Store) change(ctx context.Context, template string, args ...any) (changed int, err error) {
	t := s.newRoundTrip(forEnvelopes)
	t.add(template, args...).Exec(countInto(&changed))
	err = t.commit(ctx)
	if err != nil {
		return 0, err
	}
	return changed, nil
}

// share is a number of the store's own connections that one kind of work may use at once.
type share chan struct{}

func (s share) do(ctx context.Context, work func(context.Context) error) error {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return work(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inspect commits an operator's round trip.
func (t *roundTrip) inspect(ctx context.Context) error { return t.store.inspecting.do(ctx, t.commit) }

// list runs an operator's query, and scans every row.
func list[T any](ctx context.Context, s *Store, scan func(pgx.Rows, *T) error, template string, args ...any) (all []T, err error) {
	t := s.newRoundTrip(forOperators)
	t.add(template, args...).Query(collectInto(&all, scan))
	err = t.inspect(ctx)
	if err != nil {
		return nil, err
	}
	return all, nil
}

func collectInto[T any](all *[]T, scan func(pgx.Rows, *T) error) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		for rows.Next() {
			var zero T
			*all = append(*all, zero)
			err := scan(rows, &(*all)[len(*all)-1])
			if err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

func countInto(count *int) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*count = int(tag.RowsAffected())
		return nil
	}
}

// column takes one field from each row, since a batch travels as one array for each column.
func column[Row, Field any](rows []Row, field func(*Row) Field) []Field {
	fields := make([]Field, len(rows))
	for i := range rows {
		fields[i] = field(&rows[i])
	}
	return fields
}
