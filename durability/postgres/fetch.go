package postgres

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
)

var (
	_ durability.SelectiveFetcher = (*Store)(nil)
	_ durability.QueueLister      = (*Store)(nil)
)

// notLeased says that no live lease is on an envelope e.
const notLeased = `(e.token IS NULL OR (e.visible_at <= statement_timestamp() AND NOT {schema}.envelope_renewed(e.sequence, e.token)))`

var leaseDue = leaseStatement(`$8`, ``)

// leaseStatement takes the SQL of its limit, and of any steps that follow the lease.
// It asks again once it has the lock, which a renewal may have held a moment before.
//
// The server sends its answer before it commits, and would keep its locks for as
// long as a frozen client did not read. So the answer has only the contents that fit
// in a socket's buffers, 48 KiB, and readLeased brings the rest after the commit.
func leaseStatement(limit, afterwards string) string {
	return `
	WITH due AS MATERIALIZED (
		SELECT *, row_number() OVER so_far AS rank, sum(bytes) OVER so_far AS total, sum(bytes + text_bytes) OVER so_far <= 49152 AS fits
		FROM (
			SELECT ctid AS place, visible_at AS due_at, token IS NOT NULL AS lapsed, coalesce(octet_length(envelope), 0) AS bytes,
				octet_length(group_key) + octet_length(name) + octet_length(handler) + octet_length(message_id) + octet_length(ticket) AS text_bytes
			FROM {schema}.envelopes AS e
			WHERE queue = $1 AND NOT blocked AND (visible_at, sequence) > (coalesce($2::timestamptz, '-infinity'), $3::int8)
				AND visible_at <= statement_timestamp() - $4::interval
				AND ($5::text[] IS NULL OR handler = ANY ($5)) AND ($6::text[] IS NULL OR handler <> ALL ($6))
				AND lapses + (token IS NOT NULL)::int4 < $7::int8 AND ` + notLeased + `
			ORDER BY visible_at, sequence LIMIT ` + limit + ` FOR UPDATE SKIP LOCKED
		) AS locked
		WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
	), leased AS (
		UPDATE {schema}.envelopes AS e
		SET token = $10, visible_at = statement_timestamp() + $11::interval, lapses = lapses + lapsed::int4
		FROM due WHERE e.ctid = due.place AND (total <= $9::int8 OR rank = 1) AND ` + notLeased + `
		RETURNING sequence, CASE WHEN fits THEN group_key END, CASE WHEN fits THEN name END, CASE WHEN fits THEN handler END,
			CASE WHEN fits THEN message_id END, CASE WHEN fits THEN ticket END, CASE WHEN fits THEN envelope END,
			attempts::int8, lapses::int8, lapsed, due_at
	)` + afterwards + `
	SELECT *, (SELECT count(*) FROM due), (SELECT max(total) > $9 AND count(*) > 1 FROM due) FROM leased ORDER BY due_at, sequence`
}

var readLeased = forRows(`
	SELECT sequence, group_key, name, handler, message_id, ticket, envelope FROM {schema}.envelopes
	WHERE sequence = ANY ($1::int8[]) AND token = $2`)

// Fetch implements durability.Queues.
func (s *Store) Fetch(ctx context.Context, queue string, limit int, lease time.Duration) ([]durability.Delivery, error) {
	fetched, _, err := s.FetchSelected(ctx, durability.Selection{Queue: queue, Limit: limit, Lease: lease})
	return fetched, err
}

// catchUpTime is how long a fetch that finds nothing may spend on a backlog of changed groups.
const catchUpTime = time.Second

// FetchSelected implements durability.SelectiveFetcher. It also reports more
// while a backlog of groups remains to be looked at.
func (s *Store) FetchSelected(ctx context.Context, selection durability.Selection) (fetched []durability.Delivery, more bool, err error) {
	fetch, err := s.fetchWithin(ctx, selection, nil)
	return fetch.Deliveries, fetch.More, err
}

