package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/message"
)

// ErrUnsupported means that the store is not one of Gulo's own, or is hidden by a
// decorator without Unwrap, or lacks the feature's tables until it is migrated.
var ErrUnsupported = errors.New("this store cannot do that")

const (
	// scanPage is how many rows a scan reads at once, and wholePage how many if it cannot leave out their envelopes.
	scanPage  = 5000
	wholePage = 50
)

func (a *Admin) needInspection(ctx context.Context) error {
	err := a.needEnvelopes(ctx)
	if err == nil && a.inspection == nil {
		return fmt.Errorf("%w: it needs the store in PostgreSQL or the one in SQLite, and any decorator around it needs an Unwrap method", ErrUnsupported)
	}
	return err
}

func (a *Admin) needRecords(ctx context.Context) error {
	err := a.needInspection(ctx)
	if err == nil {
		err = a.inspection.Ready(ctx)
	}
	if errors.Is(err, durability.ErrNeedsMigration) {
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return err
}

// pages yields all rows that match, newest first, until an error. On a store without an inspection it yields
// the dead letters that match the query's filter, whole.
func (a *Admin) pages(ctx context.Context, query inspect.Query) iter.Seq2[[]inspect.Row, error] {
	read, size := a.wholeDeadLetters, wholePage
	if a.inspection != nil {
		read, size = a.inspection.Rows, scanPage
	}
	return func(yield func([]inspect.Row, error) bool) {
		for {
			rows, err := read(ctx, query, size)
			more := err == nil && len(rows) == size
			if more {
				query.Filter.BeforeID = rows[size-1].ID
			}
			if !yield(rows, err) || !more {
				return
			}
		}
	}
}

func (a *Admin) wholeDeadLetters(ctx context.Context, query inspect.Query, limit int) ([]inspect.Row, error) {
	letters, err := a.store.DeadLetters(ctx, query.Filter, limit)
	return each(letters, func(letter durability.DeadLetter) inspect.Row {
		letter.At = letter.DiedAt
		return inspect.Row{ID: letter.ID, Entry: letter.Entry, Size: len(letter.Envelope)}
	}), err
}

// wholeRow reports false if the message has gone.
func (a *Admin) wholeRow(ctx context.Context, place inspect.Place, id int64) (inspect.Row, bool, error) {
	rows, err := a.inspection.Rows(ctx, inspect.Query{Place: place, Filter: durability.DeadFilter{IDs: []int64{id}}, EnvelopeBytes: math.MaxInt32}, 1)
	if len(rows) == 0 {
		return inspect.Row{}, false, err
	}
	return rows[0], true, nil
}

// envelopeOf reads the rest of a large envelope by itself, so that a scan holds one at a time.
// It is empty if the message has gone, and has what can be read of a damaged one.
func (a *Admin) envelopeOf(ctx context.Context, place inspect.Place, row inspect.Row) (_ message.Envelope, err error) {
	if len(row.Envelope) < row.Size {
		row, _, err = a.wholeRow(ctx, place, row.ID)
	}
	return row.Head(), err
}
