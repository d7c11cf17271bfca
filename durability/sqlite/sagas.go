package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sagas"
)

// sagaVersion is the version of the envelopes' schema that brings sagas.
const sagaVersion = 5

// Sagas is how the bus and package admin reach the instances of sagas.
func (s internals) Sagas() sagas.Store { return sagaStore(s) }

type sagaStore struct{ *Store }

func (s sagaStore) Ready(ctx context.Context) error {
	return s.needMigration(ctx, durability.Envelopes, sagaVersion)
}

const (
	isStuck        = `EXISTS (SELECT 1 FROM gulo_saga_troubles WHERE key = gulo_sagas.key)`
	summaryColumns = `number, saga, tenant, id, status, created_at, changed_at, ` + isStuck
)

func scanSummary(rows *sql.Rows, into *sagas.Summary, rest ...any) error {
	var tenant, id []byte
	var createdAt, changedAt int64
	err := rows.Scan(append([]any{&into.Number, &into.Saga, &tenant, &id, &into.Status, &createdAt, &changedAt, &into.Stuck}, rest...)...)
	into.Tenant, into.ID, into.CreatedAt, into.ChangedAt = string(tenant), string(id), time.UnixMicro(createdAt), time.UnixMicro(changedAt)
	return err
}

func (s sagaStore) Read(ctx context.Context, key sagas.Key) (sagas.Stored, bool, error) {
	found, err := collect(ctx, s.reader, func(rows *sql.Rows, into *sagas.Stored) error {
		return scanSummary(rows, &into.Summary, &into.State, &into.Record, &into.History)
	}, `SELECT `+summaryColumns+`, state, record, history FROM gulo_sagas WHERE key = ?`, key.String())
	if len(found) == 0 || err != nil {
		return sagas.Stored{}, false, err
	}
	return found[0], true, nil
}

func (s sagaStore) List(ctx context.Context, f sagas.Filter, limit int) ([]sagas.Summary, error) {
	query := `SELECT ` + summaryColumns + ` FROM gulo_sagas`
	if f.Stuck || f.ID != "" {
		query += ` INDEXED BY sqlite_autoindex_gulo_sagas_1`
	}
	query += ` WHERE true`
	lowest, highest := sagas.KeysOf(f.ID)
	var args []any
	for _, condition := range []struct {
		set  bool
		sql  string
		with []any
	}{
		{f.Saga != "", `saga = ?`, []any{f.Saga}},
		{f.Tenant != "", `tenant = ?`, []any{[]byte(f.Tenant)}},
		{f.ID != "", `id = ? AND key BETWEEN ? AND ?`, []any{[]byte(f.ID), lowest.String(), highest.String()}},
		{f.Status != "", `status = ?`, []any{string(f.Status)}},
		{f.Stuck, `key IN (SELECT key FROM gulo_saga_troubles)`, nil},
		{f.BeforeNumber != 0, `number < ?`, []any{f.BeforeNumber}},
	} {
		if condition.set {
			query, args = query+` AND `+condition.sql, append(args, condition.with...)
		}
	}
	return collect(ctx, s.reader, func(rows *sql.Rows, into *sagas.Summary) error { return scanSummary(rows, into) },
		query+` ORDER BY number DESC LIMIT ?`, append(args, limit)...)
}

func (s sagaStore) CountStuck(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	_, err := collect(ctx, s.reader, func(rows *sql.Rows, saga *string) error {
		var count int
		err := rows.Scan(saga, &count)
		counts[*saga] = count
		return err
	}, `SELECT saga, count(*) FROM gulo_sagas INDEXED BY sqlite_autoindex_gulo_sagas_1 WHERE key IN (SELECT key FROM gulo_saga_troubles) GROUP BY saga`)
	return counts, err
}

