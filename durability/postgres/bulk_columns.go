package postgres

import (
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// epoch is what PostgreSQL's times count from, in Unix microseconds.
const epoch = 946_684_800_000_000

// addColumn adds a parameter with an element for each row: an array, or the bare
// value if there is one row. put appends the element, or returns nil for NULL.
func addColumn[Row any](b *bulk, element uint32, rows []Row, put func([]byte, *Row) []byte) {
	if len(rows) == 1 {
		b.addParam(put(b.buffer, &rows[0]))
	} else {
		b.addParam(appendArray(b.buffer, element, rows, put))
	}
}

// addParam takes b's buffer with a parameter appended, or nil for NULL.
func (b *bulk) addParam(longer []byte) {
	if longer == nil {
		b.params = append(b.params, nil)
		return
	}
	b.buffer, b.params = longer, append(b.params, longer[len(b.buffer):])
}

func appendArray[Row any](buffer []byte, element uint32, rows []Row, put func([]byte, *Row) []byte) []byte {
	// Dimensions, whether there may be NULLs, the elements' type, the length and the lower bound.
	for _, word := range [...]uint32{1, 1, element, uint32(len(rows)), 1} {
		buffer = binary.BigEndian.AppendUint32(buffer, word)
	}
	for i := range rows {
		buffer = append(buffer, 0xff, 0xff, 0xff, 0xff) // the length of a NULL
		longer := put(buffer, &rows[i])
		if longer != nil {
			binary.BigEndian.PutUint32(longer[len(buffer)-4:], uint32(len(longer)-len(buffer)))
			buffer = longer
		}
	}
	return buffer
}

// addTextList adds an array whatever its length, or NULL if it is empty.
func addTextList(b *bulk, texts []string) {
	if len(texts) == 0 {
		b.addParam(nil)
		return
	}
	b.addParam(appendArray(b.buffer, pgtype.TextOID, texts, func(to []byte, text *string) []byte { return append(to, *text...) }))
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

func boolOf(value []byte) bool { return value[0] != 0 }

// intOf reads an int8.
func intOf(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }
