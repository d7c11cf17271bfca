package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/deferral"
)

// A group is only a quicker way to commit. No call gets a statement's error from
// it: whoever may be at fault is sent away to commit alone, and meets its error there.

// What one call may cost the others in its group. docs/transactions.md states these.
const (
	groupLockWait      = 50 * time.Millisecond
	groupStatementTime = 100 * time.Millisecond
	// groupPatience bounds the search for suspects, and each of a trip's wait for a connection, for its turn, and its work.
	groupPatience = 500 * time.Millisecond

	maxGroupedStatements = 64
	maxGroupedBytes      = 256 << 10
)

// How long the store acts on what a group has met.
const (
	contentionMemory = 2 * time.Second
	slownessMemory   = 5 * time.Second
	isolationMemory  = time.Minute
)

const (
	codeActiveTransaction = "25001"
	codeCanceled          = "57014"
)

// grouping is what the store knows of the groups that it commits.
type grouping struct {
	// forbidden says that the pool prepares each connection for one call, as for row-level security.
	forbidden bool
	mode      pgx.QueryExecMode
	// seats limits the suspects that are likely to hold a connection for long.
	seats chan struct{}
	// contended lasts while groups take turns, since they have met locks. Two
	// groups can deadlock where no two of their calls would.
	contended spell
	// strictDefault lasts while the pool's default isolation level is not READ COMMITTED.
	strictDefault spell
	// slow holds the text of each statement that was lately too slow for a group.
	slow recentTexts
	// blocked holds the text of each that lately waited for a lock which was no group's. The second time, it counts as slow.
	blocked recentTexts
}

func (g *grouping) init(pool *pgxpool.Config) {
	g.forbidden = pool.PrepareConn != nil || pool.BeforeAcquire != nil //nolint:staticcheck // users may still set BeforeAcquire
	g.mode = pool.ConnConfig.DefaultQueryExecMode
	g.seats = make(chan struct{}, max(1, pool.MaxConns/2))
}

var _ deferral.Grouper = internals{}

// MayGroup is how the bus learns whether a call's deferred statements can share
// a transaction.
func (s internals) MayGroup(c *deferral.Commit) (may bool, otherwise deferral.Outcome) {
	g := &s.grouping
	if g.isSlow(c) {
		return false, deferral.Outcome{Alone: true, Seats: g.seats}
	}
	readCommitted := beginStatements[c.Isolation] == beginReadCommitted || (c.Isolation == sql.LevelDefault && !g.strictDefault.lasts())
	return readCommitted && !g.forbidden && len(c.Statements) <= maxGroupedStatements && c.Bytes() <= maxGroupedBytes, deferral.Outcome{Alone: true}
}

// member is a call in a group.
type member struct {
	*deferral.Commit
	outcome *deferral.Outcome
}

// CommitGroup is how the bus commits the calls that have used [Defer].
func (s internals) CommitGroup(ctx context.Context, commits []*deferral.Commit) []deferral.Outcome {
	outcomes, members := make([]deferral.Outcome, len(commits)), make([]member, len(commits))
	for i, commit := range commits {
		outcomes[i].Alone = true // until it has committed, or may have
		members[i] = member{commit, &outcomes[i]}
	}
	giveUp := time.Now().Add(groupPatience)
	waiting, cancel := context.WithDeadline(ctx, giveUp)
	conn, err := acquireWritable(waiting, s.pool)
	cancel()
	if err != nil {
		return outcomes
	}
	defer conn.Release()

	for parts, mayTry := [][]member{members}, true; len(parts) > 0; {
		part := s.grouping.dismissSlow(parts[0])
		parts = parts[1:]
		if len(part) == 0 || !mayTry {
			continue
		}
		trip := groupTrip{store: s.Store, conn: conn.Conn(), members: part, takesTurn: s.grouping.contended.lasts()}
		refusal, err := trip.commit(ctx)
		switch {
		case err != nil:
			conclude(part, fmt.Errorf("%w: %w", durability.ErrUnavailable, err))
			return outcomes
		case refusal == nil:
			conclude(part, nil)
		default:
			parts = append(s.grouping.regroup(&trip, refusal), parts...)
		}
		mayTry = time.Now().Before(giveUp) && ctx.Err() == nil && trip.leftUsable()
	}
	return outcomes
}

func conclude(members []member, err error) {
	for _, m := range members {
		*m.outcome = deferral.Outcome{Err: err}
	}
}

// regroup returns the groups to try after a trip that was rolled back. The members that it leaves out commit alone.
func (g *grouping) regroup(trip *groupTrip, r *groupRefusal) [][]member {
	members := trip.members
	metLock := r.code == codeLockNotAvailable || r.code == codeDeadlock
	if metLock {
		g.contended.begin(contentionMemory)
	}
	switch {
	case r.step.kind == settingUp && r.code == codeActiveTransaction:
		g.strictDefault.begin(isolationMemory)
		return without(members, func(m member) bool { return m.Isolation == sql.LevelDefault })
	case r.step.kind == checkingTime:
		for _, m := range members[:r.step.member+1] {
			g.blame(wholeText(m.Commit), false)
		}
		return [][]member{members}
	case r.step.kind == settingUp:
		return nil
	case metLock && !trip.takesTurn: // the lock may have been another group's
		return [][]member{members}
	}

	var seats chan struct{}
	if metLock || r.code == codeCanceled {
		seats = g.seats
		if r.step.kind == running {
			g.blame(r.step.sql, metLock)
		} else if r.step.sql == checkConstraints && len(members) == 1 {
			g.blame(wholeText(members[0].Commit), metLock)
		}
	}
	var suspected func(member) bool
	switch {
	case r.step.kind == preparing || (r.step.kind == running && r.code == codeCanceled):
		suspected = func(m member) bool {
			return slices.ContainsFunc(m.Statements, func(s deferral.Statement) bool { return s.SQL == r.step.sql })
		}
	case r.step.kind == running || len(members) == 1:
		suspect := members[r.step.member]
		suspected = func(m member) bool { return m == suspect }
	default: // the deferred constraints, the sends, the fences and the COMMIT are everyone's
		return [][]member{members[:len(members)/2], members[len(members)/2:]}
	}
	return without(members, func(m member) bool {
		leaves := suspected(m)
		if leaves {
			m.outcome.Seats = seats
		}
		return leaves
	})
}

// without returns the group that is left when some members leave. If none does, another try would fare no better.
func without(members []member, leaves func(member) bool) [][]member {
	staying := slices.DeleteFunc(members, leaves)
	if len(staying) == 0 || len(staying) == len(members) {
		return nil
	}
	return [][]member{staying}
}
