package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const beginTrip = `BEGIN ISOLATION LEVEL READ COMMITTED`

// The SQLSTATE codes that the store acts on.
const (
	codeFenced           = "GU001" // raised by the seal
	codeStalePlan        = "0A000"
	codeUnknownStatement = "26000"
	codeUniqueViolation  = "23505"
	codeSerialization    = "40001"
	codeLockNotAvailable = "55P03"
)

// trip is one transaction that is sent whole. It costs one round trip, and a
// process that freezes cannot leave it open.
type trip struct {
	store *Store
	batch pgx.Batch
}

func (s *Store) newTrip(settings string) *trip {
	t := &trip{store: s}
	t.batch.Queue(beginTrip)
	t.batch.Queue(settings)
	return t
}

func (t *trip) add(template string, args ...any) *pgx.QueuedQuery {
	return t.batch.Queue(t.store.sql(template), args...)
}

// commit runs the statements. After an error, whatever they returned is void.
func (t *trip) commit(ctx context.Context) error {
	t.batch.Queue(`COMMIT`)
	conn, err := t.store.own.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	if err = conn.SendBatch(ctx, &t.batch).Close(); rejected(err) != nil {
		_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool drops the connection
	}
	return err
}

// change commits one statement on envelopes, and returns how many rows it changed.
func (s *Store) change(ctx context.Context, template string, args ...any) (changed int, err error) {
	t := s.newTrip(forEnvelopes)
	t.add(template, args...).Exec(countInto(&changed))
	if err := t.commit(ctx); err != nil {
		return 0, err
	}
	return changed, nil
}

// inspect commits an operator's trip.
func (t *trip) inspect(ctx context.Context) error {
	select {
	case t.store.inspecting <- struct{}{}:
		defer func() { <-t.store.inspecting }()
		return t.commit(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// list runs an operator's query, and scans every row.
func list[T any](ctx context.Context, s *Store, scan func(pgx.Rows, *T) error, template string, args ...any) (all []T, err error) {
	t := s.newTrip(forOperators)
	t.add(template, args...).Query(collectInto(&all, scan))
	if err := t.inspect(ctx); err != nil {
		return nil, err
	}
	return all, nil
}

func collectInto[T any](all *[]T, scan func(pgx.Rows, *T) error) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		for rows.Next() {
			var zero T
			*all = append(*all, zero)
			if err := scan(rows, &(*all)[len(*all)-1]); err != nil {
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

// rejected returns the server's error if it refused a statement and kept the
// connection. Unlike any other failure, that proves that nothing was committed.
func rejected(err error) *pgconn.PgError {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.SeverityUnlocalized == "ERROR" {
		return refusal
	}
	return nil
}

// column takes one field from each row, since a batch travels as one array for each column.
func column[Row, Field any](rows []Row, field func(*Row) Field) []Field {
	fields := make([]Field, len(rows))
	for i := range rows {
		fields[i] = field(&rows[i])
	}
	return fields
}