// selectPending is one statement, so that a message which moves between its tables is seen in one of them.
const selectPending = `
	SELECT * FROM (SELECT 'commands', 'command', ` + waitingColumns + ` WHERE ticket = ?2 AND ticket <> '' LIMIT ?4)
	UNION ALL SELECT * FROM (SELECT 'timers', 'timer', ` + waitingColumns + ` WHERE ticket = ?3 AND ticket <> '' LIMIT ?4)
	UNION ALL SELECT * FROM (SELECT 'commands', 'command', name, handler, message_id, 0, '', '', 0, 0, 0, 0
		FROM gulo_saga_parked INDEXED BY gulo_saga_parked_ticket WHERE ticket = ?2 AND ticket <> '' LIMIT ?4)
	UNION ALL SELECT * FROM (SELECT 'parked', 'step', name, handler, message_id, expires_at - ?5, '', '', 0, 0, 0, 0
		FROM gulo_saga_parked INDEXED BY gulo_saga_parked_key WHERE key = ?1 ORDER BY expires_at, sequence LIMIT ?4)
	UNION ALL SELECT * FROM (SELECT 'troubles', ` + troubleColumns + ` WHERE key = ?1 ORDER BY noted, letter LIMIT ?4)
	UNION ALL SELECT * FROM (SELECT 'dead command', ` + troubleColumns + ` WHERE key = ?1 AND link = 'command' LIMIT 1)`

const (
	waitingColumns = `name, handler, message_id, CASE WHEN token IS NULL THEN due_at - ?5 ELSE 0 END,
		coalesce(reason, ''), coalesce(error, ''), attempts, 0, 0, 0 FROM gulo_envelopes INDEXED BY gulo_envelopes_ticket`
	troubleColumns = `link, name, handler, message_id, 0, reason, error, attempts, letter, noted, discarded
		FROM gulo_saga_troubles INDEXED BY gulo_saga_troubles_key`
)

func (s sagaStore) Pending(ctx context.Context, key sagas.Key, limit int) (pending sagas.Pending, err error) {
	_, err = collect(ctx, s.reader, func(rows *sql.Rows, i *sagas.Item) error {
		var list string
		err := rows.Scan(&list, &i.Link, &i.Name, &i.Handler, &i.MessageID, &i.DueIn, &i.Reason, &i.Error, &i.Attempts, &i.Letter, &i.Noted, &i.Discarded)
		i.DueIn *= time.Microsecond
		pending.Add(list, *i)
		return err
	}, selectPending, key.String(), key.Ticket(sagas.LinkCommand), key.Ticket(sagas.LinkTimer), limit, now())
	return pending, err
}

func (s sagaStore) HasTrouble(ctx context.Context, letter int64) (bool, error) {
	return s.reader.exists(ctx, `SELECT 1 FROM gulo_saga_troubles WHERE letter = ?`, letter)
}

func (s sagaStore) HasBacklog(ctx context.Context, key sagas.Key, queue string) (bool, error) {
	return s.reader.exists(ctx, `SELECT 1 FROM gulo_envelopes INDEXED BY gulo_envelopes_group WHERE queue = ? AND group_key = ? AND group_key <> ''`, queue, key.Group())
}

func (s sagaStore) Link(ctx context.Context, ask sagas.Ask) error {
	return s.writer.write(ctx, func(w session) error {
		_, err := w.exec(ctx, `UPDATE gulo_envelopes SET ticket = ? WHERE `+leasedEntry, ask.Key.Ticket(sagas.LinkStep), ask.Receipt.Sequence, ask.Receipt.Token)
		if err != nil {
			return err
		}
		return w.insertPlaceholder(ctx, ask)
	})
}

// sweepableSaga takes a time.
const sweepableSaga = `sweep_at < ? AND NOT ` + isStuck + `
	AND NOT EXISTS (SELECT 1 FROM gulo_saga_parked WHERE key = gulo_sagas.key)
	AND NOT EXISTS (SELECT 1 FROM gulo_saga_parked INDEXED BY gulo_saga_parked_ticket WHERE ticket = 'gulo.saga:' || gulo_sagas.key || ':command' AND ticket <> '')
	AND NOT EXISTS (SELECT 1 FROM gulo_envelopes INDEXED BY gulo_envelopes_ticket
		WHERE ticket IN ('gulo.saga:' || gulo_sagas.key || ':command', 'gulo.saga:' || gulo_sagas.key || ':step') AND ticket <> '')`
