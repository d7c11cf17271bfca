// Package inspect is what package admin, the bus and Gulo's own stores share for
// operators, beyond durability.Inspector: single messages, erasure, and the records of what happened.
package inspect

import (
	"context"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
)

// Keeper is the ability of a durability.Store that has a [Store].
type Keeper interface{ Inspection() Store }

// StoreOf returns nil unless store, or one that it decorates, is a [Keeper].
func StoreOf(store durability.Store) Store {
	if keeper, ok := ability.Find[Keeper](store); ok {
		return keeper.Inspection()
	}
	return nil
}

// Store works on the first release's tables, apart from its [Records].
type Store interface {
	Records

	// Rows returns up to limit messages that match, newest first unless the query has a State.
	Rows(ctx context.Context, query Query, limit int) ([]Row, error)
	// CountStates counts a queue's messages.
	CountStates(ctx context.Context, queue string) (map[State]int, error)
	// BlockedGroups returns up to limit groups of a queue in which messages wait for their turn, longest first.
	BlockedGroups(ctx context.Context, queue string, limit int) ([]Group, error)

	// RunNow makes a queued message due, and reports false unless it was still to come.
	RunNow(ctx context.Context, id int64) (bool, error)
	// Cancel deletes a queued message, and reports false if it is gone or running.
	// With a failure, the message becomes a dead letter instead.
	Cancel(ctx context.Context, id int64, failure *durability.Failure) (bool, error)
	// Erase deletes those of the messages that are not running, with their histories and their sagas' troubles, and returns how many.
	Erase(ctx context.Context, place Place, ids []int64) (int, error)
}

// Place is a table of messages.
type Place uint8

// The places. Parked needs the sagas' tables.
const (
	Queued Place = iota
	Dead
	Parked
)

// State is what a queued message is doing. Package admin documents them.
type State string

// The states.
const (
	Running  State = "running"
	Retrying State = "retrying"
	Ready    State = "ready"
	Blocked  State = "blocked"
	Delayed  State = "delayed"
)

// States lists them all, in the order in which an operator wants them.
var States = []State{Running, Retrying, Ready, Blocked, Delayed}

// Query selects the messages of one place that match all of its set fields.
type Query struct {
	Place Place
	// Filter is for any place if only its IDs, BeforeID and Queue are set.
	Filter durability.DeadFilter

	// State and FirstOf are for Queued. State lists those first that are due first. FirstOf selects whose turn it is in those groups.
	State   State
	FirstOf []string

	// A message must hold one of Holding in its envelope, or have one of Tickets.
	// HeadOnly looks no further than HeadBytes.
	Holding  [][]byte
	HeadOnly bool
	Tickets  []string

	// EnvelopeBytes is how much of each envelope to return.
	EnvelopeBytes int
}

// HeadBytes is the start of an envelope, which holds its ids, key and caller unless those are unusually long.
const HeadBytes = 1024

// Row is a stored message.
type Row struct {
	ID int64
	// Entry has as much of its envelope as was asked for. At is when it is due, died, or expires from parking.
	durability.Entry
	// Size is that of the whole envelope.
	Size int
	// State and Token are set for a queued message.
	State State
	Token int64
	// Instance is set for a parked one, to its saga's key in hexadecimal.
	Instance string
}

// Group is a group whose later messages wait for its first.
type Group struct {
	Name    string
	Waiting int
}

// Records need a migration, but for EraseSagas, which needs only the sagas' tables.
type Records interface {
	// Ready wraps durability.ErrNeedsMigration on a schema that is too old. No other method works then.
	Ready(ctx context.Context) error

	// NoteKeys keeps the keys of messages that have failed, and whose envelopes lack them.
	NoteKeys(ctx context.Context, notes []KeyNote) error
	// History returns what NoteKeys and replays have left of one handler's message, newest first.
	History(ctx context.Context, messageID, handler string, limit int) ([]Past, error)
	// NotedUnder returns the IDs of messages that NoteKeys has given one of keys.
	NotedUnder(ctx context.Context, keys []string, limit int) ([]string, error)

	// BeginLevels reports true to one caller in each minute, who is to call AddLevels.
	BeginLevels(ctx context.Context) (bool, error)
	AddLevels(ctx context.Context, queues []durability.QueueStats) error
	// Levels returns those of the last span of time, oldest first.
	Levels(ctx context.Context, span time.Duration) ([]Level, error)

	// BeginAudit stores a change that is about to be made, and EndAudit its Count and Error.
	BeginAudit(ctx context.Context, change Change) (id int64, err error)
	EndAudit(ctx context.Context, change Change) error
	// Audit returns up to limit changes with IDs below before, newest first.
	Audit(ctx context.Context, before int64, limit int) ([]Change, error)

	// SweepDead deletes up to limit dead letters that are older than age and no saga's trouble, and returns how many.
	SweepDead(ctx context.Context, age time.Duration, limit int) (int, error)
	// EraseSagas empties the owner's instances that have ended.
	EraseSagas(ctx context.Context, owner Owner, dryRun bool) (Tally, error)
}

// How long the sweeper leaves each kind of record.
const (
	HistoryRetention = 30 * 24 * time.Hour
	LevelRetention   = 24 * time.Hour
	AuditRetention   = 400 * 24 * time.Hour
)

// KeyNote is the key that a handler's policy found in a message.
type KeyNote struct{ MessageID, Handler, Key string }

// Past is a [KeyNote] if it has a Key, and otherwise a death that was replayed.
type Past struct {
	At, DiedAt time.Time
	Key        string
	durability.Failure
}

// Level is how far behind a queue was in one minute.
type Level struct {
	Minute    time.Time
	Queue     string
	Ready     int
	OldestAge time.Duration
}

// Change is a line of the audit. Package admin documents it.
type Change struct {
	ID                        int64
	At                        time.Time
	Operator, Action, Subject string
	Finished                  bool
	Count                     int
	Error                     string
}
