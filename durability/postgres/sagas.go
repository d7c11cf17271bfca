package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sagas"
)

// sagaVersion is the version of the envelopes' schema that brings sagas.
const sagaVersion = 4

// Sagas is how the bus and package admin reach the instances of sagas.
func (s internals) Sagas() sagas.Store { return sagaStore(s) }

type sagaStore struct{ *Store }

func (s sagaStore) Ready(ctx context.Context) error {
	return s.needMigration(ctx, durability.Envelopes, sagaVersion)
}

const (
	isStuck        = `(SELECT true FROM {schema}.saga_troubles WHERE key = s.key LIMIT 1) IS NOT NULL`
	summaryColumns = `number, saga, tenant, id, status, created_at, changed_at, ` + isStuck
)

func scanSummary(rows pgx.Rows, into *sagas.Summary, rest ...any) error {
	var tenant, id []byte
	err := rows.Scan(append([]any{&into.Number, &into.Saga, &tenant, &id, (*string)(&into.Status), &into.CreatedAt, &into.ChangedAt, &into.Stuck}, rest...)...)
	into.Tenant, into.ID = string(tenant), string(id)
	return err
}

// lookUp runs a query that a step or a caller waits for, and scans every row.
func lookUp[T any](ctx context.Context, s *Store, scan func(pgx.Rows, *T) error, template string, args ...any) (all []T, err error) {
	t := s.newRoundTrip(forEnvelopes)
	t.add(template, args...).Query(collectInto(&all, scan))
	err = t.commit(ctx)
	if err != nil {
		return nil, err
	}
	return all, nil
}

func (s sagaStore) exists(ctx context.Context, template string, args ...any) (bool, error) {
	found, err := lookUp(ctx, s.Store, func(pgx.Rows, *struct{}) error { return nil }, template+` LIMIT 1`, args...)
	return len(found) > 0, err
}

func (s sagaStore) Read(ctx context.Context, key sagas.Key) (sagas.Stored, bool, error) {
	found, err := lookUp(ctx, s.Store, func(rows pgx.Rows, into *sagas.Stored) error {
		return scanSummary(rows, &into.Summary, &into.State, &into.Record, &into.History)
	}, `SELECT `+summaryColumns+`, state, record, history FROM {schema}.sagas AS s WHERE key = $1::text::uuid`, key.String())
	if len(found) == 0 {
		return sagas.Stored{}, false, err
	}
	return found[0], true, nil
}

func (s sagaStore) List(ctx context.Context, f sagas.Filter, limit int) ([]sagas.Summary, error) {
	statuses := column(sagas.Statuses, func(status *sagas.Status) string { return string(*status) })
	if f.Status != "" {
		statuses = []string{string(f.Status)}
	}
	lowest, highest := sagas.KeysOf(f.ID)
	matching, args := ``, []any{limit, statuses}
	for _, condition := range []struct {
		set  bool
		sql  string
		with any
	}{
		{f.Saga != "", `saga = $%d`, s.storable.description(f.Saga)},
		{f.Tenant != "", `tenant = $%d::bytea`, []byte(f.Tenant)},
		{f.ID != "", `id = $%d::bytea`, []byte(f.ID)},
		{f.ID != "", `key >= $%d::text::uuid`, lowest.String()},
		{f.ID != "", `key <= $%d::text::uuid`, highest.String()},
		{f.BeforeNumber != 0, `number < $%d`, f.BeforeNumber},
	} {
		if condition.set {
			args = append(args, condition.with)
			matching += ` AND ` + fmt.Sprintf(condition.sql, len(args))
		}
	}
	// Each status is read from its own end of the index, unless the keys are few.
	from := `unnest($2::text[]) AS asked, LATERAL (
		SELECT * FROM {schema}.sagas WHERE status = asked` + matching + ` ORDER BY number DESC LIMIT $1) AS s`
	if f.Stuck {
		matching += ` AND key = ANY (ARRAY(SELECT DISTINCT key FROM {schema}.saga_troubles))`
	}
	if f.Stuck || f.ID != "" {
		from = `(SELECT * FROM {schema}.sagas WHERE true` + matching + ` OFFSET 0) AS s WHERE status = ANY ($2::text[])`
	}
	return list(ctx, s.Store, func(rows pgx.Rows, into *sagas.Summary) error { return scanSummary(rows, into) },
		`SELECT `+summaryColumns+` FROM `+from+` ORDER BY number DESC LIMIT $1`, args...)
}

func (s sagaStore) CountStuck(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	_, err := list(ctx, s.Store, func(rows pgx.Rows, saga *string) error {
		var count int
		err := rows.Scan(saga, &count)
		counts[*saga] = count
		return err
	}, `SELECT saga, count(*) FROM {schema}.sagas WHERE key = ANY (ARRAY(SELECT DISTINCT key FROM {schema}.saga_troubles)) GROUP BY saga`)
	return counts, err
}

