package postgres

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gulobus/gulo/durability"
)

// entryColumns are those that envelopes and dead letters share.
const entryColumns = `queue, group_key, name, handler, message_id, ticket, envelope`

const (
	dueAt = `coalesce(at, statement_timestamp() + delay * interval '1 microsecond')`

	insertAsked = `
		INSERT INTO {schema}.envelopes (` + entryColumns + `, blocked, visible_at)
		SELECT ` + entryColumns + `, group_key <> '', ` + dueAt

	enqueuePlain = insertAsked + ` FROM (
		SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]), unnest($6::text[]),
			unnest($7::bytea[]), unnest($8::timestamptz[]), unnest($9::int8[])
	) AS asked (` + entryColumns + `, at, delay)`

	insertFresh = insertAsked + ` FROM fresh WHERE attempts < 0 ORDER BY position`
)

// enqueueAny also takes inbox keys and dead letters.
var enqueueAny = sortAsked(``, ``) + insertFresh

// sortAsked begins a statement. It stores the inbox keys and the dead letters, and leaves the entries that are no repeats in fresh.
func sortAsked(moreArrays, moreColumns string) string {
	return `
		WITH asked AS (
			SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bytea[], $8::timestamptz[], $9::int8[],
				$10::bytea[], $11::int8[], $12::text[], $13::text[], $14::int8[]` + moreArrays + `)
			WITH ORDINALITY AS asked (` + entryColumns + `, at, delay, inbox_key, retention, reason, error, attempts` + moreColumns + `, position)
		), remembered AS (
			INSERT INTO {schema}.inbox AS known (inbox_key, expires_at)
			SELECT inbox_key, statement_timestamp() + retention * interval '1 microsecond'
			FROM asked WHERE inbox_key <> '' ORDER BY inbox_key
			ON CONFLICT (inbox_key) DO UPDATE SET expires_at = excluded.expires_at WHERE known.expires_at < statement_timestamp()
			RETURNING inbox_key
		), fresh AS (
			SELECT * FROM asked WHERE coalesce(inbox_key, '') = '' OR inbox_key IN (SELECT inbox_key FROM remembered)
		), dead AS (
			INSERT INTO {schema}.dead_letters (` + entryColumns + `, reason, error, attempts)
			SELECT ` + entryColumns + `, reason, error, attempts FROM fresh WHERE attempts >= 0 ORDER BY position
		)`
}

var enqueueInBulk = forRows(enqueuePlain, "$1", "$2", "$3", "$4", "$6", "$8", "$9")

type entry = durability.Entry

func allPlain(entries []entry) bool {
	return !slices.ContainsFunc(entries, func(e entry) bool { return len(e.InboxKey) > 0 || e.Failure != nil || e.Merge != nil })
}

// enqueueStatement returns the one statement that stores entries.
func enqueueStatement(entries []entry) (template string, args []any) {
	plain := allPlain(entries)
	if !plain {
		entries = withoutRepeats(entries)
	}
	args = []any{
		column(entries, func(e *entry) string { return e.Queue }),
		column(entries, func(e *entry) string { return e.Group }),
		column(entries, func(e *entry) string { return e.Name }),
		column(entries, func(e *entry) string { return e.Handler }),
		column(entries, func(e *entry) string { return e.MessageID }),
		column(entries, func(e *entry) string { return e.Ticket }),
		column(entries, func(e *entry) []byte { return e.Envelope }),
		column(entries, func(e *entry) pgtype.Timestamptz { return pgtype.Timestamptz{Time: e.At, Valid: !e.At.IsZero()} }),
		column(entries, func(e *entry) int64 { return e.Delay.Microseconds() }),
	}
	if plain {
		return enqueuePlain, args
	}
	failures := column(entries, func(e *entry) durability.Failure {
		if e.Failure == nil {
			return durability.Failure{Attempts: -1}
		}
		return *e.Failure
	})
	args = append(args,
		column(entries, func(e *entry) []byte { return e.InboxKey }),
		column(entries, func(e *entry) int64 { return e.InboxRetention.Microseconds() }),
		column(failures, func(f *durability.Failure) string { return f.Reason }),
		column(failures, func(f *durability.Failure) string { return f.Error }),
		column(failures, func(f *durability.Failure) int64 { return int64(f.Attempts) }),
	)
	if anyMerges(entries) {
		return enqueueMerging, append(args, mergeColumns(entries)...)
	}
	return enqueueAny, args
}

