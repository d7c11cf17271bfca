package postgres

// An envelope with a group is stored blocked, and each change to a group leaves a
// note in changed_groups. A fetch takes the notes, and unblocks the first envelope
// of each group that has none unblocked. The schema's advance_groups does the same
// for older builds, under the same lock, but always from the first note.

// notesPerFetch is the LIMIT in advanceGroups.
const notesPerFetch = 2000

// lockQueueIn locks a queue's rows in a table. It is a statement of its own, so that the next one sees all that the lock's last holder did.
const lockQueueIn = `SELECT pg_advisory_xact_lock(hashtextextended($1, $2::text::regclass::oid::int8))`

const firstOfGroup = ` FROM {schema}.envelopes AS e
	WHERE e.queue = $1 AND e.group_key = note.group_key AND e.group_key <> '' ORDER BY e.blocked, e.sequence LIMIT 1`

// advanceGroups notes a group again if its first envelope is locked: a transaction is canceling that, and may yet roll back.
const advanceGroups = `
	WITH taken AS (
		DELETE FROM {schema}.changed_groups WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {schema}.changed_groups AS note
			WHERE queue = $1 AND id > $2 AND (NOT $3::bool OR (SELECT blocked AND visible_at <= statement_timestamp()` + firstOfGroup + `))
			ORDER BY id LIMIT 2000
		)) RETURNING id, group_key
	), heads AS MATERIALIZED (
		SELECT note.group_key, (SELECT sequence FROM {schema}.envelopes WHERE sequence = head.sequence FOR UPDATE SKIP LOCKED) AS sequence
		FROM (SELECT DISTINCT group_key FROM taken) AS note, LATERAL (SELECT sequence, blocked` + firstOfGroup + `) AS head
		WHERE head.blocked
	), unblocked AS (
		UPDATE {schema}.envelopes SET blocked = false, visible_at = greatest(visible_at, statement_timestamp())
		WHERE sequence = ANY (ARRAY(SELECT sequence FROM heads))
	), noted_again AS (
		INSERT INTO {schema}.changed_groups (queue, group_key) SELECT $1, group_key FROM heads WHERE sequence IS NULL RETURNING 1
	)
	SELECT count(*), coalesce(max(id), 0), (SELECT count(*) FROM noted_again) FROM taken`

func (f *fetch) addAdvance(b *bulk) {
	b.add(bulkSQL{one: lockQueueIn}, 1, nil, nil)
	addTexts(b, one(f.selection.Queue), itself)
	addTexts(b, one(f.store.sql(`{schema}.changed_groups`)), itself)

	b.add(bulkSQL{one: advanceGroups}, 1, func(row [][]byte) {
		f.notesTaken, f.lastNote, f.groupsLocked = intOf(row[0]), intOf(row[1]), intOf(row[2])
	}, nil)
	addTexts(b, one(f.selection.Queue), itself)
	addInts(b, one(f.scan.after.note), itself)
	addBools(b, one(f.dueGroupsOnly), itself)
}

// leftNotes reports whether another fetch at once would look at more groups. It
// is false for the notes of locked groups, which only time will help.
func (f *fetch) leftNotes() bool {
	if !f.scan.advancesGroups || f.dueGroupsOnly {
		return f.notesRemain
	}
	return f.notesTaken == notesPerFetch && f.groupsLocked < notesPerFetch
}