// selectPending is one statement, so that a message which moves between its tables is seen in one of them.
const selectPending = `
	(SELECT 'commands', 'command', ` + waitingColumns + ` FROM {schema}.envelopes WHERE ticket = $2 AND ticket <> '' LIMIT $4)
	UNION ALL (SELECT 'timers', 'timer', ` + waitingColumns + ` FROM {schema}.envelopes WHERE ticket = $3 AND ticket <> '' LIMIT $4)
	UNION ALL (SELECT 'commands', 'command', name, handler, message_id, interval '0', '', '', 0, 0, false, false
		FROM {schema}.saga_parked WHERE ticket = $2 AND ticket <> '' LIMIT $4)
	UNION ALL (SELECT 'parked', 'step', name, handler, message_id, expires_at - statement_timestamp(), '', '', 0, 0, false, false
		FROM {schema}.saga_parked WHERE key = $1::text::uuid ORDER BY key, expires_at, sequence LIMIT $4)
	UNION ALL (SELECT 'troubles', ` + troubleColumns + ` WHERE key = $1::text::uuid ORDER BY key, noted, letter LIMIT $4)
	UNION ALL (SELECT 'dead command', ` + troubleColumns + ` WHERE key = $1::text::uuid AND link = 'command' LIMIT 1)`

const (
	waitingColumns = `name, handler, message_id, CASE WHEN token IS NULL THEN visible_at - statement_timestamp() ELSE interval '0' END,
		coalesce(reason, ''), coalesce(error, ''), attempts, 0::int8, false, false`
	troubleColumns = `link, name, handler, message_id, interval '0', reason, error, attempts, letter, noted, discarded FROM {schema}.saga_troubles`
)

func (s sagaStore) Pending(ctx context.Context, key sagas.Key, limit int) (pending sagas.Pending, err error) {
	_, err = lookUp(ctx, s.Store, func(rows pgx.Rows, i *sagas.Item) error {
		var list string
		err := rows.Scan(&list, (*string)(&i.Link), &i.Name, &i.Handler, &i.MessageID, &i.DueIn, &i.Reason, &i.Error, &i.Attempts, &i.Letter, &i.Noted, &i.Discarded)
		pending.Add(list, *i)
		return err
	}, selectPending, key.String(), key.Ticket(sagas.LinkCommand), key.Ticket(sagas.LinkTimer), limit)
	return pending, err
}

func (s sagaStore) HasTrouble(ctx context.Context, letter int64) (bool, error) {
	return s.exists(ctx, `SELECT FROM {schema}.saga_troubles WHERE letter = $1`, letter)
}

func (s sagaStore) HasBacklog(ctx context.Context, key sagas.Key, queue string) (bool, error) {
	return s.exists(ctx, `SELECT FROM {schema}.envelopes WHERE queue = $1 AND group_key = $2 AND group_key <> '' ORDER BY blocked, sequence`, queue, key.Group())
}

const insertPlaceholder = `
	INSERT INTO {schema}.sagas (key, status, saga, queue, tenant, id, sweep_at)
	SELECT key, 'unstarted', $2, $3, $4, $5, statement_timestamp() + $6::int8 * interval '1 microsecond' FROM (SELECT $1::text::uuid AS key) AS asked
	WHERE CASE WHEN (SELECT true FROM {schema}.sagas WHERE key = asked.key) IS NULL THEN ` + mayInsertSaga + ` END
	ON CONFLICT DO NOTHING`

func (s sagaStore) Link(ctx context.Context, ask sagas.Ask) error {
	t := s.newRoundTrip(forEnvelopes)
	t.add(insertPlaceholder, ask.Key.String(), ask.Saga, ask.Queue, []byte(ask.Tenant), []byte(ask.ID), sagas.PlaceholderLife.Microseconds())
	t.add(`UPDATE {schema}.envelopes SET ticket = $3 WHERE sequence = $1 AND token = $2`, ask.Receipt.Sequence, ask.Receipt.Token, ask.Key.Ticket(sagas.LinkStep))
	return t.commit(ctx)
}

// sweepableSaga is the condition for sweeping a row of sagas. One statement sees a command either queued or dead.
const sweepableSaga = `sweep_at < statement_timestamp()
	AND (turn_sequence IS NULL OR NOT {schema}.envelope_leased(turn_sequence, turn_token))
	AND (SELECT true FROM {schema}.saga_troubles WHERE key = sagas.key LIMIT 1) IS NULL
	AND (SELECT true FROM {schema}.saga_parked WHERE key = sagas.key LIMIT 1) IS NULL
	AND (SELECT true FROM {schema}.saga_parked WHERE ticket = ` + groupOfSaga + ` || ':command' AND ticket <> '' LIMIT 1) IS NULL
	AND (SELECT true FROM {schema}.envelopes
		WHERE ticket = ANY (ARRAY[` + groupOfSaga + ` || ':command', ` + groupOfSaga + ` || ':step']) AND ticket <> '' LIMIT 1) IS NULL`

const groupOfSaga = `'gulo.saga:' || replace(sagas.key::text, '-', '')`
