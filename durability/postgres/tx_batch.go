package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// guardedBatch takes the guard's turn for each call that reaches the connection.
type guardedBatch struct {
	transaction *transaction
	results     pgx.BatchResults
	// rows is the latest that Query returned, which must not outlive the next result.
	rows *guardedRows

	closed bool
	err    error
}

// read runs the reading of one result.
func (b *guardedBatch) read(next func() error) error {
	if b.closed {
		return firstError(b.err, errors.New("the batch is closed"))
	}
	t := b.transaction
	err := t.guard.enter(context.Background())
	if err != nil {
		return err
	}
	defer t.guard.leave()
	if b.rows != nil && !b.rows.closed {
		b.rows.finish()
	}
	err = next()
	t.noteAnswer(err)
	return err
}

func (b *guardedBatch) Exec() (tag pgconn.CommandTag, err error) {
	err = b.read(func() (err error) {
		tag, err = b.results.Exec()
		return err
	})
	return tag, err
}

func (b *guardedBatch) Query() (pgx.Rows, error) {
	err := b.read(func() error {
		rows, err := b.results.Query() //nolint:sqlclosecheck // The handler closes them, or the next read does.
		if err == nil {
			b.rows = newGuardedRows(b.transaction, rows, nil)
		}
		return err
	})
	if err != nil {
		return failedRows{err}, err
	}
	return b.rows, nil
}

func (b *guardedBatch) QueryRow() (row pgx.Row) {
	err := b.read(func() error {
		rows, err := b.results.Query()
		if err == nil {
			row, err = readRow(b.transaction, rows)
		}
		return err
	})
	if err != nil {
		return failedRows{err}
	}
	return row
}

func (b *guardedBatch) Close() error {
	if !b.closed {
		b.err = b.read(func() error {
			err := b.results.Close()
			b.transaction.guard.streaming.Store(false)
			return err
		})
		b.closed = true
	}
	return b.err
}

func (*guardedBatch) Tx() pgx.Tx { return nil }