// fetchWithin takes nil for no limits.
func (s *Store) fetchWithin(ctx context.Context, selection durability.Selection, limits *durability.Limits) (durability.LimitedFetch, error) {
	if selection.Limit <= 0 {
		return durability.LimitedFetch{}, nil
	}
	cursor, began := s.cursorFor(selection), time.Now()
	var backlog, lookedAhead bool
	for {
		f := fetch{store: s, selection: selection, limits: limits, scan: cursor.begin(time.Now()), token: inspect.NewToken(selection.Holder), dueGroupsOnly: backlog && !lookedAhead}
		err := s.fetching.do(ctx, f.run)
		if err != nil {
			return durability.LimitedFetch{}, err
		}
		if limits != nil {
			limits.Unused = 0
		}
		cursor.end(&f)
		backlog, lookedAhead = f.notesTaken == notesPerFetch, lookedAhead || f.dueGroupsOnly
		if len(f.deliveries) > 0 || f.throttled() || !f.leftNotes() || (lookedAhead && time.Since(began) > catchUpTime) {
			return durability.LimitedFetch{Deliveries: f.deliveries, More: f.cutShort || f.leftNotes(), Wait: f.wait, Full: f.full}, nil
		}
	}
}

// fetch is one attempt to lease entries.
type fetch struct {
	store     *Store
	selection durability.Selection
	limits    *durability.Limits
	scan      scan
	token     int64
	// dueGroupsOnly looks through all changed groups for those that can run now.
	dueGroupsOnly bool

	deliveries []durability.Delivery
	// unread counts the last deliveries, whose contents have not come yet.
	unread int
	// cutShort says that MaxBytes left entries behind.
	cutShort bool
	// wait and full are those of durability.LimitedFetch.
	wait time.Duration
	full bool
	// lastDueAt is when the last delivery was due, and serverTime when the fetch began.
	lastDueAt, serverTime time.Time
	// indexEntries is how many the server read, dead ones included.
	indexEntries int64

	notesTaken, groupsLocked, lastNote int64
	notesRemain                        bool
}

func (f *fetch) run(ctx context.Context) error {
	b := f.store.newBulk()
	f.addStart(b)
	if f.scan.advancesGroups {
		f.addAdvance(b)
	}
	if f.limits != nil {
		f.addLimitedLease(b)
	} else {
		f.addLease(b, leaseDue)
	}
	f.addEnd(b)
	err := b.commit(ctx)
	if err != nil || f.unread == 0 {
		return err
	}
	return f.readRest(ctx)
}

// indexEntriesRead is a running count for the session, so only differences mean anything.
const indexEntriesRead = `pg_stat_get_xact_tuples_returned($1::text::regclass) + pg_stat_get_xact_tuples_returned($2::text::regclass)`

func (f *fetch) addIndexNames(b *bulk) {
	addTexts(b, one(f.store.sql(`{schema}.envelopes_due`)), itself)
	addTexts(b, one(f.store.sql(`{schema}.changed_groups_pkey`)), itself)
}

func (f *fetch) addStart(b *bulk) {
	b.add(bulkSQL{one: longerLockWait + `, statement_timestamp(), ` + indexEntriesRead}, 1, func(row [][]byte) {
		f.serverTime, f.indexEntries = timeOf(row[1]), -intOf(row[2])
	}, nil)
	f.addIndexNames(b)
}

func (f *fetch) addEnd(b *bulk) {
	b.add(bulkSQL{one: `SELECT EXISTS (SELECT FROM {schema}.changed_groups WHERE queue = $3 AND id > $4), ` + indexEntriesRead}, 1, func(row [][]byte) {
		f.notesRemain = boolOf(row[0])
		f.indexEntries += intOf(row[1])
	}, nil)
	f.addIndexNames(b)
	addTexts(b, one(f.selection.Queue), itself)
	addInts(b, one(f.scan.after.note), itself)
}

func (f *fetch) addLease(b *bulk, statement string) {
	selection := &f.selection
	b.add(bulkSQL{one: statement}, 1, f.readLease, nil)
	addTexts(b, one(selection.Queue), itself)
	addTimes(b, one(f.scan.after.dueAt), itself)
	addInts(b, one(f.scan.after.sequence), itself)
	addSpans(b, one(max(selection.OverdueBy, 0)), itself)
	addTextList(b, selection.Only)
	addTextList(b, selection.Except)
	addInts(b, one(orUnlimited(selection.FewerLapses)), itself)
	addInts(b, one(int64(selection.Limit)), itself)
	addInts(b, one(orUnlimited(selection.MaxBytes)), itself)
	addInts(b, one(f.token), itself)
	addSpans(b, one(selection.Lease), itself)
}

func orUnlimited(limit int) int64 { return cmp.Or(int64(max(limit, 0)), math.MaxInt64) }

func (f *fetch) readLease(row [][]byte) {
	previous := &entry{}
	if n := len(f.deliveries); n > 0 {
		previous = &f.deliveries[n-1].Entry
	} else {
		f.deliveries, f.cutShort = make([]durability.Delivery, 0, intOf(row[11])), boolOf(row[12])
	}
	if row[1] == nil {
		f.unread++
	}
	f.deliveries = append(f.deliveries, durability.Delivery{
		Entry:    f.entryOf(row, previous),
		Receipt:  durability.Receipt{Sequence: intOf(row[0]), Token: f.token},
		Attempts: int(intOf(row[7])), Lapses: int(intOf(row[8])), Lapsed: boolOf(row[9]),
	})
	f.lastDueAt = timeOf(row[10])
}

func (f *fetch) entryOf(row [][]byte, previous *entry) entry {
	return entry{
		Queue: f.selection.Queue, Group: string(row[1]), Name: textOf(row[2], previous.Name), Handler: textOf(row[3], previous.Handler),
		MessageID: string(row[4]), Ticket: string(row[5]), Envelope: bytes.Clone(row[6]),
	}
}

// readRest fills in the unread deliveries, and drops any that was taken over meanwhile.
func (f *fetch) readRest(ctx context.Context) error {
	unread := f.deliveries[len(f.deliveries)-f.unread:]
	missing := make(map[int64]*entry, len(unread))
	for i := range unread {
		missing[unread[i].Sequence] = &unread[i].Entry
	}
	b, previous := f.store.newBulk(), &entry{}
	b.waitLongerForLocks()
	b.add(readLeased, len(unread), func(row [][]byte) {
		e := missing[intOf(row[0])]
		*e, previous = f.entryOf(row, previous), e
		delete(missing, intOf(row[0]))
	}, nil)
	addInts(b, unread, func(d *durability.Delivery) int64 { return d.Sequence })
	addInts(b, one(f.token), itself)
	err := b.commit(ctx)
	if len(missing) > 0 {
		f.deliveries = slices.DeleteFunc(f.deliveries, func(d durability.Delivery) bool { return missing[d.Sequence] != nil })
	}
	return err
}

// queueNames steps from name to name in two indexes. Every envelope is unblocked,
// or waits behind one that is, or has a note of its group.
const queueNames = `
	WITH RECURSIVE unblocked AS (
		(SELECT queue FROM {schema}.envelopes WHERE NOT blocked ORDER BY queue, visible_at LIMIT 1)
		UNION ALL
		SELECT (SELECT queue FROM {schema}.envelopes WHERE NOT blocked AND queue > previous.queue ORDER BY queue, visible_at LIMIT 1)
		FROM unblocked AS previous WHERE queue IS NOT NULL
	), noted AS (
		(SELECT queue FROM {schema}.changed_groups ORDER BY queue LIMIT 1)
		UNION ALL
		SELECT (SELECT queue FROM {schema}.changed_groups WHERE queue > previous.queue ORDER BY queue LIMIT 1)
		FROM noted AS previous WHERE queue IS NOT NULL
	)
	SELECT queue FROM (TABLE unblocked UNION TABLE noted) AS names WHERE queue IS NOT NULL ORDER BY queue COLLATE "C"`

// QueueNames implements durability.QueueLister. It names every queue that holds an entry, due or not.
func (s *Store) QueueNames(ctx context.Context) (names []string, err error) {
	t := s.newRoundTrip(forEnvelopes)
	t.add(queueNames).Query(collectInto(&names, func(rows pgx.Rows, name *string) error { return rows.Scan(name) }))
	err = t.inspect(ctx)
	if err != nil {
		return nil, err
	}
	return names, nil
}