// withoutRepeats keeps the first entry of each inbox key, since one statement cannot upsert a row twice.
func withoutRepeats(entries []entry) []entry {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool {
		repeat := seen[string(e.InboxKey)]
		seen[string(e.InboxKey)] = len(e.InboxKey) > 0
		return repeat
	})
}

// Enqueue implements durability.Outbox, in a transaction of its own.
func (s *Store) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	entries = s.storable.entries(entries)
	var err error
	if allPlain(entries) {
		err = s.waitingOutLocks(func(b *bulk) error { return insertPlain(ctx, b, entries) })
	} else {
		template, args := enqueueStatement(entries)
		_, err = s.change(ctx, template, args...)
	}
	if err == nil {
		s.announcer.announceEntries(entries)
	}
	return err
}

func insertPlain(ctx context.Context, b *bulk, entries []entry) error {
	statement, alike := shareIfAlike(enqueueInBulk, entries, func(x, y *entry) bool {
		return x.Queue == y.Queue && x.Group == y.Group && x.Name == y.Name && x.Handler == y.Handler &&
			x.Ticket == y.Ticket && x.At.Equal(y.At) && x.Delay == y.Delay
	})
	b.add(statement, len(entries), nil, nil)
	addTexts(b, alike, func(e *entry) string { return e.Queue })
	addTexts(b, alike, func(e *entry) string { return e.Group })
	addTexts(b, alike, func(e *entry) string { return e.Name })
	addTexts(b, alike, func(e *entry) string { return e.Handler })
	addTexts(b, entries, func(e *entry) string { return e.MessageID })
	addTexts(b, alike, func(e *entry) string { return e.Ticket })
	addBytes(b, entries, func(e *entry) []byte { return e.Envelope })
	addTimes(b, alike, func(e *entry) time.Time { return e.At })
	addInts(b, alike, func(e *entry) int64 { return e.Delay.Microseconds() })
	return b.commit(ctx)
}

// Outbox enlists the application's own transaction on this database: a message
// sent with bus.Through(outbox) is delivered if and only if tx commits.
func (s *Store) Outbox(tx pgx.Tx) durability.Outbox {
	return enlisted{s, func(ctx context.Context, template string, args []any) error {
		if tx == nil {
			return errNilTransaction
		}
		_, err := tx.Exec(ctx, s.sql(template), args...)
		return err
	}}
}

// SQLOutbox is [Store.Outbox] for a database/sql transaction, on any PostgreSQL driver.
func (s *Store) SQLOutbox(tx *sql.Tx) durability.Outbox {
	return enlisted{s, func(ctx context.Context, template string, args []any) error {
		if tx == nil {
			return errNilTransaction
		}
		// Drivers differ on arrays, but all of them pass text on.
		types := pgtype.NewMap()
		for i, array := range args {
			literal, err := types.Encode(arrayTypes[reflect.TypeOf(array)], pgtype.TextFormatCode, array, nil)
			if err != nil {
				return err
			}
			args[i] = string(literal)
		}
		_, err := tx.ExecContext(ctx, s.sql(template), args...)
		return err
	}}
}

var errNilTransaction = errors.New("the outbox was made from a nil transaction")

var arrayTypes = map[reflect.Type]uint32{
	reflect.TypeFor[[]string]():             pgtype.TextArrayOID,
	reflect.TypeFor[[][]byte]():             pgtype.ByteaArrayOID,
	reflect.TypeFor[[]bool]():               pgtype.BoolArrayOID,
	reflect.TypeFor[[]int64]():              pgtype.Int8ArrayOID,
	reflect.TypeFor[[]pgtype.Timestamptz](): pgtype.TimestamptzArrayOID,
}

// enlisted is an outbox in the application's own transaction.
type enlisted struct {
	store   *Store
	execute func(ctx context.Context, template string, args []any) error
}

func (o enlisted) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	template, args := enqueueStatement(o.store.storable.entries(entries))
	return o.execute(ctx, template, args)
}

// scanEntry scans a row that begins with entryColumns.
func scanEntry(rows pgx.Rows, e *entry, rest ...any) error {
	return rows.Scan(append([]any{&e.Queue, &e.Group, &e.Name, &e.Handler, &e.MessageID, &e.Ticket, &e.Envelope}, rest...)...)
}
