package postgres

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// guardedRows takes the guard's turn for each call that reaches the connection.
type guardedRows struct {
	transaction *transaction
	rows        pgx.Rows
	// fields is a copy, since pgx reuses its own for the connection's next query.
	fields []pgconn.FieldDescription
	// onClose, if set, gets the rows' error during the turn in which they close, and returns the final one.
	onClose func(error) error

	closed bool
	tag    pgconn.CommandTag
	err    error
}

func newGuardedRows(t *transaction, rows pgx.Rows, onClose func(error) error) *guardedRows {
	r := &guardedRows{transaction: t, rows: rows, onClose: onClose}
	if rows.Err() != nil {
		r.finish()
	} else {
		r.fields = slices.Clone(rows.FieldDescriptions())
	}
	return r
}

// enter reports whether the rows are open and have the turn, in which case leave must follow.
func (r *guardedRows) enter() bool {
	if r.closed {
		return false
	}
	r.err = r.transaction.guard.enter(context.Background())
	r.closed = r.err != nil
	return !r.closed
}

// leave notices that pgx has closed the rows over an error.
func (r *guardedRows) leave() {
	defer r.transaction.guard.leave()
	if !r.closed && r.rows.Err() != nil {
		r.finish()
	}
}

func (r *guardedRows) finish() {
	r.rows.Close()
	r.closed, r.tag, r.err = true, r.rows.CommandTag(), r.rows.Err()
	if r.onClose != nil {
		r.err = r.onClose(r.err)
	}
	r.transaction.noteAnswer(r.err)
}

func (r *guardedRows) closedError() error {
	return firstError(r.err, errors.New("the rows are closed"))
}

func (r *guardedRows) Next() bool {
	if !r.enter() {
		return false
	}
	defer r.leave()
	if !r.rows.Next() {
		r.finish()
	}
	return !r.closed
}

func (r *guardedRows) Close() {
	if r.enter() {
		defer r.leave()
		r.finish()
	}
}

func (r *guardedRows) Scan(dest ...any) error {
	if !r.enter() {
		return r.closedError()
	}
	defer r.leave()
	return r.rows.Scan(dest...)
}

func (r *guardedRows) Values() ([]any, error) {
	if !r.enter() {
		return nil, r.closedError()
	}
	defer r.leave()
	return r.rows.Values()
}

func (r *guardedRows) RawValues() [][]byte {
	if !r.enter() {
		return nil
	}
	defer r.leave()
	return r.rows.RawValues()
}

func (r *guardedRows) Conn() *pgx.Conn {
	if r.transaction.guard.enter(context.Background()) != nil {
		return closedConn()
	}
	defer r.transaction.guard.leave()
	return r.transaction.expose()
}

func (r *guardedRows) TypeMap() *pgtype.Map {
	if r.transaction.guard.isClosing.Load() {
		return pgtype.NewMap() // the connection's own now serves another call
	}
	return r.rows.TypeMap()
}

func (r *guardedRows) Err() error                                   { return r.err }
func (r *guardedRows) CommandTag() pgconn.CommandTag                { return r.tag }
func (r *guardedRows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }

// failedRows is the rows, or the row, of a query that failed.
type failedRows struct{ err error }

func (failedRows) Close()                                       {}
func (failedRows) Next() bool                                   { return false }
func (r failedRows) Err() error                                 { return r.err }
func (r failedRows) Scan(...any) error                          { return r.err }
func (r failedRows) Values() ([]any, error)                     { return nil, r.err }
func (failedRows) RawValues() [][]byte                          { return nil }
func (failedRows) CommandTag() pgconn.CommandTag                { return pgconn.CommandTag{} }
func (failedRows) FieldDescriptions() []pgconn.FieldDescription { return nil }
func (failedRows) Conn() *pgx.Conn                              { return nil } // as pgx's own failed rows
func (failedRows) TypeMap() *pgtype.Map                         { return nil }

// copiedRow is a query's first row, taken off the connection.
type copiedRow struct {
	transaction *transaction
	copiedValues
}

// readRow closes rows. Its caller has the guard's turn.
func readRow(t *transaction, rows pgx.Rows) (pgx.Row, error) {
	var row pgx.Row = failedRows{pgx.ErrNoRows}
	if rows.Next() {
		values := slices.Clone(rows.RawValues())
		for i, value := range values {
			values[i] = bytes.Clone(value)
		}
		row = &copiedRow{t, copiedValues{types: rows.TypeMap(), fields: slices.Clone(rows.FieldDescriptions()), values: values}}
	}
	rows.Close()
	return row, rows.Err()
}

// Scan takes the turn because it uses the connection's map of types.
func (r *copiedRow) Scan(dest ...any) error {
	err := r.transaction.guard.enter(context.Background())
	if err != nil {
		return err
	}
	defer r.transaction.guard.leave()
	return r.copiedValues.Scan(dest...)
}

// copiedValues is rows that stand on their last row, which is what a pgx.RowScanner expects.
type copiedValues struct {
	failedRows // for the methods that have nothing to report

	types  *pgtype.Map
	fields []pgconn.FieldDescription
	values [][]byte
}

func (v *copiedValues) FieldDescriptions() []pgconn.FieldDescription { return v.fields }
func (v *copiedValues) RawValues() [][]byte                          { return v.values }
func (v *copiedValues) TypeMap() *pgtype.Map                         { return v.types }

func (v *copiedValues) Scan(dest ...any) error {
	if len(dest) == 1 {
		if scanner, ok := dest[0].(pgx.RowScanner); ok {
			return scanner.ScanRow(v)
		}
	}
	return pgx.ScanRow(v.types, v.fields, v.values, dest...)
}

func (v *copiedValues) Values() ([]any, error) {
	values := make([]any, len(v.values))
	for i, field := range v.fields {
		var err error
		switch dataType, known := v.types.TypeForOID(field.DataTypeOID); {
		case v.values[i] == nil:
		case known:
			values[i], err = dataType.Codec.DecodeValue(v.types, field.DataTypeOID, field.Format, v.values[i])
		case field.Format == pgx.TextFormatCode:
			values[i] = string(v.values[i])
		default:
			values[i] = v.values[i]
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}
