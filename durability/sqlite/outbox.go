package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/gulobus/gulo/durability"
)

// Enqueue implements durability.Outbox, in a transaction of its own.
func (s *Store) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	return s.writer.write(ctx, func(w session) error { return w.enqueue(ctx, entries) })
}

// Outbox enlists the application's own transaction on this file: a message sent
// with bus.Through(outbox) is delivered if and only if tx commits.
func (s *Store) Outbox(tx *sql.Tx) durability.Outbox { return enlisted{tx} }

type enlisted struct{ tx *sql.Tx }

func (e enlisted) Enqueue(ctx context.Context, entries []durability.Entry) error {
	if e.tx == nil {
		return errors.New("the outbox was made from a nil transaction")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s := newSession(nil, e.tx)
	defer func() {
		for _, stmt := range s.bound {
			if stmt != nil {
				_ = stmt.Close() // rather than let them gather in a long transaction
			}
		}
	}()
	// The savepoint keeps it all or none, should the application commit after an error.
	if _, err := s.exec(ctx, `SAVEPOINT gulo_outbox`); err != nil {
		return err
	}
	err := s.enqueue(ctx, entries)
	return errors.Join(err, s.endSavepoint(ctx, "gulo_outbox", err == nil))
}

func (s session) endSavepoint(ctx context.Context, name string, keep bool) error {
	if !keep {
		if _, err := s.exec(ctx, `ROLLBACK TO `+name); err != nil {
			return err
		}
	}
	_, err := s.exec(ctx, `RELEASE `+name)
	return err
}

func (s session) enqueue(ctx context.Context, entries []durability.Entry) error {
	at := now()
	for i := range entries {
		entry := &entries[i]
		fresh, err := s.remember(ctx, entry, at)
		switch {
		case err != nil || !fresh:
		case entry.Failure != nil:
			err = s.insertDeadLetter(ctx, entry, at)
		default:
			err = s.insertEntry(ctx, entry, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remember puts the entry's key in the inbox, and reports false if it is there already.
func (s session) remember(ctx context.Context, entry *durability.Entry, at int64) (bool, error) {
	if len(entry.InboxKey) == 0 {
		return true, nil
	}
	return changedAny(s.exec(ctx, `
		INSERT INTO gulo_inbox (inbox_key, expires_at) VALUES (?, ?)
		ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at WHERE expires_at < ?`,
		entry.InboxKey, at+entry.InboxRetention.Microseconds(), at))
}

func (s session) insertEntry(ctx context.Context, e *durability.Entry, at int64) error {
	due := at + e.Delay.Microseconds()
	if !e.At.IsZero() {
		due = e.At.UnixMicro()
	}
	// A trigger unblocks the next of a group when the one before it is deleted.
	_, err := s.exec(ctx, `
		INSERT INTO gulo_envelopes (queue, group_key, name, handler, message_id, ticket, envelope, due_at, blocked)
		VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, EXISTS (
			SELECT 1 FROM gulo_envelopes INDEXED BY gulo_envelopes_group WHERE queue = ?1 AND group_key = ?2 AND group_key <> ''
		))`,
		e.Queue, e.Group, e.Name, e.Handler, e.MessageID, e.Ticket, e.Envelope, due)
	if err != nil || e.Merge == nil {
		return err
	}
	return s.noteMerge(ctx, e.Merge, at, due)
}

func (s session) insertDeadLetter(ctx context.Context, e *durability.Entry, at int64) error {
	_, err := s.exec(ctx, `
		INSERT INTO gulo_dead_letters (`+entryColumns+`, died_at, reason, error, attempts)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		e.Queue, e.Group, e.Name, e.Handler, e.MessageID, e.Ticket, e.Envelope,
		at, e.Failure.Reason, e.Failure.Error, e.Failure.Attempts)
	return err
}

// entryColumns are those that entries and dead letters share.
const entryColumns = `queue, group_key, name, handler, message_id, ticket, envelope`

// scanEntry scans a row that begins with entryColumns.
func scanEntry(rows *sql.Rows, e *durability.Entry, rest ...any) error {
	return rows.Scan(append([]any{&e.Queue, &e.Group, &e.Name, &e.Handler, &e.MessageID, &e.Ticket, &e.Envelope}, rest...)...)
}
