package postgres

import (
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// epoch is what PostgreSQL's times count from, in Unix microseconds.
const epoch = 946_684_800_000_000

// addColumn adds a parameter with an element for each row. put appends the element, or returns nil for NULL.
func addColumn[Row any](b *bulk, element uint32, rows []Row, put func([]byte, *Row) []byte) {
	buffer, start := b.buffer, len(b.buffer)
	if len(rows) == 1 {
		if buffer = put(buffer, &rows[0]); buffer == nil {
			b.params = append(b.params, nil)
			return
		}
	} else {
		// Dimensions, whether there may be NULLs, the elements' type, the length and the lower bound.
		for _, word := range [...]uint32{1, 1, element, uint32(len(rows)), 1} {
			buffer = binary.BigEndian.AppendUint32(buffer, word)
		}
		for i := range rows {
			buffer = append(buffer, 0xff, 0xff, 0xff, 0xff) // the length of a NULL
			if longer := put(buffer, &rows[i]); longer != nil {
				binary.BigEndian.PutUint32(longer[len(buffer)-4:], uint32(len(longer)-len(buffer)))
				buffer = longer
			}
		}
	}
	b.buffer, b.params = buffer, append(b.params, buffer[start:])
}

func addBytes[Row any](b *bulk, rows []Row, field func(*Row) []byte) {
	addColumn(b, pgtype.ByteaOID, rows, func(to []byte, row *Row) []byte {
		if value := field(row); value != nil {
			return append(to, value...)
		}
		return nil
	})
}

func addTexts[Row any](b *bulk, rows []Row, field func(*Row) string) {
	addColumn(b, pgtype.TextOID, rows, func(to []byte, row *Row) []byte { return append(to, field(row)...) })
}

func addInts[Row any](b *bulk, rows []Row, field func(*Row) int64) {
	addColumn(b, pgtype.Int8OID, rows, func(to []byte, row *Row) []byte { return binary.BigEndian.AppendUint64(to, uint64(field(row))) })
}

func addBools[Row any](b *bulk, rows []Row, field func(*Row) bool) {
	addColumn(b, pgtype.BoolOID, rows, func(to []byte, row *Row) []byte {
		if field(row) {
			return append(to, 1)
		}
		return append(to, 0)
	})
}

func addSpans[Row any](b *bulk, rows []Row, field func(*Row) time.Duration) {
	addColumn(b, pgtype.IntervalOID, rows, func(to []byte, row *Row) []byte {
		to = binary.BigEndian.AppendUint64(to, uint64(field(row).Microseconds()))
		return binary.BigEndian.AppendUint64(to, 0) // days and months
	})
}

// addTimes sends the zero time as NULL.
func addTimes[Row any](b *bulk, rows []Row, field func(*Row) time.Time) {
	addColumn(b, pgtype.TimestamptzOID, rows, func(to []byte, row *Row) []byte {
		if at := field(row); !at.IsZero() {
			return binary.BigEndian.AppendUint64(to, uint64(at.UnixMicro()-epoch))
		}
		return nil
	})
}

// one and itself make a column of a single value.
func one[T any](value T) []T { return []T{value} }

func itself[T any](value *T) T { return *value }

func timeOf(value []byte) time.Time { return time.UnixMicro(intOf(value) + epoch) }

// textOf reads a text, and shares the previous row's if that is the same.
func textOf(value []byte, previous string) string {
	if string(value) == previous {
		return previous
	}
	return string(value)
}

// intOf reads an int8.
func intOf(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }
