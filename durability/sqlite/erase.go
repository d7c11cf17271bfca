package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

// EraseReplies is how package admin erases stored replies.
func (s internals) EraseReplies(ctx context.Context, owner inspect.Owner, dryRun bool) (inspect.Tally, error) {
	return s.eraseInPages(ctx, dryRun, `
		SELECT rowid, coalesce(length(reply), 0), state = 1 FROM gulo_claims NOT INDEXED
		WHERE rowid > ? AND tenant = ? AND ? IN ('', caller) AND (state = 1 AND expires_at > ? OR state IN (2, 4) AND reply NOT IN (x'', ?))
		ORDER BY rowid LIMIT 1000`, []any{owner.Tenant, owner.Caller, now(), inspect.ErasedFailure},
		func(w session, id int64) (int, error) {
			return w.exec(ctx, `
				UPDATE gulo_claims SET state = iif(state = 2, 3, state), reply = iif(state = 4, ?, NULL)
				WHERE rowid = ? AND state IN (2, 4) AND tenant = ? AND ? IN ('', caller)`, inspect.ErasedFailure, id, owner.Tenant, owner.Caller)
		})
}

func (s inspection) EraseSagas(ctx context.Context, owner inspect.Owner, dryRun bool) (inspect.Tally, error) {
	return s.eraseInPages(ctx, dryRun, `
		SELECT number, coalesce(length(state), 0), status IN ('running', 'undoing') FROM gulo_sagas NOT INDEXED
		WHERE number > ? AND coalesce(tenant, x'') = CAST(? AS BLOB) AND instr(record, ?) > 0 AND status <> 'unstarted'
			AND (state IS NOT NULL OR status IN ('running', 'undoing'))
		ORDER BY number LIMIT 1000`, []any{owner.Tenant, owner.InSagaRecord()},
		func(w session, number int64) (int, error) {
			return w.exec(ctx, `UPDATE gulo_sagas SET state = NULL, record = ?, history = x'' WHERE number = ? AND status IN ('finished', 'aborted')`,
				[]byte(inspect.ErasedSagaRecord), number)
		})
}

// eraseInPages takes a query for the id to start after and then args. Each row is an id, a size, and whether it is under way.
func (s *Store) eraseInPages(ctx context.Context, dryRun bool, query string, args []any, erase func(session, int64) (int, error)) (total inspect.Tally, err error) {
	type candidate struct {
		sizedRow
		underWay bool
	}
	for after := int64(0); ; {
		page, err := collect(ctx, s.reader, func(rows *sql.Rows, c *candidate) error { return rows.Scan(&c.id, &c.size, &c.underWay) },
			query, append([]any{after}, args...)...)
		if len(page) == 0 || err != nil {
			return total, err
		}
		after = page[len(page)-1].id
		var ended []sizedRow
		for _, row := range page {
			if !row.underWay {
				ended = append(ended, row.sizedRow)
			}
		}
		erased := len(ended)
		if !dryRun {
			erased, err = s.writer.changeEach(ctx, ended, erase)
		}
		total.Erased += erased
		if err != nil {
			return total, err
		}
		total.UnderWay += len(page) - erased
	}
}

func (s inspection) Erase(ctx context.Context, from inspect.Place, ids []int64) (int, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	place := places[from]
	matching, args := matching(place.table, place.id, durability.DeadFilter{IDs: ids})
	rows, err := collect(ctx, s.reader, scanSizedRow, `SELECT `+place.id+`, coalesce(length(envelope), 0)`+matching, args...)
	if err != nil {
		return 0, err
	}
	return s.writer.changeEach(ctx, rows, func(w session, id int64) (int, error) {
		remove, args := `DELETE FROM `+place.table+` WHERE `+place.id+` = ?`, []any{id}
		if from == inspect.Queued {
			remove, args = remove+` AND `+notLeased, append(args, s.writer.stalls.lapsedBy())
		}
		var messageID string
		err := w.row(ctx, remove+` RETURNING message_id`, args, &messageID)
		if errors.Is(err, sql.ErrNoRows) {
			return 0, nil
		}
		if err == nil && s.migrated(durability.Envelopes, recordsVersion) {
			_, err = w.exec(ctx, `DELETE FROM gulo_message_history WHERE message_id = ?`, messageID)
		}
		if err == nil && from == inspect.Dead && s.migrated(durability.Envelopes, sagaVersion) {
			_, err = w.exec(ctx, `DELETE FROM gulo_saga_troubles WHERE letter = ?`, id)
		}
		return 1, err
	})
}
