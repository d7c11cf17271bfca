package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

var (
	_ durability.SelectiveFetcher = (*Store)(nil)
	_ durability.QueueLister      = (*Store)(nil)
)

// Fetch implements durability.Queues. It takes the write lock only if a read finds work.
func (s *Store) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	fetched, _, err := s.FetchSelected(ctx, durability.Selection{Queue: queue, Limit: limit, Lease: lease})
	return fetched, err
}

// FetchSelected implements durability.SelectiveFetcher. It takes the write lock only if a read finds work.
func (s *Store) FetchSelected(ctx context.Context, selection durability.Selection) (fetched []durability.Delivery, more bool, err error) {
	fetch, err := s.fetchWithin(ctx, selection, durability.Limits{})
	return fetch.Deliveries, fetch.More, err
}

func (s *Store) fetchWithin(ctx context.Context, selection durability.Selection, limits durability.Limits) (fetch durability.LimitedFetch, err error) {
	if selection.Limit <= 0 {
		return fetch, nil
	}
	// A handler that holds the lock leaves its own entry looking lapsed, so this looks again rather than wait it out.
	for err = errLocked; errors.Is(err, errLocked); {
		var first []dueEntry
		allowed, readErr := s.reader.allowance(ctx, selection.Queue, limits, s.writer.stalls.lapsedBy())
		if readErr == nil && allowed.of(1) > 0 {
			first, readErr = s.reader.findDue(ctx, selection, 1, s.writer.stalls.lapsedBy())
		}
		if len(first) == 0 || readErr != nil {
			return allowed.after(nil), s.writer.troubles.note(readErr)
		}
		err = s.writer.tryWrite(ctx, func(w session) (err error) {
			fetch, err = w.fetchAllowed(ctx, selection, limits, s.writer.stalls.lapsedBy())
			return err
		})
	}
	if err != nil {
		return durability.LimitedFetch{}, err
	}
	return fetch, nil
}

func (s session) fetchAllowed(ctx context.Context, selection durability.Selection, limits durability.Limits, lapsedBy int64) (durability.LimitedFetch, error) {
	allowed, err := s.allowance(ctx, selection.Queue, limits, lapsedBy)
	if err != nil {
		return durability.LimitedFetch{}, err
	}
	selection.Limit = allowed.of(selection.Limit)
	leased, more, err := s.fetch(ctx, selection, lapsedBy)
	if err != nil {
		return durability.LimitedFetch{}, err
	}
	fetch := allowed.after(leased)
	fetch.More = more
	return fetch, s.spend(ctx, selection.Queue, allowed, len(leased), lapsedBy)
}

func (s session) fetch(ctx context.Context, selection durability.Selection, lapsedBy int64) (fetched []durability.Delivery, more bool, err error) {
	due, err := s.findDue(ctx, selection, selection.Limit, lapsedBy)
	if err != nil {
		return nil, false, err
	}
	size := 0
	for i, entry := range due {
		size += entry.size
		if i > 0 && selection.MaxBytes > 0 && size > selection.MaxBytes {
			return fetched, true, nil
		}
		delivery, err := s.lease(ctx, entry, selection)
		if err != nil {
			return nil, false, err
		}
		fetched = append(fetched, delivery)
	}
	return fetched, false, nil
}

func (s session) lease(ctx context.Context, entry dueEntry, selection durability.Selection) (durability.Delivery, error) {
	d := durability.Delivery{
		Receipt: durability.Receipt{Sequence: entry.sequence, Token: inspect.NewToken(selection.Holder)},
		Lapses:  entry.lapses,
		Lapsed:  entry.lapsed,
	}
	if d.Lapsed {
		d.Lapses++
	}
	err := s.row(ctx, `
		UPDATE gulo_envelopes SET token = ?, leased_until = ?, lapses = ? WHERE sequence = ?
		RETURNING `+entryColumns+`, attempts`,
		[]any{d.Token, now() + selection.Lease.Microseconds(), d.Lapses, d.Sequence},
		&d.Queue, &d.Group, &d.Name, &d.Handler, &d.MessageID, &d.Ticket, &d.Envelope, &d.Attempts)
	return d, err
}

// QueueNames implements durability.QueueLister. It names every queue that holds an entry, due or not.
func (s *Store) QueueNames(ctx context.Context) ([]string, error) {
	return collect(ctx, s.reader, scanOne[string], queueNames("gulo_envelopes"))
}

func scanOne[T any](rows *sql.Rows, value *T) error { return rows.Scan(value) }
