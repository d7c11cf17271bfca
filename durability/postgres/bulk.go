package postgres

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// bulk is a [roundTrip] for the statements that every call pays for. It writes their
// arrays and reads their rows in binary itself, since pgx's reflection on each
// element costs about as much as the server's work on it.
type bulk struct {
	store      *Store
	statements []bulkStatement
	params     [][]byte
	buffer     []byte
	// unprepared has each statement parsed in its turn, under the settings of those before it.
	unprepared bool
}

type bulkStatement struct {
	sql        string
	firstParam int
	// Either may be nil. eachRow must copy what it keeps.
	eachRow func(row [][]byte)
	changed *int
}

// bulkSQL is a statement that takes an array for each column, and its form for a single row, which the server starts faster.
type bulkSQL struct {
	many, one string
	// alike is many, with a bare value for each of the columns that rarely differ.
	alike string
}

func (s bulkSQL) forSoMany(rows int) string {
	if rows == 1 {
		return s.one
	}
	return s.many
}

// A statement that joins a table to such arrays compares the key with
// `= ANY (ARRAY[asked.key])`. That allows one plan only, a look-up for each row. With
// a plain `=`, statistics from an empty table let the planner read its whole index instead.

var arrayParam = regexp.MustCompile(`(?:unnest|ANY )\((\$\d+::\w+)\[\]\)`)

// forRows takes a statement over arrays, and the parameters that are mostly the same in every row.
func forRows(template string, mostlyAlike ...string) bulkSQL {
	alike := arrayParam.ReplaceAllStringFunc(template, func(array string) string {
		value := arrayParam.ReplaceAllString(array, "$1")
		if param, _, _ := strings.Cut(value, "::"); slices.Contains(mostlyAlike, param) {
			return value
		}
		return array
	})
	return bulkSQL{many: template, one: arrayParam.ReplaceAllString(template, "$1"), alike: alike}
}

// shareIfAlike returns the statement to use, and the rows from which to fill its mostly alike
// columns: only the first, if the others are the same. Each array costs the server a set-up
// for every batch, and makes pgx grow its write buffer once more.
func shareIfAlike[Row any](statement bulkSQL, rows []Row, same func(x, y *Row) bool) (bulkSQL, []Row) {
	for i := range rows {
		if !same(&rows[0], &rows[i]) {
			return statement, rows
		}
	}
	statement.many = statement.alike
	return statement, rows[:1]
}

const maxPooledBytes = 256 << 10

var (
	bulks       = sync.Pool{New: func() any { return &bulk{buffer: make([]byte, 0, 4<<10)} }}
	allInBinary = []int16{pgx.BinaryFormatCode}
)

func (s *Store) newBulk() *bulk {
	b := bulks.Get().(*bulk)
	b.store = s
	return b
}

// add begins a statement over so many rows. Its columns follow, in order.
func (b *bulk) add(statement bulkSQL, rows int, eachRow func(row [][]byte), changed *int) {
	b.statements = append(b.statements, bulkStatement{b.store.sql(statement.forSoMany(rows)), len(b.params), eachRow, changed})
}

// waitLongerForLocks suits envelopes, whose batches have no way round a lock.
func (b *bulk) waitLongerForLocks() { b.add(bulkSQL{many: longerLockWait}, 0, nil, nil) }

// waitingOutLocks saves write the cost of waitLongerForLocks, until it has met a lock. write must commit its bulk.
func (s *Store) waitingOutLocks(write func(*bulk) error) error {
	err := write(s.newBulk())
	if refusal := rejected(err); refusal == nil || refusal.Code != codeLockNotAvailable {
		return err
	}
	b := s.newBulk()
	b.unprepared = true // parsing waits for a table's lock too
	b.waitLongerForLocks()
	return write(b)
}

// commit runs the statements in one transaction, with the settings forClaims. After an error, whatever they returned is void.
func (b *bulk) commit(ctx context.Context) error {
	defer b.recycle()
	conn, err := b.store.own.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	if !hasSessionSettings(conn.Conn()) {
		b.statements = append([]bulkStatement{{sql: beginReadCommitted}, {sql: forClaims}}, b.statements...)
		b.add(bulkSQL{many: `COMMIT`}, 0, nil, nil)
	}
	err = b.run(ctx, conn.Conn())
	return b.store.finish(ctx, conn.Conn(), err)
}

func (b *bulk) run(ctx context.Context, conn *pgx.Conn) (err error) {
	prepared := make([]*pgconn.StatementDescription, len(b.statements))
	for i := 0; i < len(prepared) && b.store.prepares && !b.unprepared; i++ {
		prepared[i], err = conn.Prepare(ctx, b.statements[i].sql, b.statements[i].sql)
		if err != nil {
			return err
		}
	}
	pipeline := conn.PgConn().StartPipeline(ctx)
	for i, statement := range b.statements {
		params := b.params[statement.firstParam:]
		if i+1 < len(b.statements) {
			params = b.params[statement.firstParam:b.statements[i+1].firstParam]
		}
		if prepared[i] != nil {
			pipeline.SendQueryStatement(prepared[i], params, allInBinary, allInBinary)
		} else {
			pipeline.SendQueryParams(statement.sql, params, nil, allInBinary, allInBinary)
		}
	}
	err = pipeline.Sync()
	for i := 0; i < len(b.statements) && err == nil; i++ {
		err = b.statements[i].read(pipeline)
	}
	return cmp.Or(err, pipeline.Close()) // the commit's own error comes last
}

func (s bulkStatement) read(pipeline *pgconn.Pipeline) error {
	results, err := pipeline.GetResults()
	if err != nil {
		return err
	}
	rows, ok := results.(*pgconn.ResultReader)
	if !ok {
		return errors.New("the server skipped a statement")
	}
	for s.eachRow != nil && rows.NextRow() {
		s.eachRow(rows.Values())
	}
	tag, err := rows.Close()
	if s.changed != nil {
		*s.changed = int(tag.RowsAffected())
	}
	return err
}

func (b *bulk) recycle() {
	if cap(b.buffer) <= maxPooledBytes {
		clear(b.statements)
		clear(b.params)
		*b = bulk{statements: b.statements[:0], params: b.params[:0], buffer: b.buffer[:0]}
		bulks.Put(b)
	}
}
