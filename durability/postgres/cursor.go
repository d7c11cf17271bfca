package postgres

import (
	"strings"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
)

// The index entries of handled envelopes stay until a vacuum, which any old
// snapshot holds up. Other handlers' envelopes stay too. Where there are many, a
// fetch starts where the last one ended. Work can appear behind that place, as when a
// send commits late, so now and then a fetch looks back, and more seldom it reads the whole queue.
const (
	// manyEntries is how many index entries are worth skipping.
	manyEntries = 500
	// commitSlack covers sends that commit a little out of order.
	commitSlack = 50 * time.Millisecond
	// lookBackPeriod is how often a fetch starts where the last whole read ended.
	lookBackPeriod = 500 * time.Millisecond
	// quietFetches is how many fetches may find no changed group before the queue is taken to have none.
	quietFetches = 20
)

// wholeReadPause is how long to put off the next whole read, after one that passed over so many entries.
func wholeReadPause(entries int64) time.Duration {
	n := time.Duration(entries)
	return max(min(n*100*time.Microsecond, 5*time.Second), n*5*time.Microsecond)
}

// position is a place among a queue's envelopes, and among its notes of changed groups. The zero value is the start.
type position struct {
	dueAt          time.Time
	sequence, note int64
}

// scan is how one fetch reads its queue.
type scan struct {
	began          time.Time
	after          position
	whole          bool
	advancesGroups bool
}

// cursor is what the store remembers of a queue between fetches with one selection.
type cursor struct {
	mu sync.Mutex
	// latest is where the last fetch ended, and anchor where the last whole read did.
	latest, anchor position
	// takenNote is the last note taken. It becomes recentNote, and then
	// latest.note once any lower note has had time to commit.
	takenNote, recentNote int64
	recentNoteAt          time.Time

	lookedBack, readWhole time.Time
	// passedOver is how many entries the last whole read did not use.
	passedOver int64
	// fetched counts recent deliveries. The server marks their entries dead and stops counting them, but still reads their pages.
	fetched  int
	halvedAt time.Time
	// withoutNotes counts the fetches since one met a changed group.
	withoutNotes int
}

type cursorKey struct {
	queue, only            string
	onlyCount, fewerLapses int
}

func (s *Store) cursorFor(selection durability.Selection) *cursor {
	if selection.OverdueBy > 0 || len(selection.Except) > 0 {
		return &cursor{} // these are rare, and must miss nothing
	}
	key := cursorKey{queue: selection.Queue, fewerLapses: selection.FewerLapses, onlyCount: len(selection.Only), only: strings.Join(selection.Only, "\x00")}
	found, ok := s.cursors.Load(key)
	if !ok {
		found, _ = s.cursors.LoadOrStore(key, &cursor{})
	}
	return found.(*cursor)
}

func (c *cursor) begin(now time.Time) scan {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := scan{began: now, advancesGroups: c.withoutNotes < quietFetches}
	lookBack := now.Sub(c.lookedBack) >= lookBackPeriod
	if lookBack {
		c.lookedBack = now
	}
	if now.Sub(c.halvedAt) >= lookBackPeriod {
		c.halvedAt, c.fetched = now, c.fetched/2
	}
	switch cluttered := c.passedOver >= manyEntries; {
	case !lookBack && (cluttered || c.fetched >= manyEntries):
		next.after = c.latest
	case cluttered && now.Sub(c.readWhole) < wholeReadPause(c.passedOver):
		next.after = c.anchor
	default:
		next.whole = true
	}
	return next
}

func (c *cursor) end(f *fetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fetched := len(f.deliveries)
	c.fetched += fetched
	if fetched == 0 && f.throttled() { // it read nothing, so a look back is still owed
		if f.scan.after != c.latest {
			c.lookedBack = time.Time{}
		}
		c.passNotes(f)
		return
	}

	c.latest.dueAt, c.latest.sequence = f.serverTime.Add(-commitSlack), 0
	leftSome := fetched == f.selection.Limit || f.cutShort || f.throttled()
	if leftSome && fetched > 0 && f.lastDueAt.Before(c.latest.dueAt) {
		c.latest.dueAt, c.latest.sequence = f.lastDueAt, f.deliveries[fetched-1].Sequence
	}
	c.passNotes(f)
	if f.scan.whole {
		c.anchor, c.readWhole, c.lookedBack = c.latest, f.scan.began, time.Now()
		c.passedOver = f.indexEntries - int64(fetched) - 2*f.notesTaken // a note is read again once it is deleted
	}
}

func (c *cursor) passNotes(f *fetch) {
	c.withoutNotes++
	if f.notesTaken > 0 || f.notesRemain {
		c.withoutNotes = 0
	}
	if f.dueGroupsOnly { // it took notes out of order
		return
	}
	c.takenNote = max(c.takenNote, f.lastNote)
	if f.notesTaken == notesPerFetch { // any later note may still be there
		c.takenNote, c.recentNote = f.lastNote, min(c.recentNote, f.lastNote)
		c.latest.note = min(c.latest.note, f.lastNote)
	}
	if f.scan.began.Sub(c.recentNoteAt) >= commitSlack {
		c.latest.note, c.recentNote, c.recentNoteAt = c.recentNote, c.takenNote, time.Now()
	}
}
