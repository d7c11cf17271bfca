package sqlite

import (
	"context"
	"fmt"
	"slices"

	codes "modernc.org/sqlite/lib"

	"github.com/gulobus/gulo/durability"
)

var _ durability.SealCommitter = (*Store)(nil)

// CommitSeal implements durability.SealCommitter. SQLite has one writer, so it
// waits for the handler that has the lock, but not for those that are waiting for it.
func (s *Store) CommitSeal(ctx context.Context, seal durability.Seal) error {
	reachedCommit := false
	err := s.writer.write(ctx, func(write session) error {
		err := write.seal(ctx, seal)
		reachedCommit = err == nil
		return err
	})
	return commitError(err, reachedCommit)
}

// SealsBatches implements durability.BatchSealer.
func (*Store) SealsBatches() {}

func (s session) seal(ctx context.Context, seal durability.Seal) error {
	owned := true
	var err error
	if seal.Delivery != nil {
		owned, err = s.deleteEntry(ctx, *seal.Delivery)
	}
	for _, receipt := range seal.MoreDeliveries {
		if owned {
			owned, err = s.deleteEntry(ctx, receipt)
		}
	}
	for _, change := range slices.Concat(seal.Claims, seal.NestedClaims) {
		if owned {
			owned, err = s.settleClaim(ctx, change)
		}
	}
	switch {
	case err != nil:
		return err
	case !owned:
		return durability.ErrFenced
	}
	return s.enqueue(ctx, seal.Entries)
}

// commitError words the failure of a seal or a commit as durability.Tx.Commit promises.
func commitError(err error, reachedCommit bool) error {
	switch {
	case err == nil || !mayPass(err):
		return err
	case reachedCommit && codeOf(err) != codes.SQLITE_FULL && codeOf(err) != codes.SQLITE_BUSY:
		return fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w (%w)", durability.ErrUnavailable, err, durability.ErrNotCommitted)
}
