package durability

import (
	"context"
	"time"
)

// Inspector is the part of a [Store] that operators use, through package admin.
// Call that package instead, unless you are writing a store. Each method stays quick
// on a store with a million rows, and finding nothing is no error.
type Inspector interface {
	// QueueStats describes each queue that holds entries or dead letters, by name.
	QueueStats(ctx context.Context) ([]QueueStats, error)

	// ScheduledEntries returns up to limit entries that are not yet due, soonest
	// first, with At set. That includes those waiting for a retry, which have a Failure.
	ScheduledEntries(ctx context.Context, limit int) ([]Entry, error)
	// RunScheduled makes every entry that is not yet due, due now, and returns how many.
	RunScheduled(ctx context.Context) (int, error)

	// DeadLetters returns up to limit dead letters that match, newest first.
	DeadLetters(ctx context.Context, filter DeadFilter, limit int) ([]DeadLetter, error)
	// DeadGroups counts the dead letters that match by queue, name, handler,
	// reason and error, and returns up to limit groups, largest first.
	DeadGroups(ctx context.Context, filter DeadFilter, limit int) ([]DeadGroup, error)
	// ReplayDead moves up to limit dead letters that match, oldest first, to the
	// ends of their queues with no attempts spent, and returns how many.
	ReplayDead(ctx context.Context, filter DeadFilter, limit int) (int, error)
	// DiscardDead deletes up to limit dead letters that match, oldest first, and returns how many.
	DiscardDead(ctx context.Context, filter DeadFilter, limit int) (int, error)

	// AddActivity adds the counts to those of the present minute. It ignores Minute.
	AddActivity(ctx context.Context, counts []Activity) error
	// Activity returns the counts of the last span of time, by minute and queue, oldest first.
	Activity(ctx context.Context, span time.Duration) ([]Activity, error)

	// SaveManifest keeps the JSON manifest of the instance that started last.
	SaveManifest(ctx context.Context, manifest []byte) error
	// Manifest returns what SaveManifest kept, or nil.
	Manifest(ctx context.Context) ([]byte, error)
}

// QueueStats counts what one queue holds, on all instances. Watch OldestAge to see
// whether workers keep up: it is zero while nothing is ready.
type QueueStats struct {
	Queue string `json:"queue"`
	// Ready counts entries that are due and wait for a worker or for their turn in a group.
	Ready int `json:"ready"`
	// Running counts entries under a live lease.
	Running int `json:"running"`
	// Scheduled counts entries that are not yet due, retries included.
	Scheduled int `json:"scheduled"`
	// Dead counts dead letters.
	Dead int `json:"dead"`
	// OldestAge is how long the oldest ready entry has been due.
	OldestAge time.Duration `json:"oldest_age_ns"`
	// Paused says that an operator has paused the queue. Package admin sets it, and a store need not.
	Paused bool `json:"paused,omitempty"`
}

// DeadLetter is an entry that will not be handled unless it is replayed. It stays unless
// Options.DeadLetterRetention is set. Its Failure says why it died, and package admin replays or discards it.
type DeadLetter struct {
	// ID is positive, grows with each dead letter, and is never used for another.
	ID int64
	// Entry has the whole envelope, and a Failure.
	Entry
	DiedAt time.Time
}

// DeadFilter selects the dead letters that match all of its set fields. The
// zero filter selects them all, also for a replay or a discard.
type DeadFilter struct {
	IDs                          []int64
	Queue, Name, Handler, Reason string
	// Error must equal the error's text, and ErrorContains be a part of it.
	Error, ErrorContains string
	// Since and Until bound DiedAt; Since is inclusive.
	Since, Until time.Time
	// BeforeID selects lower IDs. Set it to a page's last ID for the next page.
	BeforeID int64
	// Cause is the ID of an admin.DeadCause. Only package admin can select by it, and passes none to a store.
	Cause string
}

// DeadGroup counts dead letters that failed alike, to show the main causes among
// many. A [DeadFilter] with its fields selects its members, and others too if one of those is empty.
type DeadGroup struct {
	Queue      string    `json:"queue"`
	Name       string    `json:"name"`
	Handler    string    `json:"handler"`
	Reason     string    `json:"reason"`
	Error      string    `json:"error"`
	Count      int       `json:"count"`
	LastDiedAt time.Time `json:"last_died_at"`
}

// Activity counts how one queue's deliveries ended in one minute, on all instances.
// It feeds the console's charts, and is swept after a day.
type Activity struct {
	Minute  time.Time `json:"minute"`
	Queue   string    `json:"queue"`
	Handled int       `json:"handled"`
	Retried int       `json:"retried"`
	Dead    int       `json:"dead"`
}

// Part is a set of a SQL store's tables. Each has versions of its own, since
// claims are only created where deduplication is enabled. Name parts to a store's
// MigrationSQL to get only those. Naming none means both, and an unknown one is an error.
type Part string

// The parts of a schema. Claims holds keys, and Envelopes all the rest.
const (
	Envelopes Part = "envelopes"
	Claims    Part = "claims"
)

// Migration is one step of a SQL store's schema, as `gulo migrate status` lists it.
// Applied is false for a step that this build has and the database lacks.
type Migration struct {
	Part    Part  `json:"part"`
	Version int64 `json:"version"`
	Applied bool  `json:"applied"`
}
