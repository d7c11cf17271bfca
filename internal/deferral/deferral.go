// Package deferral is what a handler's run and a store share so that statements
// can wait for the run's commit, and many runs can commit as one transaction.
package deferral

import (
	"context"
	"database/sql"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/sagas"
)

// Statement is a write that waits for a commit. Nothing changes it once it is made.
type Statement struct {
	SQL  string
	Args []any
	// Bytes is about its size on the wire.
	Bytes int
	// Watches are on the parts of Args that could not be copied.
	Watches []Watch
}

// Run is a handler's run, as its context holds it.
type Run interface {
	// Defer adds a statement to the run's commit.
	Defer(ctx context.Context, statement Statement) error
}

// Tx is a store's transaction that takes deferred statements.
type Tx interface {
	// RunDeferred runs statements in order. After an error the transaction must be rolled back.
	RunDeferred(ctx context.Context, statements []Statement) error
}

// Commit is all that one call stores.
type Commit struct {
	Statements []Statement
	// Saga is set for a saga's step.
	Saga      *sagas.Change
	Seal      durability.Seal
	Isolation sql.IsolationLevel
}

// Bytes is about the commit's size on the wire.
func (c *Commit) Bytes() (bytes int) {
	if c.Saga != nil {
		bytes = c.Saga.Bytes()
	}
	for i := range c.Statements {
		bytes += c.Statements[i].Bytes
	}
	for i := range c.Seal.Entries {
		bytes += len(c.Seal.Entries[i].Envelope)
	}
	for i := range c.Seal.Claims {
		bytes += len(c.Seal.Claims[i].Reply)
	}
	for i := range c.Seal.NestedClaims {
		bytes += len(c.Seal.NestedClaims[i].Reply)
	}
	return bytes
}

// Outcome is what became of a commit in a group. The zero value says that it committed.
type Outcome struct {
	// Err wraps durability.ErrUnavailable. The commit may have happened, so it must not be sent again.
	Err error
	// Alone says that nothing of it was committed, and that it needs a transaction of its own.
	Alone bool
	// Seats, if set beside Alone, must hold a token during that transaction. It
	// keeps the calls that are likely to wait from taking every connection.
	Seats chan struct{}
}

// Grouper is a store that can make many commits in one transaction.
type Grouper interface {
	// MayGroup reports whether a commit is fit for CommitGroup, and its outcome if not.
	MayGroup(commit *Commit) (may bool, otherwise Outcome)
	// CommitGroup makes each commit wholly or not at all, and returns their outcomes by position.
	CommitGroup(ctx context.Context, commits []*Commit) []Outcome
}
