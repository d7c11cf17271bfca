package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sagas"
)

// The write lock is every instance's turn, so a turn is never busy and never lost.

var _ sagas.Tx = (*transaction)(nil)

// useForSaga fails as a commit does.
func (t *transaction) useForSaga(use func(session) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.usable()
	if err == nil {
		err = use(t.session)
	}
	return commitError(t.writer.troubles.note(err), false)
}

func (t *transaction) TakeSagaTurn(ctx context.Context, ask sagas.Ask) (turn sagas.Turn, err error) {
	err = t.useForSaga(func(s session) error {
		var tenant, id []byte
		err := s.row(ctx, `SELECT status, saga, queue, tenant, id, state, record FROM gulo_sagas WHERE key = ?`, []any{ask.Key.String()},
			&turn.Status, &turn.Saga, &turn.Queue, &tenant, &id, &turn.State, &turn.Record)
		switch {
		case !errors.Is(err, sql.ErrNoRows):
			turn.Outcome, turn.Tenant, turn.ID = sagas.Taken, string(tenant), string(id)
			return err
		case !ask.Creates:
			turn.Outcome = sagas.Missing
			return nil
		}
		turn = sagas.Turn{Outcome: sagas.Taken, Status: sagas.Unstarted, Identity: ask.Identity, Queue: ask.Queue}
		return s.insertPlaceholder(ctx, ask)
	})
	return turn, err
}

func (s session) insertPlaceholder(ctx context.Context, ask sagas.Ask) error {
	_, err := s.exec(ctx, `
		INSERT INTO gulo_sagas (key, status, saga, queue, tenant, id, created_at, changed_at, sweep_at)
		VALUES (?1, 'unstarted', ?2, ?3, ?4, ?5, ?6, ?6, ?6 + ?7) ON CONFLICT DO NOTHING`,
		ask.Key.String(), ask.Saga, ask.Queue, []byte(ask.Tenant), []byte(ask.ID), now(), sagas.PlaceholderLife.Microseconds())
	return err
}

const (
	saveSaga = `
		UPDATE gulo_sagas SET changed_at = ?2, status = ?3, queue = ?4, state = coalesce(?5, state), record = ?6,
			history = CASE WHEN ?7 IS NULL THEN history ELSE substr(CAST(coalesce(history, '') || ?7 AS BLOB), -?8) END,
			sweep_at = CASE WHEN ?9 < 0 THEN sweep_at WHEN ?9 > 0 THEN ?2 + ?9 END
		WHERE key = ?1`

	cancelForSaga = `
		DELETE FROM gulo_envelopes INDEXED BY gulo_envelopes_ticket WHERE ticket = ? AND ticket <> '' AND ? IN ('', message_id) AND token IS NULL`

	parkEntry = `
		INSERT INTO gulo_saga_parked (key, sequence, expires_at, ` + entryColumns + `)
		SELECT ?, sequence, ?, ` + entryColumns + ` FROM gulo_envelopes WHERE sequence = ?`

	releaseParked = `
		INSERT INTO gulo_envelopes (` + entryColumns + `, due_at, blocked)
		SELECT ?2, ?3, name, handler, message_id, ticket, envelope, ?4, row_number() OVER (ORDER BY sequence) > 1 OR EXISTS (
			SELECT 1 FROM gulo_envelopes INDEXED BY gulo_envelopes_group WHERE queue = ?2 AND group_key = ?3 AND group_key <> ''
		)
		FROM gulo_saga_parked INDEXED BY gulo_saga_parked_key WHERE key = ?1 ORDER BY sequence`

	// expireParked leaves another instance's command its ticket.
	expireParked = `
		INSERT INTO gulo_dead_letters (` + entryColumns + `, died_at, reason, error, attempts)
		SELECT queue, group_key, name, handler, message_id, CASE WHEN ticket GLOB 'gulo.saga:*' THEN ticket ELSE ?3 END, envelope, ?2, ?4, ?5, 0
		FROM gulo_saga_parked INDEXED BY gulo_saga_parked_key WHERE key = ?1 AND expires_at <= ?2 ORDER BY sequence`
)

func (t *transaction) SaveSaga(ctx context.Context, c *sagas.Change) error {
	return t.useForSaga(func(s session) (err error) {
		exec := func(query string, args ...any) (changed int) {
			if err == nil {
				changed, err = s.exec(ctx, query, args...)
			}
			return changed
		}
		key, at := c.Key.String(), now()
		exec(saveSaga, key, at, string(c.Status), c.Queue, c.State, c.Record, c.History, sagas.HistoryBytes, c.KeepFor.Microseconds())
		for _, cancel := range c.Cancels {
			exec(cancelForSaga, cancel.Ticket, cancel.MessageID)
		}
		if c.Park != 0 {
			exec(parkEntry, key, at+c.ParkFor.Microseconds(), c.Park)
		}
		if c.Release {
			exec(releaseParked, key, c.Queue, c.Key.Group(), at)
			exec(`DELETE FROM gulo_saga_parked WHERE key = ?`, key)
		}
		if c.Expire != nil {
			exec(expireParked, key, at, c.Key.Ticket(sagas.LinkStep), c.Expire.Reason, c.Expire.Error)
			exec(`DELETE FROM gulo_saga_parked WHERE key = ? AND expires_at <= ?`, key, at)
		}
		for _, letter := range c.Noted {
			exec(`UPDATE gulo_saga_troubles SET noted = 1 WHERE letter = ?`, letter)
		}
		for _, letter := range c.Resolved {
			exec(deleteDeadLetter, letter)
			resolved := exec(`DELETE FROM gulo_saga_troubles WHERE letter = ?`, letter)
			if err == nil && resolved == 0 {
				return durability.ErrFenced
			}
		}
		return err
	})
}
