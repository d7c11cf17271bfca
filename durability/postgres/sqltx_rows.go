package postgres

import (
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// sqlType says how database/sql gets a PostgreSQL type. Any other type arrives as its text.
type sqlType struct {
	format   int16
	scanType reflect.Type
	decode   func(*pgtype.Map, *pgconn.FieldDescription, []byte) (driver.Value, error)
}

// sqlTypes follows pgx's stdlib driver, so that code gets the same values in a handler as outside one.
var sqlTypes = map[uint32]sqlType{
	pgtype.BoolOID:        {pgx.BinaryFormatCode, reflect.TypeFor[bool](), decodeAs[bool]},
	pgtype.ByteaOID:       {pgx.BinaryFormatCode, reflect.TypeFor[[]byte](), decodeAs[[]byte]},
	pgtype.Int2OID:        {pgx.BinaryFormatCode, reflect.TypeFor[int16](), decodeAs[int64]},
	pgtype.Int4OID:        {pgx.BinaryFormatCode, reflect.TypeFor[int32](), decodeAs[int64]},
	pgtype.Int8OID:        {pgx.BinaryFormatCode, reflect.TypeFor[int64](), decodeAs[int64]},
	pgtype.Float4OID:      {pgx.BinaryFormatCode, reflect.TypeFor[float32](), decodeFloat4},
	pgtype.Float8OID:      {pgx.BinaryFormatCode, reflect.TypeFor[float64](), decodeAs[float64]},
	pgtype.DateOID:        {pgx.BinaryFormatCode, reflect.TypeFor[time.Time](), decodeThrough[pgtype.Date]},
	pgtype.TimestampOID:   {pgx.BinaryFormatCode, reflect.TypeFor[time.Time](), decodeThrough[pgtype.Timestamp]},
	pgtype.TimestamptzOID: {pgx.BinaryFormatCode, reflect.TypeFor[time.Time](), decodeThrough[pgtype.Timestamptz]},
	pgtype.CIDOID:         {pgx.BinaryFormatCode, reflect.TypeFor[string](), decodeThrough[pgtype.Uint32]},
	pgtype.OIDOID:         {pgx.BinaryFormatCode, reflect.TypeFor[string](), decodeThrough[pgtype.Uint32]},
	pgtype.XIDOID:         {pgx.BinaryFormatCode, reflect.TypeFor[string](), decodeThrough[pgtype.Uint32]},
	pgtype.NumericOID:     {pgx.TextFormatCode, reflect.TypeFor[float64](), decodeAs[string]},
	pgtype.JSONOID:        {pgx.TextFormatCode, reflect.TypeFor[string](), decodeAs[[]byte]},
	pgtype.JSONBOID:       {pgx.TextFormatCode, reflect.TypeFor[string](), decodeAs[[]byte]},
	pgtype.XMLOID:         {pgx.TextFormatCode, reflect.TypeFor[string](), decodeAs[[]byte]},
}

var sqlResultFormats = func() pgx.QueryResultFormatsByOID {
	formats := pgx.QueryResultFormatsByOID{}
	for oid, t := range sqlTypes {
		formats[oid] = t.format
	}
	return formats
}()

func sqlTypeOf(oid uint32) sqlType {
	if t, found := sqlTypes[oid]; found {
		return t
	}
	return sqlType{pgx.TextFormatCode, reflect.TypeFor[string](), decodeAs[string]}
}

func decodeAs[T any](types *pgtype.Map, field *pgconn.FieldDescription, raw []byte) (driver.Value, error) {
	var value T
	err := types.Scan(field.DataTypeOID, field.Format, raw, &value)
	return value, err
}

func decodeFloat4(types *pgtype.Map, field *pgconn.FieldDescription, raw []byte) (driver.Value, error) {
	var value float32
	err := types.Scan(field.DataTypeOID, field.Format, raw, &value)
	return float64(value), err
}

func decodeThrough[T driver.Valuer](types *pgtype.Map, field *pgconn.FieldDescription, raw []byte) (driver.Value, error) {
	var value T
	err := types.Scan(field.DataTypeOID, field.Format, raw, &value)
	if err != nil {
		return nil, err
	}
	return value.Value()
}

// sqlRows is a query's rows for database/sql.
type sqlRows struct {
	rows *guardedRows
	// readAhead is set while rows stands on a row that Next has not yet returned.
	readAhead bool
}

func (r *sqlRows) Next(dest []driver.Value) error {
	hasRow := r.readAhead || r.rows.Next()
	r.readAhead = false
	if !hasRow || !r.rows.enter() {
		return firstError(sqlError(r.rows.Err()), io.EOF)
	}
	defer r.rows.leave()
	for i, raw := range r.rows.rows.RawValues() {
		dest[i] = nil
		if raw == nil {
			continue
		}
		field := &r.rows.fields[i]
		value, err := sqlTypeOf(field.DataTypeOID).decode(r.rows.rows.TypeMap(), field, raw)
		if err != nil {
			return fmt.Errorf("read column %q: %w", field.Name, err)
		}
		dest[i] = value
	}
	return nil
}

func (r *sqlRows) Close() error {
	r.rows.Close()
	return sqlError(r.rows.Err())
}

func (r *sqlRows) Columns() []string {
	names := make([]string, len(r.rows.fields))
	for i, field := range r.rows.fields {
		names[i] = field.Name
	}
	return names
}

func (r *sqlRows) ColumnTypeScanType(i int) reflect.Type {
	return sqlTypeOf(r.rows.fields[i].DataTypeOID).scanType
}

func (r *sqlRows) ColumnTypeDatabaseTypeName(i int) string {
	oid, guard := r.rows.fields[i].DataTypeOID, &r.rows.transaction.guard
	if guard.enter(context.Background()) == nil {
		defer guard.leave()
		if dataType, known := r.rows.rows.TypeMap().TypeForOID(oid); known {
			return strings.ToUpper(dataType.Name)
		}
	}
	return strconv.FormatUint(uint64(oid), 10)
}

// A column's type modifier holds what was declared in brackets after its type, or is negative.
const (
	modifierOffset     = 4 // added to a length, or to a numeric's precision and scale
	modifierLowHalf    = 0xffff
	modifierHalfBits   = 16
	fullTimeResolution = 6
)

func (r *sqlRows) ColumnTypeLength(i int) (length int64, variable bool) {
	modifier := int64(r.rows.fields[i].TypeModifier)
	switch r.rows.fields[i].DataTypeOID {
	case pgtype.VarcharOID, pgtype.BPCharOID:
		modifier -= modifierOffset
	case pgtype.TextOID, pgtype.ByteaOID, pgtype.VarbitOID:
	default:
		return 0, false
	}
	if modifier < 0 {
		return math.MaxInt64, true
	}
	return modifier, true
}

func (r *sqlRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	modifier := int64(r.rows.fields[i].TypeModifier)
	switch r.rows.fields[i].DataTypeOID {
	case pgtype.NumericOID:
		if modifier >= 0 {
			modifier -= modifierOffset
			return modifier >> modifierHalfBits, modifier & modifierLowHalf, true
		}
	case pgtype.TimestampOID, pgtype.TimestamptzOID, pgtype.TimeOID, pgtype.TimetzOID, pgtype.IntervalOID:
		return 0, min(modifier&modifierLowHalf, fullTimeResolution), true
	}
	return 0, 0, false
}
